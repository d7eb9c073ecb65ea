package launcher

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/plan"
)

// schedulers each return the allocation that gorun runs in, or nil. The first
// that has one wins: Slurm's wrappers for other systems set their variables too.
func schedulers() []func(context.Context, *Plan) (*allocation, error) {
	return []func(context.Context, *Plan) (*allocation, error){
		slurmAllocation,
		lsfAllocation,
		pbsAllocation,
		gridEngineAllocation,
	}
}

// allocation is all that is particular to one scheduler's job. Only its title
// and hosts are required.
type allocation struct {
	// title is as "Slurm job 12".
	title string
	hosts []hostfile.Host
	// stretches says that an -np above the slots is spread over the hosts.
	stretches bool
	// gpus counts each host's, where that is known.
	gpus map[string]int

	// agents starts one task on each host, and login a command line on one. With
	// no agents, hosts are reached by SSH. They are used only for hosts that the
	// allocation covers.
	agents, login plan.Tool
	tool          string
	covers        func([]hostfile.Host) bool

	// backend is the scheduler's own. useBackend plans for it, or for whatever
	// suits the program better unless it was forced.
	backend    Backend
	useBackend func(ctx context.Context, forced bool) error
}

func (p *Plan) findAllocation(ctx context.Context) (err error) {
	for _, read := range schedulers() {
		p.allocation, err = read(ctx, p)
		if err != nil && len(p.options.Hosts) > 0 && p.options.Backend != Srun && p.options.Backend != Jsrun {
			p.warn("using the given hosts without the scheduler: %v", err)
			p.allocation, err = nil, nil
		}
		if p.allocation != nil || err != nil || p.idle {
			p.spec.Scheduled = p.allocation != nil
			break
		}
	}
	return err
}

// useScheduler has the scheduler start the agents if it can reach the hosts, and
// the user has not chosen another way.
func (p *Plan) useScheduler(hosts []hostfile.Host) {
	a, o := p.allocation, p.options
	if a == nil || a.agents == nil {
		return
	}
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h hostfile.Host) bool { return h.Slots == 0 })
	if o.Backend == a.backend && a.backend != "" || a.covers(hosts) && len(o.RemoteShell) == 0 && o.SSHClient == "" {
		p.spec.Scheduler = &plan.Scheduler{Agents: a.agents, Login: a.login}
	}
}

// chooseSchedulerBackend reports whether the scheduler's own backend applies.
func (p *Plan) chooseSchedulerBackend(ctx context.Context) (bool, error) {
	a, forced := p.allocation, p.options.Backend
	switch {
	case p.spec.Scheduler != nil && a.backend != "" && (forced == "" || forced == a.backend):
		return true, a.useBackend(ctx, forced != "")
	case forced == Srun:
		return true, fmt.Errorf("--srun needs a Slurm job, with srun on PATH; run gorun under sbatch or salloc")
	case forced == Jsrun:
		return true, fmt.Errorf("--jsrun needs an LSF job, with jsrun on PATH; run gorun under bsub")
	}
	return false, nil
}

// findTool returns the path of a scheduler's program, or "". It looks on the
// launcher's own PATH, whatever the ranks' is, and then in the other directories.
func (p *Plan) findTool(name string, others ...string) string {
	for _, dir := range append(filepath.SplitList(environ.From(p.options.Environ)["PATH"]), others...) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}
