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
	"strings"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/cluster"
	"github.com/gorun/gorun/launcher/internal/container"
	"github.com/gorun/gorun/launcher/internal/job"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/mpidetect"
)

// maxSetup keeps the command, once quoted, within what Linux allows one variable.
const maxSetup = 16 << 10

func (o Options) container() container.Spec {
	from, _ := os.Getwd() // without it, a relative image is looked for in the ranks' directory
	return container.Spec{Image: o.Container, From: from, Runtime: o.ContainerRuntime, Args: o.ContainerArgs}
}

func (o Options) checkEntry() error {
	if len(o.Setup) > maxSetup {
		return fmt.Errorf("--setup: the command is over %d KiB; put it in a file, and give 'source FILE'", maxSetup>>10)
	}
	return o.container().Check()
}

// postponeBackend plans all that does not depend on the program, so that bad input is
// still refused before any host is reached.
func (p *Plan) postponeBackend(ctx context.Context) (err error) {
	o := p.options
	// A command that was read from a file may have Windows's line ends.
	p.spec.Setup, p.spec.Container = strings.ReplaceAll(o.Setup, "\r\n", "\n"), o.container()
	switch {
	case p.spec.Elastic != nil:
		err = p.useElastic()
	case (o.Backend == Srun || o.Backend == Jsrun) && (p.spec.Scheduler == nil || p.allocation.backend != o.Backend):
		_, err = p.chooseSchedulerBackend(ctx) // which refuses
	default:
		p.use("", "the backend is chosen once a host has the job's environment")
	}
	p.undecided = true
	return errors.Join(err, p.planRecovery(), p.planWarning(ctx))
}

// decide finishes the plan with the answers of a host.
func (p *Plan) decide(ctx context.Context, host cluster.Software) (*plan.Job, error) {
	var lost error
	p.system = software{
		System: mpidetect.System{Dir: host.Dir, Environ: host.Environ, DisableCache: p.options.DisableCache},
		elsewhere: func(q site.Question) (answer site.Answer) {
			if lost == nil {
				answer, lost = host.Ask(q)
			}
			return answer
		},
	}
	said := len(p.Warnings)
	p.undecided, p.spec.Preload = false, nil
	p.keepMaster()
	err := p.planBackend(ctx)
	p.Warnings = append(p.Warnings[:said:said], slices.DeleteFunc(p.Warnings[said:], func(text string) bool {
		return slices.Contains(p.Warnings[:said], text)
	})...)
	if lost != nil {
		err = launchError{lost}
	}
	if p.refusal = err; err != nil {
		return nil, err
	}
	return &p.spec, nil
}

// keepMaster treats an address or a port from the set-up or the image as the user's.
func (p *Plan) keepMaster() {
	for _, name := range []string{"MASTER_ADDR", "MASTER_PORT"} {
		if value := p.getenv(name); value != "" {
			p.spec.Set = append(slices.Clip(p.spec.Set), name+"="+value)
		}
	}
}

// openJob returns the plan's job. One that has yet to choose its backend gets a copy of
// the plan, and calls decided, which may be nil, when it has.
func (p *Plan) openJob(look output.Config, console Console, decided func(zerolog.Logger)) (*job.Job, error) {
	if !p.undecided {
		return newJob(&p.spec, look, console)
	}
	j, err := newJob(new(p.spec), look, console)
	if err != nil {
		return nil, err
	}
	j.DecideWith(func(ctx context.Context, host cluster.Software) (*plan.Job, error) {
		whole, err := p.decide(ctx, host)
		if err == nil && decided != nil {
			decided(j.Log)
		}
		return whole, err
	})
	return j, nil
}

// sayMore returns a function that logs what has been added to the plan since.
func (p *Plan) sayMore() func(zerolog.Logger) {
	notes, warnings := len(p.Notes), len(p.Warnings)
	return func(log zerolog.Logger) { p.say(log, p.Notes[notes:], p.Warnings[warnings:]) }
}

// Complete chooses the backend of a job with a Setup or a Container, as Describe needs.
// It prepares the first host to do so, and shows that wait on the console. Run and Start
// do not need it. It does nothing for other jobs, or where a script has yet to name the hosts.
// If the host cannot be reached, it adds a warning and leaves the backend open.
func (p *Plan) Complete(ctx context.Context, console Console) error {
	if !p.undecided || len(p.Hosts) == 0 {
		return nil
	}
	j, err := p.openJob(p.output, console, nil)
	if err != nil {
		return err
	}
	found, stop := j.Examine(ctx, cluster.Questions{Hosts: p.Hosts[:1], OnlyDecide: true})
	switch f := found.Findings[0]; {
	case stop != 0:
		return launchError{errors.New("stopped before the plan was complete")}
	case f.NotEntered:
		return launchError{fmt.Errorf("%s: %w", f.Host.Name, f.Err)}
	case f.Err != nil:
		p.warn("the backend is not known, as %s could not be asked: %v", f.Host.Name, f.Err)
	}
	return p.refusal
}

// describeContainer is for --dry-run.
func (p *Plan) describeContainer() string {
	c := p.spec.Container
	if c.Image == "" {
		return ""
	}
	text := c.Image + ", run by " + cmp.Or(c.Runtime, "the runtime that each host has")
	if len(c.Args) > 0 {
		text += " with " + transport.Quote(c.Args)
	}
	return text
}
