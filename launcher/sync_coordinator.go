package launcher

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A launcher on a coordinator cannot read the user's directory. So the machine where
// the job is typed sends it a snapshot, from which it takes the job's own. On that
// machine "gorun job restart" first brings that snapshot up to date.

// sendSource gives the coordinator the files. They stay there at least until release
// is called, by when its launcher has a hold on them.
func (h *handover) sendSource(ctx context.Context, p *planner, log zerolog.Logger) (release func(), err error) {
	config, err := p.syncConfig()
	if config == nil || err != nil {
		return func() {}, err
	}
	machine, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	h.Source = &record.Source{Machine: machine, ID: "for-" + strings.ToLower(rand.Text()[:16]), Config: *config}
	if _, err := snapshot.Scan(ctx, config); err != nil {
		return nil, err
	}
	asking, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	git := make(chan record.Git, 1)
	go func() { git <- control.ReadGit(asking, config.Dir, config.Environ) }()
	release, err = sendTo(ctx, h.Coordinator, p.spec.Transport, h.Source, log)
	h.Git = <-git
	if err != nil {
		return nil, launchError{err}
	}
	return release, nil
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
	self, err := os.Executable()
	if err != nil {
		return err
	}
	config := r.Login.Config()
	config.Self, config.Environ, r.Source.Config.Environ = self, environ, environ
	if _, err := snapshot.Scan(ctx, &r.Source.Config); err != nil {
		return fmt.Errorf("it was not restarted: %w", err)
	}
	release, err := sendTo(ctx, r.Login.Host, config, r.Source, log)
	if err != nil {
		return fmt.Errorf("it was not restarted: %w", err)
	}
	release()
	return nil
}

// sendTo starts an agent for the one copy, and returns a function that ends the agent.
func sendTo(ctx context.Context, host hostfile.Host, config transport.Config, source *record.Source, log zerolog.Logger) (release func(), _ error) {
	f, err := fleet.New(config)
	if err != nil {
		return nil, err
	}
	f.LogTo(log)
	job := snapshot.NewJob(&source.Config, source.ID, log)
	defer job.Stop()
	job.Take(func(error) {}) // Bring returns it.
	slow := time.AfterFunc(2*time.Second, func() { log.Info().Msgf("waiting for --sync to copy the files to %s", host.Name) })
	defer slow.Stop()
	send := &fleet.Stage{Run: func(ctx context.Context, m *fleet.Member) error {
		_, err := job.Bring(ctx, m.Name, snapshot.CallTo(m.Host))
		return err
	}}
	limits := &plan.Job{StartTimeout: source.Config.Timeout, HostTimeout: DefaultHostTimeout}
	if _, err := f.Ready(ctx, fleet.Want{Plan: limits, Hosts: []hostfile.Host{host}, Stages: []*fleet.Stage{send}}); err != nil {
		f.Close()
		return nil, err
	}
	return f.Close, nil
}

// holdSource makes the files that were sent the launcher's working directory, until
// release is called. It comes before unpack, while HOME is still the login's own.
func (h *handover) holdSource() (release func(), _ error) {
	if h.Source == nil {
		return func() {}, nil
	}
	host := snapshot.NewHost(os.Environ(), nil)
	opened, err := host.Answer(h.Source.Config.Open(h.Source.ID))
	if err == nil {
		// Unpack goes on to the user's own directory, if this machine has one of that path.
		h.Options.Dir, err = opened.Place.Dir, os.Chdir(opened.Place.Dir)
	}
	if err != nil {
		err = launchError{fmt.Errorf("--sync: %w", err)}
	}
	return host.Close, err
}
