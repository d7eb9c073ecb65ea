package launcher

// This file carries out what a user has told mpirun, where gorun does that work
// in mpirun's place. It holds on every backend.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect"
)

// takeMPIArgs turns options in --mpi-args into gorun's own.
func (p *planner) takeMPIArgs() error {
	o := &p.options
	p.gaveMPIFlag = o.Mpirun != "" || len(o.MPIArgs)+len(o.BindingArgs) > 0
	r, err := mpidetect.ReadRequest(o.MPIArgs)
	if err != nil {
		return fmt.Errorf("--mpi-args: %w", err)
	}
	o.MPIArgs, o.Unset = r.Rest, slices.Concat(o.Unset, r.Unset)
	p.takeVariables(r.Env)
	if len(o.Command) > 0 {
		o.Command = slices.Concat(r.Wrapper, o.Command)
	}
	if len(r.RemoteShell) > 0 {
		o.RemoteShell = r.RemoteShell
	}
	o.Timestamps = o.Timestamps || r.Timestamps
	takeOption(p, "-np", &o.NumProc, r.NumProc)
	takeOption(p, "--slots-per-host", &o.SlotsPerHost, r.RanksPerHost)
	takeOption(p, "--wdir", &o.Dir, r.Dir)
	takeOption(p, "--output-filename", &o.OutputDir, r.OutputDir)
	if len(r.Ineffective) > 0 {
		p.warn("ignoring %s in --mpi-args: gorun, not mpirun, starts the ranks and carries their input and output", strings.Join(r.Ineffective, " and "))
	}

	switch {
	case r.Hosts+r.Hostfile == "":
	case len(o.Hosts) > 0:
		p.warn("ignoring the hosts in --mpi-args: -H or --hostfile names them too")
	case r.Hosts != "":
		o.Hosts, err = hostfile.ParseList(r.Hosts)
	default:
		o.Hosts, err = p.readMPIHostfile(r.Hostfile)
	}
	if err != nil {
		return fmt.Errorf("--mpi-args: %w", err)
	}
	return nil
}

// takeOption sets one of gorun's options from --mpi-args, which wins, as the last
// word on mpirun's command line does under horovodrun.
func takeOption[T comparable](p *planner, flag string, option *T, value T) {
	var unset T
	if value != unset && *option != unset && *option != value {
		p.warn("using %v from --mpi-args in place of %s %v", value, flag, *option)
	}
	*option = cmp.Or(value, *option)
}

// takeVariables adds entries as -x does.
func (p *planner) takeVariables(entries []string) {
	o := &p.options
	set := environ.From(o.Env)
	o.Env = slices.Clone(o.Env)
	for _, entry := range entries {
		if start, isPattern := strings.CutSuffix(entry, "*"); isPattern && !strings.Contains(entry, "=") {
			p.takeVariables(slices.DeleteFunc(environ.From(o.Environ).Names(), func(name string) bool { return !strings.HasPrefix(name, start) }))
		} else if _, isSet := set[entry]; !isSet {
			o.Env = append(o.Env, entry)
		}
	}
}

// mayOversubscribe reports whether Open MPI's options, variables or config files
// allow more ranks than slots.
func (p *planner) mayOversubscribe() bool {
	options := slices.Concat(p.options.BindingArgs, p.options.MPIArgs)
	configured := p.system.Configured(mpidetect.OpenMPI, options, p.system.find(cmp.Or(p.options.Mpirun, "mpirun")))
	return mpidetect.Oversubscribes(options, slices.Concat(configured, p.system.Environ))
}

// readMPIHostfile reads a hostfile that was written for an mpirun. One that gives
// no counts takes as many ranks as are asked for.
func (p *planner) readMPIHostfile(path string) ([]hostfile.Host, error) {
	hosts, err := hostfile.ReadFile(path)
	counted := slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return h.Slots != 1 })
	if o := p.options; err == nil && !counted && o.NumProc > len(hosts) {
		hosts = hostfile.Spread(hosts, o.NumProc)
	}
	return hosts, err
}

// followMPIDefaults takes the hosts and the remote shell that a bare mpirun would
// find in its variables and config files, unless flags or a scheduler give them.
func (p *planner) followMPIDefaults(ctx context.Context) error {
	o := &p.options
	reach, err := p.system.Reach(ctx, o.Mpirun)
	if err != nil {
		return err
	}
	switch {
	case reach.Hostfile == "" || len(o.Hosts) > 0 || o.discovers():
	case p.allocation != nil:
		p.note("ignoring the hostfile %s, from %s: %s gives the hosts", reach.Hostfile, reach.HostfileSource, p.allocation.title)
	default:
		o.Hosts, err = p.readMPIHostfile(reach.Hostfile)
		if err != nil {
			return fmt.Errorf("%s names a hostfile: %w", reach.HostfileSource, err)
		}
		p.note("using the hosts of %s, from %s", reach.Hostfile, reach.HostfileSource)
	}

	ignore := func(why string) { p.note("ignoring the remote shell from %s: %s", reach.ShellSource, why) }
	switch {
	case reach.RemoteShell == nil || len(o.RemoteShell) > 0:
	case p.allocation != nil:
		ignore("this is " + p.allocation.title)
	case len(o.Hosts) == 0 && !o.discovers():
	case o.SSHPort != 0 || o.IdentityFile != "" || o.SSHClient != "":
		ignore("-p, -i or --ssh-client says how to log in")
	case lookup.Program(o.Environ, ".", reach.RemoteShell[0]) == "":
		ignore("there is no " + reach.RemoteShell[0])
	default:
		o.RemoteShell, p.spec.Transport.RemoteShell = reach.RemoteShell, reach.RemoteShell
	}
	return nil
}

// passParameters gives "--mca NAME VALUE" to an Open MPI whose ranks srun starts.
func (p *backendPlanner) passParameters() {
	if library := p.program.Library; p.Backend != Srun || library != nil && library.Family != mpidetect.OpenMPI {
		return
	}
	var env []string
	p.options.MPIArgs, env = mpidetect.ParameterEnv(p.options.MPIArgs)
	p.spec.Set, p.system.Environ = slices.Concat(p.spec.Set, env), slices.Concat(p.system.Environ, env)
}
