package launcher

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
	"github.com/gorun/gorun/mpidetect"
)

func (p *backendPlanner) useMpirun(m *mpidetect.Mpirun, reason string) {
	p.use(MPI, "%s", reason)
	p.mpirun = m
	p.spec.StandIns = &plan.StandIns{
		RankVariable: m.RankVariable(), Remote: !m.HasRemoteShell(),
		SlowToAbort: m.Family == mpidetect.OpenMPI || m.Family == mpidetect.Spectrum,
	}
}

// delayAborts keeps an abort that only echoes another rank's failure from killing
// that rank first. PMIx, unlike PMI, does not pass through the agents.
const delayAborts = "OMPI_MCA_opal_abort_delay=2"

// planMPI tells the hosts which MPI the job has, and builds its mpirun's tool.
// The backend and the ranks' variables must be settled.
func (p *backendPlanner) planMPI() {
	if p.mpirun == nil || p.mpirun.Family != mpidetect.OpenMPI && p.mpirun.Family != mpidetect.Spectrum {
		// gorun has carried this out, and no other launcher knows it.
		p.options.MPIArgs = slices.DeleteFunc(slices.Clone(p.options.MPIArgs), func(arg string) bool { return strings.TrimLeft(arg, "-") == "oversubscribe" })
	}
	o, library, m := p.options, p.program.Library, &p.spec.MPI
	m.Args, m.Environ, m.TCP = slices.Concat(o.BindingArgs, o.MPIArgs), p.system.Environ, o.TCP
	if library != nil {
		m.Family, m.Installed = library.Family, library.Path
		m.NeedsIPv4 = library.NeedsIPv4 && p.program.Evidence == mpidetect.Certain && p.program.User != "Horovod"
	}
	p.planHiddenMPI()
	if p.mpirun == nil {
		return
	}
	m.Family, m.Mpirun, m.Stamp = p.mpirun.Family, p.mpirun, p.system.fingerprint(p.mpirun.Path)
	configured := p.system.Configured(m.Family, m.Args, p.mpirun.Path, m.Installed)
	inFiles := environ.From(configured)
	m.Configured = configured
	if name, _, _ := strings.Cut(delayAborts, "="); p.mpirun.AbortsOnLostPeer() && inFiles[name] == "" {
		p.spec.Defaults = append(p.spec.Defaults, delayAborts)
	}
	// Spectrum MPI's libraries find each other that way.
	m.AddsPaths = m.Family == mpidetect.Spectrum || library != nil && library.Path == "" ||
		inFiles["PATH"]+inFiles["LD_LIBRARY_PATH"] != "" ||
		slices.ContainsFunc(o.MPIArgs, func(arg string) bool { return strings.HasPrefix(strings.TrimLeft(arg, "-"), "prefix") })

	forwarded := environ.From(slices.Concat(p.spec.Forward, p.spec.Set))
	// Each host has its own.
	forwarded.Remove(append([]string{"USER", "LOGNAME", "HOME", "SHELL", "TMPDIR"}, p.spec.Unset...)...)
	filter, _ := netprobe.ParseFilter(o.Interfaces) // readOptions has seen it work
	h := p.program.Horovod
	job := mpidetect.Job{
		NumProc: p.spec.NumProc, Forward: forwarded.Names(), Interfaces: filter.Names(),
		Args: o.MPIArgs, BindingArgs: o.BindingArgs, Environ: slices.Concat(configured, p.system.Environ),
		Unbound: o.Bind != "", TCP: o.TCP, Timestamps: o.Timestamps, NCCL: h != nil && h.NCCL && p.program.User == "Horovod",
	}
	p.spec.StandIns.Tool = mpirunTool{*m, job}
	p.spec.StandIns.AllHosts = p.program.Spawns || p.mpirun.Remaps(job)
}

// mpirunTool builds the command line of an mpirun.
type mpirunTool struct {
	MPI site.MPI
	// Job is the part of the command that is the same for every step. It is written
	// for a command that is pasted from --dry-run, and so has no agents.
	Job mpidetect.Job
}

func (t mpirunTool) Command(step plan.Step) (plan.Command, error) {
	mpirun, job := t.MPI.Mpirun, t.Job
	job.StartsMidList, job.Task, job.TempDir = step.MidList, step.Task, step.Dir
	// Open MPI 5 takes the first word that equals the program's path for the program.
	job.RemoteShell = filepath.Dir(step.Task[0]) + "/./" + filepath.Base(step.Task[0])
	if step.Peers != nil {
		if err := checkVersions(mpirun, step.Peers); err != nil {
			return plan.Command{}, err
		}
		if hosts := site.WithoutIPv4(step.Peers); hosts != nil && mpirun.NeedsIPv4(t.MPI.Chosen(step.Peers), job.Args) {
			return plan.Command{}, fmt.Errorf("the mpirun of %s needs IPv4, which the job's network lacks on %s.\n  "+
				"Give --gloo, and gorun starts the ranks itself", mpirun.Family, hostfile.Fold(hosts))
		}
		// The agents give each host its own variables and interfaces.
		job.Forward, job.Interfaces, job.Environ = []string{task.JobVariable}, nil, t.MPI.Chosen(step.Peers)
	}
	job.Hosts, job.NumProc = slices.Clone(step.All), countSlots(step.Hosts) // A restart may have fewer than the plan.
	aliases := map[string]string{}
	for i, host := range job.Hosts {
		// Every mpirun takes a colon for the start of a count. The name is only handed
		// back to gorun, and DNS is sure not to know it.
		if strings.Contains(host.Name, ":") && mpirun.HasRemoteShell() {
			job.Hosts[i].Name = fmt.Sprintf("host%d.invalid", i)
			aliases[job.Hosts[i].Name] = host.Name
		}
		// Open MPI 5 starts a daemon even on its own host if it does not know that host's
		// name, and over IPv6 such a daemon cannot connect.
		if host.Name == step.Runner && mpirun.Family == mpidetect.OpenMPI && site.WithoutIPv4(step.Peers) != nil {
			job.Hosts[i].Name = "localhost"
		}
	}
	c, err := mpirun.Command(job)
	return plan.Command{Args: c.Args, Env: c.Env, Unset: c.Unset, Aliases: aliases, Harmless: mpidetect.Harmless, Relayed: mpirun.Relayed}, err
}

// checkVersions refuses hosts whose MPIs cannot form one job.
func checkVersions(ours *mpidetect.Mpirun, peers []site.Peer) error {
	first, fit := cmp.Or(peers[0].Report.MPI.Other, ours), true
	hosts := map[string][]string{}
	for _, peer := range peers {
		theirs := cmp.Or(peer.Report.MPI.Other, ours)
		fit = fit && ours.SameDialect(theirs) && first.WorksWith(theirs)
		name := strings.TrimSpace(string(theirs.Family) + " " + theirs.Version)
		hosts[name] = append(hosts[name], peer.Host.Name)
	}
	if fit {
		return nil
	}
	places := []string{strings.TrimSpace(string(ours.Family)+" "+ours.Version) + " where gorun runs"}
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		places = append(places, name+" on "+hostfile.Fold(hosts[name]))
	}
	return fmt.Errorf("%s is %s.\n  Install the same MPI on every host, or name another with --mpirun", ours.Path, strings.Join(places, ", "))
}
