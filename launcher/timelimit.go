package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/walltime"
)

// DefaultMaxRequeues bounds Options.Requeue unless MaxRequeues does.
const DefaultMaxRequeues = 10

// planWarning finds out when the job must end, if the ranks are to be warned of it.
func (p *Plan) planWarning(ctx context.Context) error {
	o := p.options
	if o.MaxRequeues != 0 && !o.Requeue {
		p.warn("--max-requeues has no effect without --requeue")
	}
	if o.WarnSignal == 0 && o.Requeue {
		return errors.New("--requeue needs --signal-before, which says when the ranks should save their state")
	} else if o.WarnSignal == 0 || p.spec.Warning.Signal != 0 { // or it has been planned
		return nil
	}
	asked := time.Now()
	job, err := walltime.Read(o.Environ, p.schedulerRunner(ctx))
	switch {
	case err != nil && (o.Timeout == 0 || o.Requeue):
		return launchError{fmt.Errorf("--signal-before: cannot learn when the allocation ends: %w", err)}
	case o.Requeue && !job.Requeueable:
		return errors.New("--requeue needs a Slurm batch job that may be requeued; submit it with sbatch --requeue")
	case o.Timeout > 0 && o.WarnBefore >= o.Timeout:
		return fmt.Errorf("--signal-before: %v is not less than --timeout, %v", o.WarnBefore, o.Timeout)
	case job.Limited && o.WarnBefore >= job.Left:
		return fmt.Errorf("--signal-before: %v is not less than the %v that the allocation has left", o.WarnBefore, job.Left)
	case err != nil:
		p.warn("--signal-before goes by --timeout alone: %v", err)
	case !job.Limited && o.Timeout == 0:
		p.warn("--signal-before has no effect without --timeout, or a Slurm or LSF job that has a time limit")
	}
	p.spec.Warning = run.Warning{Signal: o.WarnSignal, Lead: o.WarnBefore, StopFirst: o.Requeue}
	if job.Limited {
		p.spec.Warning.End = asked.Add(job.Left)
	}
	return nil
}

func (p *Plan) schedulerRunner(ctx context.Context) walltime.Runner {
	return func(name string, args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, p.spec.StartTimeout)
		defer cancel()
		var complaint strings.Builder
		program := exec.CommandContext(ctx, cmp.Or(p.findTool(name), name), args...)
		program.Env, program.Stderr, program.WaitDelay = walltime.Environ(p.options.Environ), &complaint, time.Second
		printed, err := program.Output()
		if err != nil {
			err = errors.New(strings.TrimSuffix(fmt.Sprintf("%s: %v: %.200s", name, err, strings.TrimSpace(complaint.String())), ": "))
		}
		return string(printed), err
	}
}

// requeue has Slurm run the job again, if its last attempt ran out of time.
func (p *Plan) requeue(ctx context.Context, last *outcome.Attempt, console Console) {
	o := p.options
	if !o.Requeue || !last.OutOfTime() {
		return
	}
	most, runner := cmp.Or(o.MaxRequeues, DefaultMaxRequeues), p.schedulerRunner(ctx)
	job, err := walltime.Read(o.Environ, runner)
	if err == nil && job.Requeues >= most {
		console.Log.Warn().Msgf("not requeueing the job, as it has had its %d requeues (--max-requeues); the program may be unfinished", most)
		return
	} else if err == nil {
		console.Log.Info().Msgf("requeue %d of %d", job.Requeues+1, most)
		err = walltime.Requeue(o.Environ, runner)
	}
	if err != nil {
		console.Log.Error().Msgf("cannot requeue the job: %v", err)
		return
	}
	// The rest of the batch script must not run as if the program had finished.
	const untilKilled = 30 * time.Second
	select {
	case <-console.Signals:
	case <-ctx.Done():
	case <-time.After(untilKilled):
	}
}
