package launcher

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/record"
	"github.com/gorun/gorun/launcher/internal/snapshot"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// A launcher on a coordinator cannot read the user's directory. So the machine where
// the job is typed sends it a snapshot, from which it takes the job's own. On that
// machine "gorun job restart" first brings that snapshot up to date.

// sendSource gives the coordinator the files. They stay there at least until release
// is called, by when its launcher has a hold on them.
func (h *handover) sendSource(ctx context.Context, p *Plan, log zerolog.Logger) (release func(), err error) {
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
	release, err = sendTo(ctx, h.Coordinator, p.spec.Transport, h.Source, log)
	if err != nil {
		return nil, launchError{err}
	}
	return release, nil
}

// resendSource comes before a restart.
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

// sendTo starts an agent for the one copy, and returns what ends it.
func sendTo(ctx context.Context, host hostfile.Host, config transport.Config, source *record.Source, log zerolog.Logger) (release func(), _ error) {
	dialer, err := transport.New(config)
	if err != nil {
		return nil, err
	}
	dialer.Log = log
	job := snapshot.NewJob(&source.Config, source.ID, log)
	defer job.Stop()
	job.Take(func(error) {}) // Bring returns it
	slow := time.AfterFunc(2*time.Second, func() { log.Info().Msgf("waiting for --sync to copy the files to %s", host.Name) })
	defer slow.Stop()

	dialing, cancel := context.WithTimeout(ctx, source.Config.Timeout)
	defer cancel()
	var agent *fleet.Agent
	stream, err := dialer.Dial(dialing, host, nil)
	if err == nil {
		agent, err = fleet.Greet(dialing, stream)
	}
	if err != nil {
		dialer.Close()
		return nil, fleet.Problems{fleet.Unreached(host.Name, err)}
	}
	gone := make(chan struct{})
	agent.Serve(wire.Watch{Timeout: DefaultHostTimeout, JobID: source.ID, Mark: rand.Text()}, fleet.Handler{
		Output:  func(wire.Output) func() { return nil },
		Message: func(wire.Frame) error { return errors.New("it was told to end") },
		Gone:    func(string, bool) { close(gone) },
		Drained: func() {},
	})
	release = func() {
		agent.Send(wire.Quit{})
		late := time.AfterFunc(5*time.Second, agent.HangUp)
		<-gone
		late.Stop()
		dialer.Close()
	}
	if _, err := job.Bring(ctx, host.Name, func(ctx context.Context, r snapshot.Request) (snapshot.Reply, error) {
		return fleet.Call[snapshot.Reply](ctx, agent, r)
	}); err != nil {
		release()
		return nil, fmt.Errorf("%s: %w", host.Name, err)
	}
	return release, nil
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
