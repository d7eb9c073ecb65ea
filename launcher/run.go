package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/job"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/watch"
)

// Run runs the job, and returns the status to exit with once nothing of it is
// left. Ending ctx stops it as TERM does. Start does the same, and tells more.
func (p *Plan) Run(ctx context.Context, console Console) int {
	j, err := p.newJob(console)
	return p.run(ctx, j, console, err).Status()
}

// newJob returns nil if another copy of this process runs the job.
func (p *Plan) newJob(console Console) (*job.Job, error) {
	if p.idle {
		return nil, nil
	}
	look := p.output
	if p.detached != nil {
		look.ShowRanks = "none" // it has no console, and a log in its place
	}
	return p.openJob(look, console, p.sayMore())
}

// newJob returns a job whose events the console reads.
func newJob(spec *plan.Job, look output.Config, console Console) (*job.Job, error) {
	level := console.Log.GetLevel()
	screens := output.Console{Config: look, Stdout: console.Stdout, Stderr: console.Stderr, Level: level, Format: formatMessage}
	j, err := job.New(spec, job.Config{Stdin: console.Stdin, Terminals: screens.Terminals(), Signals: console.Signals, Verbose: level <= zerolog.DebugLevel})
	if err != nil {
		return nil, err
	}
	screens.Failed = func(err error) { j.Tell(run.OutputFailed{Err: err}) }
	for _, reader := range screens.Readers() {
		j.Bus.Subscribe(reader)
	}
	return j, nil
}

// run takes the results of newJob.
func (p *Plan) run(ctx context.Context, j *job.Job, console Console, err error) *outcome.Attempt {
	if j == nil && err == nil {
		return &outcome.Attempt{}
	}
	status := 2 // bad input
	if err == nil {
		var stop syscall.Signal
		if stop, err = p.addLogs(ctx, j, console); stop != 0 {
			status = 128 + int(stop)
		}
	}
	var unlist func(*outcome.Attempt)
	if err == nil {
		if unlist, err = p.list(j, watch.New(j, cmp.Or(p.options.HangNotice, DefaultHangNotice))); err != nil {
			status = 1
		}
	}
	if err != nil {
		if j != nil {
			j.Abandon()
		}
		if p.options.Listed && p.detached == nil {
			RecordRefusal(p.options, false, status, err)
		}
		console.Log.Error().Msg(errors.Join(err, ReportRefusal(p.options, status, err)).Error())
		return refusal(status, err)
	}
	if p.options.ReportFile != "" {
		j.Bus.Subscribe(p.reporter(j.Log))
	}
	p.say(j.Log, p.Notes, p.Warnings)
	// The requeue comes before "gorun job wait" returns, as its batch script may then end,
	// and Slurm would kill this process.
	last, requeued := p.requeue(ctx, j.Run(ctx), console)
	unlist(last)
	if requeued {
		awaitKill(ctx, console)
	}
	return last
}

func (p *Plan) say(log zerolog.Logger, notes, warnings []string) {
	for _, note := range notes {
		log.Info().Msg(note)
	}
	for _, warning := range warnings {
		log.Warn().Msg(warning)
	}
	if !p.undecided {
		log.Debug().Msgf("backend %s: %s", p.Backend, p.Reason)
	}
}

// addLogs makes the log directory, if there is to be one. A file server that hangs
// holds the job up only for a while, and never keeps a signal from ending it.
func (p *Plan) addLogs(ctx context.Context, j *job.Job, console Console) (stop syscall.Signal, err error) {
	if p.output.Dir == "" {
		return 0, nil
	}
	type opened struct {
		reader event.Reader
		err    error
	}
	result, late := make(chan opened, 1), time.After(output.FilePatience)
	go func() {
		reader, err := output.Logs(p.output, p.verdict, func(text string) { j.Log.Warn().Msg(text) })
		result <- opened{reader, err}
	}()
	for stop == 0 || proctree.ForRanks(stop) {
		select {
		case logs := <-result:
			if logs.err == nil {
				j.Bus.Subscribe(logs.reader)
			}
			return 0, logs.err
		case <-late:
			j.Log.Warn().Msgf("making %s has been blocked for %v, so the job goes on without logs", p.output.Dir, output.FilePatience)
			return 0, nil
		case received := <-console.Signals:
			stop, _ = received.(syscall.Signal)
		case <-ctx.Done():
			stop = syscall.SIGTERM
		}
	}
	return stop, fmt.Errorf("stopped by %s before anything had started", proctree.SignalName(stop))
}
