package launcher

import (
	"path/filepath"
	"slices"

	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/job"
	"github.com/gorun/gorun/mpidetect"
)

func (p *Plan) useMpirun(m *mpidetect.Mpirun, reason string) {
	p.use(MPI, "%s", reason)
	p.mpirun = m
	p.spec.Delegate = &job.Delegate{Command: p.mpirunCommand, RankVariable: m.RankVariable(), Remote: !m.HasRemoteShell()}
	if m.AbortsOnLostPeer() {
		p.spec.Defaults = append(p.spec.Defaults, delayAborts)
	}
}

// delayAborts keeps an abort that only echoes another rank's failure from killing
// that rank first. PMIx, unlike PMI, does not pass through the agents.
const delayAborts = "OMPI_MCA_opal_abort_delay=2"

func (p *Plan) mpirunCommand(step job.Step) (job.Command, error) {
	o, env := p.options, p.spec.Env
	forwarded := environ.From(slices.Concat(env.Forward, env.Set))
	// The agents settle these host by host.
	forwarded.Remove(append([]string{"USER", "LOGNAME", "HOME", "SHELL", "TMPDIR"}, env.Unset...)...)
	// Open MPI 5 takes the first word that equals the program's path for the program.
	shell := filepath.Dir(step.Task[0]) + "/./" + filepath.Base(step.Task[0])
	c, err := p.mpirun.Command(mpidetect.Job{
		Hosts: step.Hosts, StartsMidList: step.MidList, Task: step.Task, RemoteShell: shell, TempDir: step.Dir,
		Forward: forwarded.Names(), Interfaces: p.spec.Filter.Names(),
		Args: o.MPIArgs, BindingArgs: o.BindingArgs, Environ: p.system.Environ,
		Unbound: o.Bind != "", TCP: o.TCP, Timestamps: o.Timestamps,
	})
	return job.Command{Args: c.Args, Env: c.Env, Unset: c.Unset, Harmless: mpidetect.Harmless}, err
}
