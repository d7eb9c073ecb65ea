package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// This file sizes a job as torchrun does: by its number of hosts, and by what each has.

// takeHosts sizes the job to fill the first MaxHosts hosts. The others are its spares.
// With stretch, a host may be given more slots than it has.
func (p *planner) takeHosts(hosts []hostfile.Host, stretch bool) error {
	o := &p.options
	hosts = plan.Usable(hosts)
	switch {
	case len(hosts) >= o.MinHosts:
	case len(o.Hosts) == 0 && p.allocation == nil:
		return fmt.Errorf("--nnodes asks for %d hosts, and none is named; give -H or --hostfile, or run in a scheduler's job.\n"+
			"  To start a command on each host yourself, link gorun to the name torchrun", o.MinHosts)
	default:
		return fmt.Errorf("--nnodes asks for %d hosts, but the job has only %d with slots", o.MinHosts, len(hosts))
	}
	taken := hosts[:min(len(hosts), o.MaxHosts)]
	if o.NumProc >= len(taken) && o.SlotsPerHost == 0 && !o.SlotPerGPU && !o.SlotPerCPU && o.NumProc != countSlots(taken) {
		for i, even := range hostfile.Spread(taken, o.NumProc) {
			if stretch || even.Slots < taken[i].Slots {
				taken[i].Slots = even.Slots
			}
		}
	}
	if total := countSlots(taken); o.NumProc != 0 && o.NumProc != total {
		return fmt.Errorf("-np %d does not fit --nnodes, whose %d hosts take %d ranks; leave one of them out", o.NumProc, len(taken), total)
	}
	if o.ShrinkTo == 0 && o.MinHosts < len(taken) && (o.MaxRestarts > 0 || o.HealthCheck != "") {
		o.ShrinkTo = countSlots(taken[:max(o.MinHosts, 1)])
	}
	p.spec.Hosts, o.NumProc = hosts, countSlots(taken)
	return nil
}

func countSlots(hosts []hostfile.Host) (total int) {
	for _, host := range hosts {
		total += host.Slots
	}
	return total
}

// checkSize refuses the sizes that an elastic job cannot have.
func (o Options) checkSize() error {
	switch {
	case o.Elastic != nil && o.MaxHosts > 0:
		return errors.New("--nnodes is for jobs that restart; an elastic job is sized by --min-np and --max-np")
	case o.discovers() && o.SlotPerCPU:
		return errors.New("--nproc-per-node: with a discovery script, give a number, or print each host's slots there")
	}
	return nil
}

// countCPUs gives each host that has slots one for each of its CPUs.
func (p *planner) countCPUs(ctx context.Context, hosts []hostfile.Host) error {
	if err := p.askOrLeaveOut(ctx, hosts, plan.Usable(hosts)); err != nil {
		return err
	}
	for i, host := range hosts {
		hosts[i].Slots = min(host.Slots, 1) * p.counted[host.Name].CPUs
	}
	return nil
}

// askOrLeaveOut asks some of the hosts. If the job's size does not depend on them all, one
// that fails loses its slots, and is added to p.uncounted.
func (p *planner) askOrLeaveOut(ctx context.Context, hosts, some []hostfile.Host) error {
	o := p.options
	sized := o.Elastic != nil || o.NumProc > 0 || o.MaxHosts > 0 || o.ShrinkTo > 0
	err := p.ask(ctx, some, sized)
	problems, ofHosts := errors.AsType[fleet.Problems](err)
	if !sized || !ofHosts || ctx.Err() != nil {
		return err
	}
	p.uncounted = append(p.uncounted, problems...)
	failed := hostsWith(p.uncounted)
	for i, host := range hosts {
		if slices.Contains(failed, host.Name) {
			hosts[i].Slots = 0
		}
	}
	return nil
}

func hostsWith(problems fleet.Problems) (names []string) {
	for _, problem := range problems {
		names = append(names, problem.Host)
	}
	return names
}

// canDoWithoutUncounted reports whether the other hosts hold the job. One that is not elastic
// and has no restarts replaces no host, so it must fit on those before the first uncounted one.
func (p *planner) canDoWithoutUncounted(hosts []hostfile.Host) bool {
	o, failed := p.options, hostsWith(p.uncounted)
	if o.Elastic != nil {
		return countSlots(hosts) >= max(o.NumProc, o.Elastic.MinProc, 1)
	}
	leastHosts, leastRanks := o.MinHosts, max(o.NumProc, o.ShrinkTo, 1)
	if o.MaxRestarts == 0 {
		if o.NumProc == 0 && o.MaxHosts == 0 {
			return false
		}
		first := slices.IndexFunc(hosts, func(h hostfile.Host) bool { return slices.Contains(failed, h.Name) })
		hosts, leastHosts = hosts[:max(first, 0)], o.MaxHosts
	}
	return len(plan.Usable(hosts)) >= leastHosts && countSlots(hosts) >= leastRanks
}

// askHosts adds the hosts to p.counted, unless they are there. Their agents stay for the job.
func (p *planner) askHosts(ctx context.Context, hosts ...hostfile.Host) error {
	return p.ask(ctx, hosts, false)
}

// ask is askHosts. With keepGoing, one host's failure does not end the wait for the others.
func (p *planner) ask(ctx context.Context, hosts []hostfile.Host, keepGoing bool) (err error) {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h hostfile.Host) bool { return p.counted[h.Name].CPUs > 0 })
	if len(hosts) == 0 {
		return nil
	}
	if p.fleet == nil {
		p.counted = map[string]site.Answer{}
		p.fleet, err = fleet.New(p.spec.Transport)
	}
	if err != nil {
		return err
	}
	var mu sync.Mutex
	count := &fleet.Stage{Run: func(ctx context.Context, m *fleet.Member) error {
		answer, err := fleet.Ask[site.Answer](ctx, m, site.Question{Topic: site.Count, Request: new(m.Request())})
		mu.Lock()
		defer mu.Unlock()
		p.counted[m.Name] = answer
		return err
	}}
	if _, err := p.fleet.Ready(ctx, fleet.Want{Plan: new(p.spec), Hosts: hosts, Stages: []*fleet.Stage{count}, KeepGoing: keepGoing}); err != nil {
		return launchError{err}
	}
	return nil
}
