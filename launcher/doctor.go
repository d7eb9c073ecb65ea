package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/term"

	"github.com/gorun/gorun/launcher/internal/capability/doctor"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
)

// Doctor examines every host of a job, whose Command may be empty, and prints
// its findings as a table or as JSON. The status is 1 if the job would fail. Its errors are those of
// NewPlan.
func Doctor(ctx context.Context, o Options, console Console, asJSON bool) (int, error) {
	if o.discovers() {
		return 0, errors.New("gorun doctor does not run a discovery script; give it the hosts with -H or --hostfile")
	}
	o.OutputDir = ""
	p := &planner{blueprint: blueprint{options: o}}
	defer p.close()
	if err := p.planHosts(ctx); err != nil || p.idle {
		return 0, err
	}
	b, refusal := p.planLaunch(ctx)
	if refusal != nil && !errors.Is(refusal, ErrLaunch) {
		return 0, refusal
	}
	e := newExecution(p, b, p.fleet, console, b.output)
	if e.err != nil {
		return 0, e.err
	}
	var found doctor.Job
	if stop := e.job.Examine(ctx, func(ctx context.Context, c *cluster.Cluster) { found = e.examine(ctx, c) }); stop != 0 {
		return 128 + int(stop), nil
	}
	found.Refusal = errors.Join(refusal, found.Refusal)
	report := doctor.Diagnose(found)
	var err error
	if asJSON {
		err = report.WriteJSON(console.Stdout)
	} else {
		err = report.WriteTable(console.Stdout, p.tableStyle(console))
	}
	if err != nil {
		return 0, launchError{fmt.Errorf("writing the findings: %w", err)}
	} else if !report.OK() {
		return 1, nil
	}
	return 0, nil
}

// examine takes every usable host through the start-up. One that fails does not stop the others.
func (e *execution) examine(ctx context.Context, c *cluster.Cluster) doctor.Job {
	hosts := slices.Concat(e.Hosts, e.spares())
	for _, host := range e.spec.Apart {
		host.Slots = 0
		hosts = append(hosts, host)
	}
	members, _ := c.Ready(ctx, fleet.Want{Hosts: hosts, KeepGoing: true, Closed: true,
		Complete: func(ctx context.Context, m *fleet.Member) (*plan.Job, error) {
			_, _ = c.WholePlan(ctx, m) // A refusal is one of the findings.
			return c.LatestPlan(), nil
		}})
	p := e.latest.Load()
	found := doctor.Job{Command: p.spec.Command, Dir: p.spec.Dir, Backend: string(p.Backend), Reason: p.Reason, Refusal: p.refusal, Warnings: p.Warnings}
	if p.mpirun != nil && !p.toolOptional {
		found.Mpirun = p.mpirun.Path
	}
	if p.options.Bandwidth && len(hosts) < 3 {
		found.Warnings = append(slices.Clip(found.Warnings), "--bandwidth needs two hosts to measure, and three to tell which one is slow")
	}
	found.Examine(ctx, c.Fleet, members, p.options.Bandwidth)
	for i := range found.Hosts {
		if i < len(p.Hosts) {
			found.Hosts[i].Ranks = p.Hosts[i].Slots
		}
		if p.spec.Scheduler != nil {
			found.Hosts[i].Login.Via = p.allocation.tool
		}
	}
	found.Leeway = p.leeway()
	needed := slices.DeleteFunc(fleet.Going(members), func(m *fleet.Member) bool { return found.Leeway.Spares[m.Name] })
	if found.Network != nil && len(needed) > 0 && len(needed) < len(fleet.Going(members)) {
		found.Leeway.Linked = c.Fleet.ChooseNetwork(ctx, needed) == nil
	}
	return found
}

func (p *blueprint) leeway() doctor.Leeway {
	l := doctor.Leeway{Spares: map[string]bool{}, Slots: map[string]int{}, Least: cmp.Or(p.spec.ShrinkTo, p.spec.NumProc),
		Elastic: p.spec.Elastic != nil, Restarts: p.spec.MaxRestarts > 0}
	for _, host := range plan.Usable(p.spec.Hosts) {
		l.Spares[host.Name], l.Slots[host.Name] = true, host.Slots
	}
	for _, host := range p.spec.Needed(p.spec.Hosts, p.Hosts) {
		delete(l.Spares, host.Name)
	}
	return l
}

func (p *blueprint) tableStyle(console Console) doctor.Style {
	style := doctor.Style{Width: 80}
	if file, ok := console.Stdout.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			style = doctor.Style{Width: width, Colour: p.output.AllowsEscapes()}
		}
	}
	return style
}
