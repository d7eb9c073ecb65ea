package launcher

// This file plans a job with a set-up or a container. This machine may lack its program,
// its Python and its MPI, so the backend is chosen later, when a host can be asked.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/gorun/gorun/launcher/internal/capability/container"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/mpidetect"
)

// maxSetup keeps the command, once quoted, within what Linux allows one variable.
const maxSetup = 16 << 10

func (o Options) container() container.Spec {
	from, _ := os.Getwd() // without it, a relative image is looked for in the ranks' directory
	return container.Spec{Image: o.Container, From: from, Runtime: o.ContainerRuntime, Args: o.ContainerArgs}
}

func (o Options) checkSoftware() error {
	if len(o.Setup) > maxSetup {
		return fmt.Errorf("--setup: the command is over %d KiB; put it in a file, and give 'source FILE'", maxSetup>>10)
	}
	return o.container().Check()
}

// postpone makes the plan provisional. It still refuses a backend that no program could use,
// before any host is reached.
func (p *backendPlanner) postpone(ctx context.Context) (err error) {
	p.spec.Provisional = true
	switch forced := p.options.Backend; {
	case p.spec.Elastic != nil:
		err = p.useElastic()
	case (forced == Srun || forced == Jsrun) && !p.schedulerFits(forced):
		_, err = p.chooseSchedulerBackend(ctx) // That refuses.
	default:
		p.use("", "the backend is chosen once a host has the job's environment")
	}
	return err
}

// planOn completes the blueprint by asking a host that has the job's software. With an error it also
// returns what it had decided so far.
func (p *planner) planOn(ctx context.Context, m *fleet.Member) (*blueprint, error) {
	var lost error
	b := p.backendPlanner(software{
		System: mpidetect.System{Dir: m.Dir, Environ: m.Environ, DisableCache: p.options.DisableCache},
		elsewhere: func(q site.Question) (answer site.Answer) {
			if lost == nil {
				answer, lost = fleet.Ask[site.Answer](ctx, m, q)
			}
			return answer
		},
	})
	// An address or a port from the set-up or the image counts as the user's.
	for _, name := range []string{"MASTER_ADDR", "MASTER_PORT"} {
		if value := b.getenv(name); value != "" {
			b.spec.Set = append(b.spec.Set, name+"="+value)
		}
	}
	err := b.plan(ctx)
	if lost != nil {
		err = launchError{m.Problem(lost)}
	}
	return &b.blueprint, err
}

// complete makes the first host ready as far as planning needs, and returns the blueprint then.
func (e *execution) complete(ctx context.Context) (*blueprint, error) {
	if e.err != nil {
		return e.blueprint, e.err
	}
	var m *fleet.Member
	stop := e.job.Examine(ctx, func(ctx context.Context, c *cluster.Cluster) {
		members, _ := c.Ready(ctx, fleet.Want{Hosts: e.Hosts[:1], KeepGoing: true, Closed: true,
			Complete: func(ctx context.Context, m *fleet.Member) (*plan.Job, error) {
				_, _ = c.WholePlan(ctx, m) // The outcome is in e.latest.
				return nil, errors.New("no more is wanted of the host")
			}})
		m = members[0]
	})
	latest := e.latest.Load()
	switch {
	case stop != 0:
		return latest.blueprint, launchError{errors.New("stopped before the plan was complete")}
	case m.Err == nil:
		return latest.blueprint, latest.refusal
	case len(m.Problems) > 0 && m.Problems[0].OfJob:
		return latest.blueprint, launchError{m.Problems}
	}
	open := *latest.blueprint
	why := cmp.Or(m.Problems.What(), m.Err.Error())
	open.Warnings = append(slices.Clip(open.Warnings), fmt.Sprintf("the backend is not known, as %s could not be asked: %s", m.Target.Name, why))
	return &open, nil
}
