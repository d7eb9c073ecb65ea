package launcher

import (
	"path/filepath"
	"slices"

	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/mpidetect"
)

func (p *Plan) useMpirun(m *mpidetect.Mpirun, reason string) {
	p.use(MPI, "%s", reason)
	p.mpirun = m
	p.spec.StandIns = &plan.StandIns{RankVariable: m.RankVariable(), Remote: !m.HasRemoteShell()}
	if m.AbortsOnLostPeer() {
		p.spec.Defaults = append(p.spec.Defaults, delayAborts)
	}
}

// delayAborts keeps an abort that only echoes another rank's failure from killing
// that rank first. PMIx, unlike PMI, does not pass through the agents.
const delayAborts = "OMPI_MCA_opal_abort_delay=2"

// mpirunTool builds the command line of an mpirun.
type mpirunTool struct {
	Mpirun *mpidetect.Mpirun
	// Job is the part of the command that is the same for every step.
	Job mpidetect.Job
}

func (p *Plan) mpirunTool() mpirunTool {
	o := p.options
	forwarded := environ.From(slices.Concat(p.spec.Forward, p.spec.Set))
	// The agents settle these host by host.
	forwarded.Remove(append([]string{"USER", "LOGNAME", "HOME", "SHELL", "TMPDIR"}, p.spec.Unset...)...)
	filter, _ := netprobe.ParseFilter(o.Interfaces) // readOptions has seen it work
	return mpirunTool{p.mpirun, mpidetect.Job{
		Forward: forwarded.Names(), Interfaces: filter.Names(),
		Args: o.MPIArgs, BindingArgs: o.BindingArgs, Environ: p.system.Environ,
		Unbound: o.Bind != "", TCP: o.TCP, Timestamps: o.Timestamps,
		NCCL: p.program.Horovod != nil && p.program.Horovod.NCCL && p.program.User == "Horovod",
	}}
}

func (t mpirunTool) Command(step plan.Step) (plan.Command, error) {
	job := t.Job
	job.Hosts, job.StartsMidList, job.Task, job.TempDir = step.Hosts, step.MidList, step.Task, step.Dir
	// Open MPI 5 takes the first word that equals the program's path for the program.
	job.RemoteShell = filepath.Dir(step.Task[0]) + "/./" + filepath.Base(step.Task[0])
	c, err := t.Mpirun.Command(job)
	return plan.Command{Args: c.Args, Env: c.Env, Unset: c.Unset, Harmless: mpidetect.Harmless}, err
}
