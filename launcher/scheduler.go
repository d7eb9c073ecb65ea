package launcher

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// allocation is all that is particular to one scheduler's job. Only its title
// and hosts are required.
type allocation struct {
	// title names the job, as in "Slurm job 12".
	title string
	hosts []hostfile.Host
	// stretches says that an -np above the slots is spread over the hosts.
	stretches bool
	// gpus counts each host's GPUs, where that is known.
	gpus map[string]int

	// agents starts one task on each host, and login a command line on one. They
	// are used only for hosts that the allocation covers.
	agents, login plan.Tool
	covers        func([]hostfile.Host) bool
	// starter serves instead where tasks are started one host at a time.
	starter *transport.Starter
	// tool names the program behind agents or starter. If neither is set, it is the
	// one that was looked for, and hosts are reached by SSH.
	tool string

	// backend is the scheduler's own. useBackend plans for it, or for whatever
	// suits the program better unless it was forced.
	backend    Backend
	useBackend func(ctx context.Context, p *backendPlanner, forced bool) error
}

// findAllocation asks each scheduler for the allocation that gorun runs in. The first that has
// one wins, as Slurm's wrappers for other systems set their variables too.
func (p *planner) findAllocation(ctx context.Context) (err error) {
	for _, read := range []func(context.Context, *planner) (*allocation, error){slurmAllocation, lsfAllocation, pbsAllocation, gridEngineAllocation} {
		p.allocation, err = read(ctx, p)
		if err != nil && len(p.options.Hosts) > 0 && p.options.Backend != Srun && p.options.Backend != Jsrun {
			p.warn("using the given hosts without the scheduler: %v", err)
			p.allocation, err = nil, nil
		}
		if p.allocation != nil || err != nil || p.idle {
			break
		}
	}
	return err
}

// useScheduler has the scheduler start the agents if it can reach the hosts, and
// the user has not chosen another way.
func (p *planner) useScheduler(hosts []hostfile.Host) {
	a, o := p.allocation, p.options
	if a == nil {
		return
	}
	hosts = plan.Usable(hosts)
	forced, chosen := o.Backend == a.backend && a.backend != "", len(o.RemoteShell) > 0 || o.SSHClient != ""
	switch {
	case a.agents != nil && (forced || !chosen && a.covers(hosts)):
		p.spec.Scheduler = &plan.Scheduler{Agents: a.agents, Login: a.login}
		p.spec.LSF.Jsrun = a.backend == Jsrun
	case chosen || a.agents != nil || a.tool == "" || p.onlyHere(hosts...):
	case a.starter != nil:
		p.spec.Transport.Starter = a.starter
	default:
		p.note("using SSH, as %s has no %s on PATH; ranks on other hosts may run outside its limits, GPUs and accounting", a.title, a.tool)
	}
}

// onlyHere reports whether hosts is this machine alone.
func (p *blueprint) onlyHere(hosts ...hostfile.Host) bool {
	return len(hosts) == 1 && len(p.localHosts(hosts)) == 1
}

// keepToHost stops forwarding variables that the scheduler sets for each host. The
// patterns are those of filepath.Match.
func (p *planner) keepToHost(patterns ...string) {
	p.spec.Forward = slices.DeleteFunc(p.spec.Forward, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			match, _ := filepath.Match(pattern, name) // the patterns are ours
			return match
		})
	})
}

// noteRanksPerGPU serves a scheduler that does not say how many GPUs a job has, and
// whose slots are seldom meant for them. It counts this host's GPUs instead.
func (p *planner) noteRanksPerGPU() {
	a, o := p.allocation, p.options
	laidOut := o.NumProc > 0 || len(o.Hosts) > 0 || o.SlotsPerHost > 0 || o.SlotPerGPU || o.SlotPerCPU || o.GPUs != nil || o.Elastic != nil
	if a == nil || len(a.gpus) > 0 || a.backend != "" || laidOut {
		return
	}
	if first, gpus := p.Hosts[0], len(hostinfo.GPUs(o.Environ)); gpus > 0 && gpus != first.Slots {
		p.note("ranks follow the slots of %s (%d on %s), not its GPUs (%d here); --slots-per-host gpu starts one rank per GPU",
			a.title, first.Slots, first.Name, gpus)
	}
}

// jobTitle names a job whose id may be unknown.
func jobTitle(scheduler, id string) string {
	if id == "" {
		return "the " + scheduler + " job"
	}
	return scheduler + " job " + id
}

// schedulerFits reports whether the scheduler has a backend, and no other was forced.
func (p *blueprint) schedulerFits(forced Backend) bool {
	return p.spec.Scheduler != nil && p.allocation.backend != "" && (forced == "" || forced == p.allocation.backend)
}

// chooseSchedulerBackend reports whether the scheduler's own backend applies.
func (p *backendPlanner) chooseSchedulerBackend(ctx context.Context) (bool, error) {
	forced := p.options.Backend
	switch {
	case p.schedulerFits(forced):
		return true, p.allocation.useBackend(ctx, p, forced != "")
	case forced == Srun:
		return true, fmt.Errorf("--srun needs a Slurm job, with srun on PATH; run gorun under sbatch or salloc")
	case forced == Jsrun:
		return true, fmt.Errorf("--jsrun needs an LSF job, with jsrun on PATH; run gorun under bsub")
	}
	return false, nil
}
