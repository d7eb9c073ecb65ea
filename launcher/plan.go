// Package launcher plans a distributed job and runs it.
//
// NewPlan turns Options into a Plan: the hosts, the backend and the reason for
// it, and the ranks' variables. It starts no rank. Plan.Describe prints that
// plan, and Plan.Run carries it out.
//
// The agents that do the work on each host are copies of the running program, so
// its main function must begin with RunHelper.
package launcher

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
)

// ErrLaunch matches the errors of NewPlan that lie with the machines or their
// software, and not with the Options.
var ErrLaunch = errors.New("the job cannot be launched")

type launchError struct{ error }

func (e launchError) Is(target error) bool { return target == ErrLaunch }
func (e launchError) Unwrap() error        { return e.error }

// Plan is a job that is ready to run.
type Plan struct {
	// Backend is empty for a job with a Setup or a Container, until Complete or its run.
	Backend Backend
	// Reason says why that backend was chosen.
	Reason string
	// Hosts are those that get ranks, with as many slots as they get.
	Hosts []hostfile.Host
	// Notes and Warnings are for the user. Run prints them.
	Notes, Warnings []string

	decided *blueprint
	// planner made the blueprint, and can complete one that is provisional.
	planner *planner
	// asked holds the fleet of the hosts that planning has reached, until a run takes it.
	asked *atomic.Pointer[fleet.Fleet]
}

// NewPlan decides how to run a job. It contacts hosts only to count their GPUs or CPUs, and
// then keeps those connections for the job. Close ends them if the job is not to be run.
func NewPlan(ctx context.Context, o Options) (*Plan, error) {
	return newPlan(ctx, &planner{blueprint: blueprint{options: o}})
}

func newPlan(ctx context.Context, from *planner) (*Plan, error) {
	if len(from.options.Command) == 0 {
		return nil, errors.New("no program to run")
	}
	decided, err := &from.blueprint, from.planHosts(ctx)
	if err == nil && !from.idle {
		decided, err = from.planLaunch(ctx)
	}
	if err != nil {
		from.close()
		return nil, err
	}
	p := &Plan{planner: from, asked: new(atomic.Pointer[fleet.Fleet])}
	p.show(decided)
	p.asked.Store(from.fleet)
	return p, nil
}

// show makes b the Plan's blueprint, and copies it to the exported fields.
func (p *Plan) show(b *blueprint) {
	p.decided, p.Backend, p.Reason = b, b.Backend, b.Reason
	p.Hosts, p.Notes, p.Warnings = slices.Clone(b.Hosts), slices.Clone(b.Notes), slices.Clone(b.Warnings)
}

// Close disconnects from the hosts that NewPlan has reached, if any. A plan that is run needs no Close.
func (p *Plan) Close() {
	f := p.asked.Swap(nil)
	if f != nil {
		f.Close()
	}
}

// Describe prints the plan. All but the command of mpirun, srun or jsrun is
// comments, so the whole can be pasted into a shell. It shows the value of no
// variable that could be a secret.
func (p *Plan) Describe(w io.Writer) error { return p.decided.describe(w) }

// Run runs the job, and returns the status to exit with once nothing of it is
// left. Ending ctx stops it as TERM does. Start does the same in the background, and also gives the
// job's events.
func (p *Plan) Run(ctx context.Context, console Console) int {
	return p.execution(console, nil).run(ctx).Status()
}

// Complete chooses the backend of a job with a Setup or a Container, as Describe needs.
// It prepares the first host to do so, and shows that wait on the console. Run and Start
// do not need it. It does nothing for other jobs, or where a script has yet to name the hosts.
// If the host cannot be reached, it adds a warning and leaves the backend open.
func (p *Plan) Complete(ctx context.Context, console Console) error {
	if !p.decided.spec.Provisional || len(p.Hosts) == 0 {
		return nil
	}
	whole, err := newExecution(p.planner, p.decided, p.asked.Swap(nil), console, p.decided.output).complete(ctx)
	p.show(whole)
	return err
}
