package launcher

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/detach"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A handover is what a detached launcher is given. It makes its own plan, since the
// programs and addresses that count are those of its machine.
type handover struct {
	Options Options
	Verbose bool
	// Coordinator has no name unless the launcher is on another machine. Dir and Umask
	// are then those of the one where the job was typed.
	Coordinator hostfile.Host
	Dir         string
	Umask       int
	// Source is set if such a job has --sync. Options.Dir is then the snapshot that was sent.
	Source *record.Source
	// Git is set with Source, as a snapshot has no repository to ask.
	Git record.Git
	// Origin is that of the gorun that asks.
	Origin lineage.Origin

	link *detach.Link
	// failedInSight reports, once the job has ended, whether it is left to Detach to record.
	failedInSight func() bool
}

var _ = wire.Register(handover{})

// Detach runs a job under a launcher of its own, which outlives this process. That is
// on coordinator, one of the job's hosts, or here if that is empty. Detach prints the
// job's id once the ranks have started, and returns the status to exit with. Until
// then it shows gorun's messages, and a signal or the end of ctx stops the job.
func Detach(ctx context.Context, o Options, coordinator string, console Console) (status int, err error) {
	ctx, stop := interrupt.Context(ctx, console.Signals, syscall.SIGHUP) // Losing the terminal stops no start.
	defer stop()
	var messages bytes.Buffer
	console.Stderr = io.MultiWriter(&messages, console.Stderr)
	started, status, err := handOver(ctx, o, coordinator, console)
	if started == nil {
		switch sig := stop(); {
		case sig != 0 && err != nil:
			status, err = 128+int(sig), interrupt.Stopped(sig)
		case sig != 0:
			status = 128 + int(sig)
		case err != nil:
			status = statusOfRefusal(err)
		}
		if err != nil {
			RecordRefusal(o, true, status, err)
		} else if status != 0 {
			recordFailedStart(o, true, status, "it did not start; gorun job logs says why", messages.Bytes())
		}
		return status, err
	}
	if err := keepCopy(*started, o.Environ); err != nil {
		console.Log.Warn().Msgf("only gorun job on %s will see this job: %v", started.Launcher, err)
	}
	if _, err := fmt.Fprintln(console.Stdout, started.ID); err != nil {
		console.Log.Warn().Msgf("%s runs, but its id could not be printed: %v", started.Title(), err)
	}
	return 0, nil
}

func statusOfRefusal(err error) int {
	if errors.Is(err, ErrLaunch) {
		return 1
	}
	return 2
}

func handOver(ctx context.Context, o Options, coordinator string, console Console) (*record.Record, int, error) {
	p := &planner{blueprint: blueprint{options: o}}
	if err := p.readOptions(); err != nil {
		return nil, 0, err
	}
	if err := o.checkDetachedReport(); err != nil {
		return nil, 0, err
	}
	h := handover{Options: o, Verbose: console.Log.GetLevel() <= zerolog.DebugLevel, Origin: lineage.Here(o.Environ)}
	host := hostfile.Host{Name: "localhost"}
	if coordinator != "" {
		var err error
		host, err = findCoordinator(ctx, o, coordinator)
		if err == nil && !p.onlyHere(host) {
			err = h.packFor(ctx, host, p)
		}
		if err != nil {
			return nil, 0, err
		}
	}
	done := sayIfSlow(console.Log, "the launcher to start on "+host.Name)
	launcher, err := detach.Dial(ctx, p.spec.Transport, host, p.spec.StartTimeout, console.Log)
	done()
	if err != nil {
		return nil, 0, launchError{fmt.Errorf("cannot start the job's launcher: %w", err)}
	}
	defer launcher.Close()
	if h.Source != nil {
		if err := h.sendSource(ctx, launcher.Host, console.Log); err != nil {
			return nil, 0, launchError{err}
		}
	}
	// A launcher that has been told to stop gets its grace, and is then left to it.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(p.spec.Grace+10*time.Second, launcher.Host.HangUp) })()
	started, status, err := launcher.Hand(ctx, h, console.Stderr)
	if err != nil {
		err = launchError{err}
	}
	return started, status, err
}

// sayIfSlow tells the user what is being waited for, unless done is called within two seconds.
func sayIfSlow(log zerolog.Logger, what string) (done func() bool) {
	return time.AfterFunc(2*time.Second, func() { log.Info().Msg("waiting for " + what) }).Stop
}

// keepCopy lets this machine find a job whose launcher has another home.
func keepCopy(r record.Record, environ []string) error {
	store, err := record.Locate(environ)
	if err != nil {
		return err
	}
	if err := store.Create(); err != nil {
		return err
	}
	if _, err := store.Load(r.ID); err == nil {
		return nil
	}
	r.Copy = true
	if r.Over() {
		r.State = record.Stopping // Its log is not complete yet.
	}
	store.Number(&r)
	return store.Save(r)
}

// runDetached plays detach.LauncherRole.
func runDetached() (int, error) {
	ctx, link, err := detach.Accept()
	if err != nil {
		return 0, err
	}
	h := link.Order.(handover)
	h.link = link
	status := h.run(ctx, Console{Stdout: io.Discard, Stderr: io.Discard, Log: NewLog(link, h.Verbose)})
	link.End(status)
	return status, nil
}

func (h *handover) plan(ctx context.Context) (*Plan, error) {
	if h.Coordinator.Name != "" {
		if err := h.unpack(); err != nil {
			return nil, err
		}
	}
	h.Options.Listed = true
	from := &planner{blueprint: blueprint{options: h.Options}, coordinator: h.Coordinator}
	if h.Source != nil {
		from.copyOf = h.Source.Config.Dir
	}
	return newPlan(ctx, from)
}

func (h *handover) run(ctx context.Context, console Console) int {
	p, err := h.plan(ctx)
	if err != nil {
		status := statusOfRefusal(err)
		if h.Coordinator.Name != "" {
			err = fmt.Errorf("on the coordinator %s: %w", h.Coordinator.Name, err)
		}
		console.Log.Error().Msg(errors.Join(err, ReportRefusal(h.Options, status, err)).Error())
		return status
	}
	console.Signals = NotifySignals()
	return p.execution(console, h).run(ctx).Status()
}

// report sends news of the job's start over the link, and returns a function to call at its end. A start
// that fails before the user's eyes is recorded by Detach, on their machine.
func (h *handover) report(j *job.Job, server *control.Server) func(*outcome.Attempt) {
	start := detach.NewStart(h.link, server.Look, server.Record)
	told := j.Bus.Subscribe(start.Reader())
	h.failedInSight = sync.OnceValue(func() bool {
		<-told
		return !start.Began && h.link.Heard()
	})
	return func(last *outcome.Attempt) {
		server.End(last)
		switch r := server.Record(); {
		case h.failedInSight():
			r.Store.Remove(r.Job)
		case !start.Done:
			log := NewLog(h.link, false)
			log.Info().Msgf("gorun job logs %s shows what the ranks printed", r.ID)
		}
	}
}

// stdio is the stream of a helper that a login has started.
func stdio() io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stdout}
}
