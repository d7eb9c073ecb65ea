package launcher

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// planVariables decides which of the launcher's variables the ranks get.
func (p *planner) planVariables() {
	o, env := p.options, &p.spec.Recipe
	own, set := environ.From(o.Environ), environ.Env{}
	if o.TCP {
		// NCCL_IB_DISABLE leaves NCCL's plugins on, such as the one for EFA.
		set["NCCL_NET"] = "Socket"
	}
	for _, entry := range o.Env {
		if strings.Contains(entry, "=") {
			set.Set(entry)
		} else if value, ok := own[entry]; ok {
			set[entry] = value
		} else {
			p.warn("-x %s: there is no such variable to forward", entry)
		}
	}
	// Inside another job's rank, MASTER_PORT is that job's.
	inRank := own["GORUN_JOB_ID"]+own["TORCHELASTIC_USE_AGENT_STORE"] != ""
	for _, name := range own.Names() {
		if environ.OfTask(name) || inRank && name == "MASTER_PORT" {
			env.Drop = append(env.Drop, name)
		} else if !environ.OfHost(name) {
			env.Forward = append(env.Forward, name+"="+own[name])
		}
	}
	env.Set, env.Unset = set.List(), slices.Clone(o.Unset)
	p.spec.Defaults = []string{"PYTHONUNBUFFERED=1", "PYTHONFAULTHANDLER=1"}

	own.Set(env.Set...)
	own.Remove(o.Unset...)
	for _, name := range site.DeviceLists() {
		if value, ok := own[name]; ok {
			env.Withheld = append(env.Withheld, name+"="+value)
		}
	}
	p.system.System = mpidetect.System{Dir: p.spec.Dir, Environ: own.List(), DisableCache: o.DisableCache}
}

// getenv returns a variable as the ranks on this machine would have it.
func (p *planner) getenv(name string) string { return lookup.Value(p.system.Environ, name) }

// planPython has the hosts say which Python they would run, if PATH decides that.
func (p *backendPlanner) planPython() {
	r := &p.spec.Recipe
	find := p.system.find
	if len(r.Command) > 0 && cmdline.IsPython(r.Command[0]) {
		r.Python, r.PythonPath = r.Command[0], find(r.Command[0])
	} else if python := p.program.Python; python != "" && find(filepath.Base(python)) == python {
		r.Python, r.PythonPath = filepath.Base(python), python
	}
	if p.system.elsewhere != nil {
		r.PythonPath = "" // the hosts are compared with the first
	}
}

// intelPMI makes Intel MPI use Slurm's PMI client in place of its own.
const intelPMI = "I_MPI_PMI_LIBRARY"

// adaptVariables adds and removes what depends on the backend and the program.
func (p *backendPlanner) adaptVariables() {
	const controller, operations = "HOROVOD_CONTROLLER", "HOROVOD_CPU_OPERATIONS"
	spec, library := &p.spec, p.program.Library
	p.planPython()
	switch h := p.program.Horovod; {
	case h != nil && !h.Gloo:
		for _, name := range []string{controller, operations} {
			if strings.EqualFold(p.getenv(name), "gloo") {
				p.warn("keeping %s=gloo from the job: it crashes a Horovod that was built without Gloo", name)
				spec.Unset = append(spec.Unset, name)
			}
		}
	case spec.StandIns == nil || p.glooOnly():
		spec.Forced = append(spec.Forced, controller+"=gloo")
		spec.Defaults = append(spec.Defaults, operations+"=gloo")
	}
	if spec.Elastic != nil {
		spec.Forced = append(spec.Forced, "HOROVOD_ELASTIC=1")
	}

	for _, name := range p.system.Leftovers(p.mpirun, library) {
		// A variable that the user passed by name is kept.
		if _, meant := environ.From(spec.Set)[name]; !meant {
			p.warn("keeping %s from the job: it points into another MPI (%s)", name, p.getenv(name))
			spec.Unset = append(spec.Unset, name)
		}
	}
	if spec.StandIns == nil && library != nil && p.getenv(intelPMI) != "" {
		p.warn("keeping %s from the job: it would bypass gorun's PMI-1 server", intelPMI)
		spec.Unset = append(spec.Unset, intelPMI)
	}
	p.planMPI()
}
