package launcher

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A launcher on a coordinator cannot read the user's directory. So the machine where
// the job is typed sends it a snapshot, from which it takes the job's own. On that
// machine "gorun job restart" first brings that snapshot up to date.

// sendSource gives the files to the coordinator's launcher, which holds on to them until it exits.
func (h *handover) sendSource(ctx context.Context, launcher *fleet.Host, log zerolog.Logger) (err error) {
	asking, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	git := make(chan record.Git, 1)
	go func() { git <- control.ReadGit(asking, h.Source.Config.Dir, h.Source.Config.Environ) }()
	h.Options.Dir, err = sendTo(ctx, launcher, h.Source, log)
	h.Git = <-git
	return err
}

// resendSource sends the user's edits to a job's coordinator, before a restart.
func resendSource(ctx context.Context, r record.Record, environ []string, log zerolog.Logger) error {
	if r.Source == nil || r.Over() {
		return nil
	}
	if machine, _ := os.Hostname(); machine != r.Source.Machine {
		log.Warn().Msgf("%s keeps the files that it has; gorun job restart on %s sends your edits", r.Title(), r.Source.Machine)
		return nil
	}
	r.Source.Config.Environ = environ
	if _, err := snapshot.Scan(ctx, &r.Source.Config); err != nil {
		return fmt.Errorf("it was not restarted: %w", err)
	}
	reach, hangUp, err := revisit(ctx, r.Login, environ, r.Source.Config.Timeout, log)
	if err != nil {
		return fmt.Errorf("it was not restarted: %w", err)
	}
	defer hangUp()
	done := sayIfSlow(log, "the coordinator "+r.Login.Host.Name)
	coordinator, err := reach(r.Login.Host)
	done()
	if err == nil {
		_, err = sendTo(ctx, coordinator, r.Source, log)
	}
	if err != nil {
		return fmt.Errorf("it was not restarted: %w", err)
	}
	return nil
}

// sendTo returns the directory in which the host has the files.
func sendTo(ctx context.Context, host *fleet.Host, source *record.Source, log zerolog.Logger) (string, error) {
	defer sayIfSlow(log, "--sync to copy the files to "+host.Name)()
	job := snapshot.NewJob(&source.Config, source.ID, log)
	defer job.Stop()
	job.Take(func(error) {}) // Bring returns it.
	sent, err := job.Bring(ctx, host.Name, snapshot.CallTo(host))
	return sent.Dir, host.Problem(err).Err()
}
