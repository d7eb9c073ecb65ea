package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/launchside/walltime"
)

// DefaultMaxRequeues bounds Options.Requeue unless MaxRequeues does.
const DefaultMaxRequeues = 10

// planWarning finds out when the job must end, if the ranks are to be warned of it.
func (p *planner) planWarning(ctx context.Context) error {
	o := p.options
	if o.MaxRequeues != 0 && !o.Requeue {
		p.warn("--max-requeues has no effect without --requeue")
	}
	if o.WarnSignal == 0 && o.Requeue {
		return errors.New("--requeue needs --signal-before, which says when the ranks should save their state")
	} else if o.WarnSignal == 0 {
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
	p.spec.Warning = run.Warning{Signal: o.WarnSignal, Lead: o.WarnBefore}
	if o.Requeue {
		p.spec.Warning.Requeues = job.Requeues
		p.spec.Warning.MaxRequeues = cmp.Or(o.MaxRequeues, DefaultMaxRequeues)
	}
	if job.Limited {
		p.spec.Warning.End = asked.Add(job.Left)
	}
	return nil
}

// planSignals notes which signals a scheduler may send.
func (p *planner) planSignals(ctx context.Context) {
	o := p.options
	p.spec.Signals = run.Signals{Batch: !hasTerminal(), SchedulerKills: p.allocation != nil && o.Grace == 0}
	if !walltime.InLSF(o.Environ) || o.MaxRestarts == 0 && o.Elastic == nil {
		return
	}
	// LSF's USR2 must end a job that would otherwise go on. Only its timing tells it from a user's USR2,
	// so without an answer from bjobs any USR2 is taken for LSF's.
	asked := time.Now()
	job, err := walltime.Read(o.Environ, p.schedulerRunner(ctx))
	if err != nil || job.Limited {
		p.spec.Signals.AtLimit = syscall.SIGUSR2
	}
	if job.Limited {
		p.spec.Warning.End = asked.Add(job.Left)
	}
}

// hasTerminal reports whether this process has a controlling terminal, and so a Ctrl-C.
func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	if err == nil {
		_ = terminal.Close()
	}
	return err == nil
}

func (p *blueprint) schedulerRunner(ctx context.Context) walltime.Runner {
	return func(name string, args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, p.spec.StartTimeout)
		defer cancel()
		var complaint strings.Builder
		program := exec.CommandContext(ctx, cmp.Or(p.findTool(name), name), args...)
		program.Env = walltime.Environ(p.options.Environ)
		program.Stderr = &complaint
		program.WaitDelay = time.Second
		printed, err := program.Output()
		if err != nil {
			err = errors.New(strings.TrimSuffix(fmt.Sprintf("%s: %v: %.200s", name, err, strings.TrimSpace(complaint.String())), ": "))
		}
		return string(printed), err
	}
}

// requeue has Slurm run the job again, if it was stopped for that. Slurm may then kill
// gorun at any moment, so the report has been written. A failure only adds to the message.
func (p *blueprint) requeue(ctx context.Context, last *outcome.Attempt, console Console) (_ *outcome.Attempt, requeued bool) {
	if last.Ending == nil || last.Ending.Kind != outcome.ForRequeue {
		return last, false
	}
	err := walltime.Requeue(p.options.Environ, p.schedulerRunner(ctx))
	if err == nil {
		return last, true
	}
	problem := fmt.Sprintf("cannot requeue the job, which is unfinished: %v", err)
	console.Log.Error().Msg(problem)
	amended, ending := *last, *last.Ending // A reader that is stuck may still hold these.
	ending.Message += "; " + problem
	amended.Ending = &ending
	return &amended, false
}

// awaitKill keeps the rest of a requeued job's batch script from running.
func awaitKill(ctx context.Context, console Console) {
	const patience = 30 * time.Second
	select {
	case <-console.Signals:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}
