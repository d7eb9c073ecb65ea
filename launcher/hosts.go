package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/service"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
)

// discovers reports whether a script names the job's hosts.
func (o Options) discovers() bool { return o.Elastic != nil && o.Elastic.DiscoveryCommand != "" }

// findHosts settles the hosts that the job may use, and their slots.
func (p *planner) findHosts(ctx context.Context) error {
	o := p.options
	if p.allocation != nil {
		// The scheduler gives each host its own GPUs.
		p.spec.Allocation, p.spec.Withheld = p.allocation.title, nil
	}
	if o.discovers() {
		p.useScheduler(nil)
		if o.SlotPerGPU && o.GPUs == nil {
			return errors.New("--slots-per-host gpu: with a discovery script, print each host's slots there, or give --gpus")
		}
		return nil
	}
	hosts, stretch := o.Hosts, false
	switch {
	case len(hosts) > 0:
	case p.allocation != nil:
		hosts, stretch = p.allocation.hosts, p.allocation.stretches
	default:
		hosts, stretch = []hostfile.Host{{Name: "localhost", Slots: 1}}, true
	}
	for _, name := range o.Exclude {
		if !slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return strings.EqualFold(h.Name, name) }) {
			p.warn("--exclude %s: that is not one of the hosts", name)
		}
	}
	hosts = o.selection().Apply(hosts)
	if len(hosts) == 0 {
		return errors.New("--exclude leaves no host")
	}
	p.useScheduler(hosts)
	if err := p.followMachinefile(ctx, hosts); err != nil {
		return err
	}
	hosts, err := p.setHostsApart(hosts)
	if err != nil {
		return err
	}

	for i := range hosts {
		if hosts[i].Slots > 0 {
			hosts[i].Slots = cmp.Or(o.SlotsPerHost, hosts[i].Slots)
		}
	}
	switch {
	case o.SlotPerGPU:
		err = p.countGPUs(ctx, hosts)
	case o.SlotPerCPU:
		err = p.countCPUs(ctx, hosts)
	case stretch && o.SlotsPerHost == 0 && o.MaxHosts == 0 && o.NumProc > countSlots(hosts):
		hosts = hostfile.Spread(hosts, o.NumProc)
	}
	p.spec.Hosts = hosts
	if len(p.uncounted) > 0 {
		if err != nil || !p.canDoWithoutUncounted(hosts) {
			return launchError{p.uncounted}
		}
		p.warn("going on without %s, whose slots could not be counted:\n%v", hostfile.Fold(hostsWith(p.uncounted)), p.uncounted)
	}
	if err == nil && o.MaxHosts > 0 {
		return p.takeHosts(hosts, stretch)
	}
	return err
}

func (o Options) selection() plan.Selection {
	return plan.Selection{Exclude: o.Exclude, GPUs: o.GPUs}
}

// countGPUs gives each host a slot for each GPU, and asks the hosts whose count is not known.
func (p *planner) countGPUs(ctx context.Context, hosts []hostfile.Host) error {
	var known map[string]int
	if p.allocation != nil {
		known = p.allocation.gpus
	}
	counts := map[string]int{}
	var unknown []hostfile.Host
	for _, host := range hosts {
		if count, ok := known[host.Name]; host.Slots == 0 || host.GPUs != nil {
			counts[host.Name] = min(host.Slots, 1) * len(host.GPUs)
		} else if ok {
			counts[host.Name] = count
		} else {
			unknown = append(unknown, host)
		}
	}
	if err := p.askOrLeaveOut(ctx, hosts, unknown); err != nil {
		return err
	}
	for _, host := range unknown {
		counts[host.Name] = p.counted[host.Name].GPUs
	}
	if p.options.SlotPerCPU && !slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return counts[h.Name] > 0 }) {
		return p.countCPUs(ctx, hosts)
	}
	var without []string
	total := 0
	for i, host := range hosts {
		hosts[i].Slots = counts[host.Name]
		if hosts[i].Slots == 0 && host.Slots > 0 {
			without = append(without, host.Name)
		}
		total += hosts[i].Slots
	}
	if total == 0 {
		return launchError{fmt.Errorf("--slots-per-host gpu: found no GPU on %s; see what nvidia-smi -L says there", hostfile.Fold(without))}
	} else if without != nil {
		p.warn("found no GPU on %s, so no rank runs there", hostfile.Fold(without))
	}
	return nil
}

// placeRanks decides how many ranks run, and where.
func (p *planner) placeRanks() error {
	o, np := p.options, p.options.NumProc
	if e := o.Elastic; e != nil {
		if err := p.planElastic(*e); err != nil || e.DiscoveryCommand != "" {
			return err
		}
		np = p.spec.Elastic.Rules.StartProc
	}
	if o.Elastic == nil && np > countSlots(p.spec.Hosts) && np <= hostfile.MaxRanks && p.mayOversubscribe() {
		p.spec.Hosts = hostfile.Oversubscribe(p.spec.Hosts, np)
		// Open MPI would do this itself, but gorun tells it of a slot for every rank.
		p.spec.Defaults = append(p.spec.Defaults, "OMPI_MCA_mpi_yield_when_idle=1")
	}
	slots, err := hostfile.Assign(p.spec.Hosts, np)
	apart, gpus := service.Reserved(p.services)
	if err != nil && apart+gpus > 0 {
		return fmt.Errorf("%w\n  That is without what --service-on has given to the services", err)
	} else if err != nil {
		return err
	}
	p.spec.NumProc, p.Hosts = len(slots), plan.Used(p.spec.Hosts, slots)
	if p.allocation != nil && o.Elastic == nil && len(o.Hosts) == 0 && o.GPUs == nil && o.BindingArgs == nil {
		p.noteIdleGPUs(gpus)
	}
	return nil
}

// noteIdleGPUs counts the GPUs that neither a rank nor a service gets.
func (p *planner) noteIdleGPUs(serving int) {
	ranks := map[string]int{}
	for _, host := range p.Hosts {
		ranks[host.Name] = host.Slots
	}
	idle, total := 0, 0
	for _, host := range p.spec.Hosts {
		gpus := p.allocation.gpus[host.Name]
		idle, total = idle+max(gpus-ranks[host.Name], 0), total+gpus
	}
	idle -= serving
	if idle > 0 {
		p.note("%d of the job's %d GPUs stay idle unless ranks use several each; --slots-per-host gpu starts one rank per GPU", idle, total)
	}
}

func (p *planner) planElastic(e ElasticOptions) error {
	o := p.options
	start := cmp.Or(o.NumProc, e.MinProc, 1)
	rules := gloo.Rules{
		StartProc: start, MinProc: cmp.Or(e.MinProc, start), MaxProc: e.MaxProc, Timeout: cmp.Or(e.Timeout, DefaultElasticTimeout),
		ResetLimit: e.ResetLimit, CooldownMin: e.CooldownMin, CooldownMax: e.CooldownMax, Seed: rand.Uint64(),
	}
	rules.StartProc = max(start, rules.MinProc)
	if e.MaxProc > 0 && rules.StartProc > e.MaxProc {
		return fmt.Errorf("--max-np %d is below the %d ranks that -np or --min-np asks for", e.MaxProc, rules.StartProc)
	}
	p.spec.Elastic = &plan.Elastic{Rules: rules, Discovery: e.DiscoveryCommand, DefaultSlots: cmp.Or(o.SlotsPerHost, 1), Selection: o.selection()}
	if o.SlotPerGPU {
		p.spec.Elastic.DefaultSlots = len(o.GPUs)
	}
	return nil
}
