package launcher

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/lsf"
	"github.com/gorun/gorun/mpidetect"
)

func lsfAllocation(ctx context.Context, p *planner) (*allocation, error) {
	read, err := lsf.Read(ctx, p.options.Environ, p.queryCSM)
	if read == nil {
		return nil, err
	}
	p.Warnings = append(p.Warnings, read.Warnings...)
	a := &allocation{title: "LSF job " + read.JobID, hosts: read.Hosts(), stretches: true, gpus: map[string]int{}, tool: "blaunch",
		covers: func(hosts []hostfile.Host) bool { return !slices.Contains(read.Find(hosts), -1) }}
	for _, node := range read.Nodes {
		if node.GPUs >= 0 {
			a.gpus[node.Name] = node.GPUs
		}
	}
	p.keepToHost("LSB_BIND_*", "RM_CPUTASK*", "RM_MEM_AFFINITY")
	if cpus := read.SlotCPUs(); cpus != nil {
		p.spec.LSF.SlotCPUs = cpus
		for _, node := range read.Nodes {
			p.spec.LSF.Hosts = append(p.spec.LSF.Hosts, node.Name)
		}
	}
	if jsrun := p.findTool("jsrun"); jsrun != "" {
		a.tool, a.agents = "jsrun", jsrunTool{jsrun, read, lsf.Step{}}
		a.backend, a.useBackend = Jsrun, func(ctx context.Context, p *backendPlanner, forced bool) error {
			return p.useJsrun(ctx, forced, jsrun, read)
		}
	} else if blaunch := p.findTool("blaunch"); blaunch != "" {
		p.offerBlaunch(a, blaunchTool{blaunch, read})
	}
	return a, nil
}

// offerBlaunch has blaunch start the agents of a job that uses other hosts than this.
func (p *planner) offerBlaunch(a *allocation, blaunch blaunchTool) {
	inJob := a.covers
	a.agents, a.login = blaunch, blaunch
	a.covers = func(hosts []hostfile.Host) bool { return inJob(hosts) && !p.onlyHere(hosts...) }
	recipe := &p.spec.LSF
	recipe.Blaunch = true
	recipe.FirstHost, _ = os.Hostname() // without it, no host is taken for the first
	for _, entry := range p.options.Environ {
		if name, _, _ := strings.Cut(entry, "="); strings.Contains(name, "_VISIBLE_DEVICES") {
			recipe.GPUs = append(recipe.GPUs, entry)
		}
	}
}

func (p *blueprint) queryCSM(ctx context.Context, program string, args ...string) (string, error) {
	path := p.findTool(program, lsf.CSMDir)
	if path == "" {
		return "", errors.New("it is neither on PATH nor in " + lsf.CSMDir)
	}
	ctx, cancel := context.WithTimeout(ctx, p.spec.StartTimeout)
	defer cancel()
	query := exec.CommandContext(ctx, path, args...)
	query.Env, query.WaitDelay = p.options.Environ, time.Second
	out, err := query.Output()
	return string(out), cmp.Or(ctx.Err(), err)
}

// jsrunTool builds the command line of a jsrun.
type jsrunTool struct {
	Path       string
	Allocation *lsf.Allocation
	// Step is the part that is the same for every step.
	Step lsf.Step
}

func (t jsrunTool) Command(wanted plan.Step) (plan.Command, error) {
	step := t.Step
	step.Hosts, step.Task, step.Dir = wanted.Hosts, wanted.Task, wanted.Dir
	c, err := t.Allocation.Jsrun(step)
	return plan.Command{Args: append([]string{t.Path}, c.Args...), Files: c.Files}, err
}

// blaunchTool builds the command line of a blaunch. Given no task, it builds the start of a login to one
// host.
type blaunchTool struct {
	Path       string
	Allocation *lsf.Allocation
}

func (t blaunchTool) Command(step plan.Step) (plan.Command, error) {
	if step.Task == nil {
		return plan.Command{Args: []string{t.Path, step.Hosts[0].Name}}, nil
	}
	c, err := t.Allocation.Blaunch(lsf.Step{Hosts: step.Hosts, Task: step.Task, Dir: step.Dir})
	return plan.Command{Args: append([]string{t.Path}, c.Args...), Files: c.Files}, err
}

func (p *backendPlanner) useJsrun(ctx context.Context, forced bool, jsrun string, read *lsf.Allocation) error {
	o, reason := p.options, "this is "+p.allocation.title+", with jsrun on PATH"
	if library := p.program.Library; library != nil && library.Family != mpidetect.Spectrum && !p.glooOnly() {
		if !forced && p.program.Evidence >= mpidetect.Guessed {
			return p.useOwnLauncher(ctx, reason+", but jsrun serves only Spectrum MPI")
		}
		if err := p.mismatch("jsrun", "Leave --jsrun out, and gorun finds a launcher that fits"); err != nil {
			return err
		}
	}
	step := lsf.Step{MPIArgs: o.MPIArgs, Layout: o.BindingArgs, Unbound: o.Bind != ""}
	if step.Unbound && len(step.Layout) > 0 {
		// An agent has only the cores of its host's first task to divide.
		p.warn("ignoring --bind: jsrun binds the ranks as --binding-args says")
		p.spec.Bind = ""
	}
	if o.TCP {
		step.MPIArgs = append(slices.Clip(o.MPIArgs), "-tcp")
	}
	p.use(Jsrun, "%s", reason)
	p.spec.StandIns = &plan.StandIns{Tool: jsrunTool{jsrun, read, step}, RankVariable: "JSM_NAMESPACE_RANK", StartsAgents: true}
	return nil
}
