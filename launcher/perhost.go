package launcher

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gorun/gorun/launcher/internal/capability/nested"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/mpidetect"
)

// This file plans --per-host and the placeholders.

// expands returns the flag that has placeholders replaced, or "".
func (o Options) expands() string {
	switch {
	case o.PerHost:
		return "--per-host"
	case len(o.Services) > 0:
		return "--service"
	case o.Expand:
		return "--expand"
	}
	return ""
}

// checkPlaceholders refuses those that would get no value, and the flags that cannot go with them.
func (o Options) checkPlaceholders() error {
	var problems []error
	if len(o.WorkerArgs) > 0 && !o.PerHost {
		problems = append(problems, errors.New("--worker-args needs --per-host"))
	}
	if o.expands() == "" {
		return errors.Join(problems...)
	}
	if o.Elastic != nil {
		problems = append(problems, fmt.Errorf("%s is for jobs that restart, as an elastic job's ranks and hosts change while it runs; use --max-restarts", o.expands()))
	}
	for _, conflict := range []struct {
		given bool
		flag  string
	}{{o.Backend == MPI, "--mpi"}, {o.Bind != "", "--bind"}, {o.TFConfig, "--tf-config"}, {slices.ContainsFunc(o.SrunArgs, namesPlugin), "--srun-args=--mpi"}} {
		if o.PerHost && conflict.given {
			problems = append(problems, fmt.Errorf("--per-host cannot go with %s, which acts on each rank: the program starts those itself", conflict.flag))
		}
	}
	names := placeholder.Names(slices.Concat(o.Command, o.WorkerArgs, o.Env)...)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if o.PerHost && (name == placeholder.Rank || name == placeholder.LocalRank) {
			problems = append(problems, fmt.Errorf("{%s} has no value under --per-host, which starts no ranks; {node_rank} numbers the hosts", name))
		}
		problems = append(problems, o.checkServicePlaceholder(name))
	}
	return errors.Join(problems...)
}

// warnOfPlaceholders names the misspelt ones, which pass unchanged like any other braces.
func (p *planner) warnOfPlaceholders() {
	o := p.options
	if o.expands() == "" {
		return
	}
	words := slices.Concat(o.Command, o.WorkerArgs, o.Env)
	for _, s := range o.Services {
		words = slices.Concat(words, s.Command, s.Env, []string{s.Setup, s.Ready})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(placeholder.Names(words...)))) {
		if meant := placeholder.Meant(name); meant != "" {
			p.warn("{%s} is no placeholder, and is passed on as it is; did you mean {%s}?", name, meant)
		}
	}
}

// refuseLoneLauncher stops a --per-host job whose launcher will not join the hosts, and warns of one that may not.
func (p *planner) refuseLoneLauncher() error {
	if p.spec.PerHost == nil {
		return nil
	}
	why, certain := nested.Alone(p.spec.Command, p.spec.Dir, p.system.Environ)
	if certain {
		return errors.New(why)
	}
	if why != "" {
		p.warn("%s", why)
	}
	return nil
}

// planPerHost turns a job whose ranks have been placed into one with a process on each of their hosts.
func (p *planner) planPerHost() {
	if !p.options.PerHost {
		return
	}
	p.spec.PerHost = &site.PerHost{Shares: slices.Clone(p.Hosts), WorkerArgs: p.options.WorkerArgs}
	var shares []int
	for i, host := range p.Hosts {
		shares = append(shares, host.Slots)
		p.Hosts[i].Slots = 1
	}
	slices.Sort(shares)
	p.spec.Hosts, p.spec.NumProc = slices.Clone(p.spec.Hosts), 0
	for i, host := range p.spec.Hosts {
		switch {
		case host.Slots == 0:
		case p.spec.NumProc < len(shares):
			p.spec.Hosts[i].Slots = 1
			p.spec.NumProc++
		case host.Slots >= slices.Max(shares):
			p.spec.Hosts[i].Slots = 1
		default:
			p.spec.Hosts[i].Slots = 0 // A spare must be able to take any host's place.
		}
	}
	// Whichever hosts are left, they must have the slots that --shrink-to asks for.
	hosts := 0
	for slots := 0; slots < p.spec.ShrinkTo; hosts++ {
		slots += shares[hosts]
	}
	p.spec.ShrinkTo = hosts
}

// usePerHost has the agents start the program, as it is no rank that a tool could place.
func (p *backendPlanner) usePerHost(forced Backend) error {
	if h := p.program.Horovod; p.program.Evidence == mpidetect.Certain || h != nil && h.Evidence == mpidetect.Certain {
		return errors.New("--per-host cannot run an MPI or Horovod program: it would be given no rank, and each host would run a separate job.\n" +
			"  For one rank on each host, give --slots-per-host 1 instead")
	}
	switch {
	case p.schedulerFits(forced):
		p.use(p.allocation.backend, "this is %s, and --per-host starts one process on each node", p.allocation.title)
	case forced == "" || forced == Builtin:
		p.use(Builtin, "--per-host starts one process on each host")
	default:
		return fmt.Errorf("--%s needs its scheduler's job, with %[1]s on PATH", forced)
	}
	return nil
}
