package launcher

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/watch"
)

// An execution is one use of a blueprint's hosts: a run, or the questions of the doctor or a dry run.
type execution struct {
	*blueprint
	planner *planner
	console Console
	// job is nil if another copy of this process runs it, or if err says why there is none.
	job *job.Job
	err error
	// latest is the blueprint, or the whole one once a host has helped to make that.
	latest atomic.Pointer[planned]

	// The remaining fields are only for a run. The plan is given the whole blueprint when the run ends.
	plan *Plan
	// detached is set in a launcher that Detach has started.
	detached *handover
}

// planned is the result of planning. If there is a refusal, its blueprint is incomplete.
type planned struct {
	*blueprint
	refusal error
}

// execution prepares a run of the plan.
func (p *Plan) execution(console Console, detached *handover) *execution {
	look := p.decided.output
	if detached != nil {
		look.ShowRanks = "none" // It has no console, and a log in its place.
	}
	e := newExecution(p.planner, p.decided, p.asked.Swap(nil), console, look)
	e.plan, e.detached = p, detached
	return e
}

// newExecution makes a job whose events the console reads. It takes over the fleet, if there is one.
func newExecution(from *planner, b *blueprint, f *fleet.Fleet, console Console, look output.Config) *execution {
	e := &execution{blueprint: b, planner: from, console: console}
	e.latest.Store(&planned{blueprint: b})
	if f == nil && !b.idle {
		f, e.err = fleet.New(b.spec.Transport)
	}
	if f == nil {
		return e
	}
	level := console.Log.GetLevel()
	screens := output.Console{Config: look, Stdout: console.Stdout, Stderr: console.Stderr, Level: level, Format: formatMessage}
	config := wiring{blueprint: b, terminals: screens.Terminals(), stdin: console.Stdin}.jobConfig()
	config.Signals, config.Verbose, config.Complete = console.Signals, level <= zerolog.DebugLevel, e.planOn
	e.job = job.New(&b.spec, f, config)
	screens.Failed = func(err error) { e.job.Tell(run.OutputFailed{Err: err}) }
	for _, reader := range screens.Readers() {
		e.job.Bus.Subscribe(reader)
	}
	return e
}

// planOn is a cluster.Config's Complete.
func (e *execution) planOn(ctx context.Context, m *fleet.Member) (*plan.Job, error) {
	whole, err := e.planner.planOn(ctx, m)
	e.latest.Store(&planned{whole, err})
	if err != nil {
		return nil, err
	}
	if e.plan != nil {
		whole.say(e.job.Log, whole.Notes[len(e.planner.Notes):], whole.Warnings[len(e.planner.Warnings):])
	}
	return &whole.spec, nil
}

func (e *execution) run(ctx context.Context) *outcome.Attempt {
	if e.idle {
		return &outcome.Attempt{}
	}
	j := e.job
	unlist, err := e.addReaders(ctx)
	if err != nil {
		if j != nil {
			j.Abandon()
		}
		status := interrupt.Status(err, statusOfRefusal(err))
		if e.options.Listed && e.detached == nil {
			RecordRefusal(e.options, false, status, err)
		}
		e.console.Log.Error().Msg(errors.Join(err, ReportRefusal(e.options, status, err)).Error())
		return refusal(status, err)
	}
	e.say(j.Log, e.plan.Notes, e.plan.Warnings)
	// The requeue comes before "gorun job wait" returns, as its batch script may then end,
	// and Slurm would kill this process.
	last, requeued := e.requeue(ctx, j.Run(ctx), e.console)
	unlist(last)
	if requeued {
		awaitKill(ctx, e.console)
	}
	if latest := e.latest.Load(); latest.blueprint != e.blueprint && latest.refusal == nil {
		e.plan.show(latest.blueprint)
	}
	return last
}

// addReaders subscribes the logs, the report and "gorun job". It returns a function to call at the job's
// end.
func (e *execution) addReaders(ctx context.Context) (unlist func(*outcome.Attempt), _ error) {
	if e.err != nil {
		return nil, e.err
	}
	if err := e.addLogs(ctx); err != nil {
		return nil, err
	}
	unlist, err := e.list(watch.New(e.job, cmp.Or(e.options.HangNotice, DefaultHangNotice)), e.notifier())
	if err == nil && e.options.ReportFile != "" {
		e.job.Bus.Subscribe(e.reporter(e.job.Log))
	}
	return unlist, err
}

func (p *blueprint) say(log zerolog.Logger, notes, warnings []string) {
	for _, note := range notes {
		log.Info().Msg(note)
	}
	for _, warning := range warnings {
		log.Warn().Msg(warning)
	}
	if !p.spec.Provisional {
		log.Debug().Msgf("backend %s: %s", p.Backend, p.Reason)
	}
}

// addLogs makes the log directory, if there is to be one. A file server that hangs
// holds the job up only for a while, and never keeps a signal from ending it.
func (e *execution) addLogs(ctx context.Context) error {
	if e.output.Dir == "" {
		return nil
	}
	j := e.job
	return interrupt.Unless(ctx, e.console.Signals, func(context.Context) error {
		var reader event.Reader
		var err error
		open := func() { reader, err = output.Logs(e.output, e.verdict, func(text string) { j.Log.Warn().Msg(text) }) }
		if !interrupt.After(output.FilePatience, open) {
			j.Log.Warn().Msgf("making %s has been blocked for %v, so the job goes on without logs", e.output.Dir, output.FilePatience)
			return nil
		}
		if err == nil {
			j.Bus.Subscribe(reader)
		}
		return err
	})
}
