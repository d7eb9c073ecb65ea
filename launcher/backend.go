package launcher

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect"
)

// A backendPlanner plans what depends on the ranks' software. It works on a copy of a planner,
// so that the original's blueprint stays as it was.
type backendPlanner struct {
	planner
	// program is what the planner has found out about the ranks' command.
	program mpidetect.Program
}

func (p *planner) backendPlanner(system software) *backendPlanner {
	b := &backendPlanner{planner: *p}
	b.system = system
	r := &b.spec.Recipe
	for _, list := range []*[]string{&b.Notes, &b.Warnings, &r.Set, &r.Unset, &r.Defaults, &r.Forced} {
		*list = slices.Clip(*list)
	}
	return b
}

func (p *backendPlanner) plan(ctx context.Context) error {
	if err := p.chooseBackend(ctx); err != nil {
		return err
	}
	p.spec.Backend, p.spec.Reason = string(p.Backend), p.Reason
	p.planFrameworks()
	p.planFallback()
	p.adaptVariables()
	p.reportUnhonoured()
	// A command that cannot be built is bad input, and is better found now.
	_, err := p.command()
	return err
}

// planFallback makes the second plan of a job that can do without its stand-ins.
func (p *backendPlanner) planFallback() {
	if !p.toolOptional {
		return
	}
	second := p.backendPlanner(p.system)
	second.program, second.mpirun, second.spec.StandIns = p.program, nil, nil
	if p.Backend == MPI {
		second.Backend = Builtin
	}
	second.spec.Backend = string(second.Backend)
	second.spec.Reason = fmt.Sprintf("%s failed to start the ranks, and the program seems to need no MPI", p.Backend)
	second.adaptVariables()
	p.spec.Fallback = &second.spec
}

// chooseBackend takes the first rule that applies. Whatever it chooses, N ranks
// must not run as N jobs of one, which is what an MPI library does, with status
// 0, under a launcher that is not its own.
func (p *backendPlanner) chooseBackend(ctx context.Context) error {
	p.program = p.system.Inspect(p.spec.Command)
	switch forced := p.options.Backend; {
	case p.spec.Elastic != nil:
		return p.useElastic()
	case p.spec.PerHost != nil:
		return p.usePerHost(forced)
	case forced == Builtin:
		return p.useBuiltin("--gloo, or the config file, asks for it", "Leave --gloo out, and gorun looks for that MPI's own mpirun")
	case forced == MPI:
		return p.forceMpirun(ctx)
	case forced == "" && p.glooOnly():
		p.use(Builtin, "the Horovod in %s was built without MPI", p.program.Horovod.Dir)
		return nil
	}
	if chosen, err := p.chooseSchedulerBackend(ctx); chosen {
		p.passParameters()
		return err
	}
	return p.preferMpirun(ctx)
}

func (p *backendPlanner) use(backend Backend, reason string, args ...any) {
	p.Backend, p.Reason = backend, fmt.Sprintf(reason, args...)
}

// glooOnly reports whether the program's Horovod has no MPI, and nothing else needs one.
func (p *backendPlanner) glooOnly() bool {
	h := p.program.Horovod
	return h != nil && h.Gloo && !h.MPI && p.program.Evidence < mpidetect.Guessed
}

// builtinFits reports whether the agents can join the ranks into one job without an mpirun.
func (p *backendPlanner) builtinFits() bool {
	library, h := p.program.Library, p.program.Horovod
	return library == nil || library.PMI1 || p.program.User == "Horovod" && h != nil && h.Gloo
}

// usage says which part of the program uses which MPI library, for a message.
func (p *backendPlanner) usage() string {
	if p.program.Evidence < mpidetect.Certain {
		return "the program may load " + p.program.User + ", which uses " + p.program.Library.String()
	}
	return p.program.User + " uses " + p.program.Library.String()
}

// mismatch refuses a launcher that does not fit the program's MPI library, or
// only warns if the program may not use that library.
func (p *backendPlanner) mismatch(launcher, remedy string) error {
	switch {
	case p.spec.NumProc == 1:
	case p.program.Evidence == mpidetect.Certain:
		return launchError{fmt.Errorf("%s, but the launcher is %s.\n  The %d ranks would run as %[3]d separate jobs.\n  %s", p.usage(), launcher, p.spec.NumProc, remedy+".")}
	default:
		p.warn("%s; if it does, its ranks cannot form one job under %s", p.usage(), launcher)
	}
	return nil
}

func (p *backendPlanner) useBuiltin(reason, remedy string) error {
	p.use(Builtin, "%s", reason)
	if p.builtinFits() {
		return nil
	}
	return p.mismatch("gorun's built-in one", remedy)
}

func (p *backendPlanner) useElastic() error {
	if forced := p.options.Backend; forced != "" && forced != Builtin && (forced != Srun || p.spec.Scheduler == nil) {
		return fmt.Errorf("an elastic job needs the built-in launcher, as %s cannot add or replace ranks; leave the backend's flag out", forced)
	}
	p.use(Builtin, "the job is elastic")
	if h := p.program.Horovod; h != nil && !h.Gloo && h.Evidence == mpidetect.Certain {
		return launchError{fmt.Errorf("elastic training needs Gloo, and the Horovod in %s was built without it; rebuild it with HOROVOD_WITH_GLOO=1", h.Dir)}
	} else if h != nil && !h.Gloo && h.Evidence == mpidetect.Guessed {
		p.warn("the Horovod in %s was built without Gloo; if the program loads it, its ranks will run as separate jobs", h.Dir)
	} else if h == nil && p.program.Evidence == mpidetect.Certain {
		return launchError{fmt.Errorf("%s, and MPI cannot add or replace ranks, so those of an elastic job would run as separate jobs.\n  "+
			"Leave --min-np and --host-discovery-script out; --max-restarts starts a job again", p.usage())}
	}
	return nil
}

const installMpirun = "Put that MPI's mpirun on PATH, or name it with --mpirun"

func (p *backendPlanner) forceMpirun(ctx context.Context) error {
	const reason = "--mpi, or the config file, asks for it"
	found, err := p.system.Detect(ctx, p.options.Mpirun)
	if fitting := p.fittingMpirun(ctx, found); fitting != nil {
		p.useMpirun(fitting, reason)
		return nil
	}
	if err != nil {
		return launchError{fmt.Errorf("--mpi: %w", err)}
	}
	p.useMpirun(found, reason)
	// For a library that gorun does not know, the user's word is the best evidence.
	if library := p.program.Library; library.Family == "" {
		p.warn("%s, which gorun does not know; see that %s is its launcher", p.usage(), found)
		return nil
	}
	return p.mismatch(found.String(), installMpirun)
}

func (p *backendPlanner) preferMpirun(ctx context.Context) error {
	if p.program.Framework != "" && p.program.Evidence == mpidetect.None && !p.gaveMPIFlag {
		p.skipMpirun(ctx)
		return nil
	}
	optional := p.options.Mpirun == "" && p.program.Evidence < mpidetect.Guessed && p.builtinFits() &&
		len(p.options.MPIArgs)+len(p.options.BindingArgs) == 0
	if optional && len(p.Hosts) > 1 && len(p.localHosts(p.Hosts)) > 1 {
		p.use(Builtin, "this machine is listed as several hosts, which mpirun would take for one")
		return nil
	}
	found, err := p.system.Detect(ctx, p.options.Mpirun)
	if fitting := p.fittingMpirun(ctx, found); fitting != nil {
		if p.program.Library == nil {
			p.useMpirun(fitting, "found "+fitting.String()+", and the program shows no other MPI")
		} else {
			p.useMpirun(fitting, p.usage()+", which "+fitting.String()+" fits")
		}
		p.toolOptional = optional
		return nil
	}
	if err != nil {
		p.note("using the built-in launcher: %v", err)
		return p.useBuiltin(err.Error(), installMpirun)
	}
	p.use(Builtin, "%s, which %s does not fit", p.usage(), found)
	if p.builtinFits() {
		p.note("using the built-in launcher: %s", p.Reason)
		return nil
	}
	return p.mismatch(found.String(), installMpirun)
}

// skipMpirun uses the built-in launcher for a program that has no use for MPI. Its ranks still get the
// variables that the installed mpirun would have given them.
func (p *backendPlanner) skipMpirun(ctx context.Context) {
	p.use(Builtin, "the script imports %s, and its Python has no MPI binding", p.program.Framework)
	found, _ := p.system.Detect(ctx, "")
	if found == nil {
		return
	}
	m := &p.spec.MPI
	m.AsOpenMPI = found.Family == mpidetect.OpenMPI || found.Family == mpidetect.Spectrum
	configured := p.system.Configured(found.Family, nil, found.Path)
	for _, entry := range configured {
		if name, _, _ := strings.Cut(entry, "="); !mpidetect.IsSetting(name) {
			p.spec.Defaults = append(p.spec.Defaults, entry)
		}
	}
	if names := found.RankSettings(append(configured, p.system.Environ...)); len(names) > 0 {
		p.warn("ignoring mpirun's setting %s: %s. Give --mpi to use mpirun anyway", strings.Join(names, " and "), p.Reason)
	}
}

// useOwnLauncher serves an MPI program that the scheduler's launcher does not.
func (p *backendPlanner) useOwnLauncher(ctx context.Context, why string) error {
	found, _ := p.system.Detect(ctx, p.options.Mpirun) // the library's own may be elsewhere
	if fitting := p.fittingMpirun(ctx, found); fitting != nil {
		p.useMpirun(fitting, why+", and "+p.usage())
		return nil
	}
	return p.useBuiltin(why+", and "+p.usage()+", whose mpirun was not found", installMpirun)
}

// fittingMpirun returns an mpirun that fits the program's library, or nil. It prefers found, which may
// be nil.
func (p *backendPlanner) fittingMpirun(ctx context.Context, found *mpidetect.Mpirun) *mpidetect.Mpirun {
	library := p.program.Library
	switch {
	case library == nil || found != nil && found.Fits(library):
		return found
	case p.options.Mpirun != "":
		return nil
	}
	own := p.system.Match(ctx, library, found)
	if own != nil && found != nil {
		p.note("using %s in place of %s, as %s", own, found, p.usage())
	}
	return own
}

// reportUnhonoured warns of the options that the chosen backend or login does not use.
func (p *backendPlanner) reportUnhonoured() {
	o := p.options
	ignored := func(why string, given map[string]bool) {
		var names []string
		for _, name := range []string{"--mpirun", "--mpi-args", "--binding-args", "--srun-args", "-p", "-i", "--ssh-client", "--rsh"} {
			if given[name] {
				names = append(names, name)
			}
		}
		if names != nil {
			p.warn("ignoring %s: %s", strings.Join(names, " and "), why)
		}
	}
	takesOptions := p.Backend == MPI || p.Backend == Jsrun
	usesSrun := p.spec.Scheduler != nil && p.allocation.backend == Srun
	ignored(fmt.Sprintf("the backend is %s", p.Backend), map[string]bool{
		"--mpirun":       o.Mpirun != "" && p.Backend != MPI,
		"--mpi-args":     len(o.MPIArgs) > 0 && !takesOptions,
		"--binding-args": len(o.BindingArgs) > 0 && !takesOptions,
		"--srun-args":    len(o.SrunArgs) > 0 && !usesSrun,
	})
	ssh := map[string]bool{"-p": o.SSHPort != 0, "-i": o.IdentityFile != "", "--ssh-client": o.SSHClient != "" && o.SSHClient != "auto"}
	if p.spec.Scheduler != nil {
		ssh["--rsh"] = len(o.RemoteShell) > 0
		ignored(p.allocation.tool+" reaches the hosts", ssh)
	} else if len(o.RemoteShell) > 0 {
		ignored("the remote shell is "+o.RemoteShell[0]+"; put its options in --rsh", ssh)
	}
	if s := p.spec.StandIns; p.preload != nil && s != nil && s.StartsAgents {
		p.warn("ignoring --preload: the ranks are tasks of %s, and no process outlasts their job step", p.Backend)
	}
	if o.TFConfig && p.spec.Elastic != nil {
		p.warn("ignoring --tf-config: TF_CONFIG cannot describe a job whose ranks change")
		p.spec.TFConfig = false
	}
}
