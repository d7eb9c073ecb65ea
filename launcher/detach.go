package launcher

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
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
}

var _ = wire.Register(handover{})

// Detach runs a job under a launcher of its own, which outlives this process. That is
// on coordinator, one of the job's hosts, or here if that is empty. Detach prints the
// job's id once the ranks have started, and returns the status to exit with. Until
// then it shows gorun's messages, and a signal or the end of ctx stops the job. An error means
// that the job was refused. If the launcher is lost the job may run, so that is only a message and a status.
func Detach(ctx context.Context, o Options, coordinator string, console Console) (status int, err error) {
	ctx, stop := interrupt.Context(ctx, console.Signals, syscall.SIGHUP) // Losing the terminal stops no start.
	defer stop()
	var messages bytes.Buffer
	console.Stderr = io.MultiWriter(&messages, console.Stderr)
	d := &detaching{options: o, console: console, signal: stop}
	err = d.handOver(ctx, coordinator)
	if d.Started {
		if _, err := fmt.Fprintln(console.Stdout, d.Record.ID); err != nil {
			console.Log.Warn().Msgf("%s runs, but its id could not be printed: %v", d.Record.Title(), err)
		}
		return 0, nil
	}
	status = d.Status
	sig := stop()
	if sig != 0 {
		status = 128 + int(sig)
	} else if err != nil && !d.ordered {
		status = statusOfRefusal(err)
	}
	switch {
	case err != nil && d.ordered:
		console.Log.Error().Msgf("%v\n  %s", err, d.advice())
		if d.Record == nil {
			// No verdict is known, but the name must no longer lead to an earlier job's.
			control.FailedStart{Job: record.Job{Name: o.Name}, Environ: o.Environ}.Save()
		}
		return cmp.Or(status, 1), nil
	case err != nil:
		if sig != 0 {
			err = interrupt.Stopped(sig)
		}
		d.keep(refusedStart(o, true, status, err))
	case status != 0 && (d.Record == nil || d.Withdrawn):
		d.keep(failedStart(o, true, status, "it did not start; gorun job logs says why", messages.Bytes()))
	}
	return status, err
}

// detaching is one call of Detach.
type detaching struct {
	options Options
	console Console
	// signal returns the one that has interrupted the start. It also ends the start's context.
	signal func() syscall.Signal

	// login leads to the launcher's machine, and sent is the snapshot that was sent there, if any.
	login record.Login
	sent  []snapshot.Location
	// ordered is set once the launcher has been told to run the job.
	ordered bool
	detach.Result
}

// advice is for a start whose outcome is unknown.
func (d *detaching) advice() string {
	if d.Record == nil {
		return fmt.Sprintf("The job may be running. gorun job list on %s shows it, and gorun job stop there ends it", d.login.Host.Name)
	}
	return fmt.Sprintf("The job may be running. gorun job status %s says whether it is, and gorun job stop %[1]s ends it", d.Record.ID)
}

// keep records a start that has failed, with what "gorun job remove" needs to delete its snapshots.
func (d *detaching) keep(failed control.FailedStart) {
	failed.Details.Snapshots = d.sent
	if r := d.Record; r != nil {
		failed.Job.ID, failed.Details.Snapshots = r.ID, slices.Concat(r.Details.Snapshots, d.sent)
	}
	if len(failed.Details.Snapshots) > 0 {
		failed.Login = d.login
	}
	failed.Save()
}

func statusOfRefusal(err error) int {
	if errors.Is(err, ErrLaunch) {
		return 1
	}
	return 2
}

func (d *detaching) handOver(ctx context.Context, coordinator string) error {
	o, console := d.options, d.console
	p := &planner{blueprint: blueprint{options: o}}
	if err := p.readOptions(); err != nil {
		return err
	}
	if err := o.checkDetachedReport(); err != nil {
		return err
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
			return err
		}
	}
	done := sayIfSlow(console.Log, "the launcher to start on "+host.Name)
	launcher, err := detach.Dial(ctx, p.spec.Transport, host, p.spec.StartTimeout, console.Log)
	done()
	if err != nil {
		return launchError{fmt.Errorf("cannot start the job's launcher: %w", err)}
	}
	defer launcher.Close()
	d.login = record.LoginOf(host, p.spec.Transport)
	if h.Source != nil {
		if err := h.sendSource(ctx, launcher.Host, console.Log); err != nil {
			return launchError{err}
		}
		sent := h.Source.On(host)
		sent.Dir = h.Options.Dir
		d.sent = append(d.sent, sent)
	}
	waiting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { giveUp(d.awaitStop(waiting, p.spec.Grace+10*time.Second)) })()
	var warnOnce sync.Once
	d.ordered = true
	d.Result, err = launcher.Hand(ctx, waiting, h, detach.Watch{Stderr: console.Stderr, Silence: p.spec.HostTimeout, Signal: d.signal,
		Recorded: func(r record.Record) {
			if err := keepCopy(r, o.Environ); err != nil {
				warnOnce.Do(func() { console.Log.Warn().Msgf("only gorun job on %s will see this job: %v", r.Launcher, err) })
			}
		}})
	return err
}

// awaitStop gives a launcher that has been told to stop so much time, and says why the wait ended.
func (d *detaching) awaitStop(ctx context.Context, limit time.Duration) error {
	// One signal may arrive twice: from the terminal, and from a parent that passes it on.
	const repeatWindow = 500 * time.Millisecond
	began, late := time.Now(), time.After(limit)
	defer sayIfSlow(d.console.Log, "the launcher to stop the job; a second Ctrl-C ends the wait")()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-late:
			return fmt.Errorf("the launcher has not confirmed the stop within %v", limit)
		case sig := <-d.console.Signals:
			if (sig == syscall.SIGINT || sig == syscall.SIGQUIT) && time.Since(began) > repeatWindow {
				return errors.New("the launcher has not confirmed the stop")
			}
		}
	}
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
	if known, err := store.Load(r.ID); err != nil {
		store.Number(&r)
	} else if known.Copy {
		r.Serial = known.Serial
	} else {
		return nil
	}
	r.Copy = true
	if r.Over() {
		r.State = record.Stopping // Its log is not complete yet.
	}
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
		err = cmp.Or(context.Cause(ctx), err)
		status := interrupt.Status(err, statusOfRefusal(err))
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
// that fails before the user's eyes is recorded by Detach, on their machine. That record replaces the
// launcher's in one step, so that the job's name never leads to an earlier job.
func (h *handover) report(j *job.Job, server *control.Server) func(*outcome.Attempt) {
	start := detach.NewStart(h.link, server.Look, server.Record)
	told := j.Bus.Subscribe(start.Reader())
	return func(last *outcome.Attempt) {
		server.End(last)
		<-told
		switch r := server.Record(); {
		case !start.Began && h.link.Heard():
			h.link.Withdraw(r)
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
