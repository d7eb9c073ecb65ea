package launcher

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/nested"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/mpidetect"
)

// This file keeps the ranks of PyTorch, TensorFlow and JAX from running as separate jobs.

// planFrameworks decides whether the ranks get TensorFlow's and JAX's variables.
func (p *Plan) planFrameworks() {
	spec, program := &p.spec, p.program
	if spec.Elastic != nil {
		return // neither framework can follow ranks that change
	}
	// Spectrum MPI would try to reach the mpirun that JAX is told of.
	spectrum := program.Evidence >= mpidetect.Guessed && program.Library != nil && program.Library.Family == mpidetect.Spectrum
	// Left to itself under Slurm, JAX gives all jobs of one allocation the same port. It
	// may be in a container there, where gorun cannot see it.
	spec.JAX = spec.Slurm.InJob || program.UsesJAX && !spectrum || program.HasJAX && spec.MPI.AsOpenMPI

	// A Horovod script picks its GPU by local rank, which TFConfig's dealing would defeat.
	horovod := program.Horovod != nil && program.Horovod.Evidence == mpidetect.Certain
	switch {
	case spec.TFConfig || !program.MultiWorker || horovod || spec.NumProc == 1 || slices.Contains(spec.Unset, "TF_CONFIG"):
	case p.getenv("TF_CONFIG") != "":
		p.warn("TF_CONFIG is set, so all %d ranks will take themselves for the same worker; --tf-config gives each its own", spec.NumProc)
	default:
		spec.TFConfig = true
	}
}

// refuseNestedLauncher stops a job in which each rank would start a job of its own. It
// only warns of a launcher that a script may not reach.
func (p *Plan) refuseNestedLauncher() error {
	if p.spec.NumProc == 1 && p.spec.Elastic == nil {
		return nil
	}
	found := nested.Find(p.spec.Command, p.spec.Dir, p.system.Environ)
	if found == nil {
		return nil
	}
	what, instead := found.Launcher, "Run this instead"
	if found.Script != "" {
		what, instead = found.Launcher+" in "+found.Script, "Take it out of the script, or run this instead"
	}
	advice := fmt.Sprintf("gorun does the work of %s. %s:\n    %s\n  If separate jobs are meant, give %[1]s %[4]s.",
		found.Launcher, instead, p.commandWithout(found), found.Deliberate)
	if !found.Certain {
		p.warn("if the ranks reach %s, each will start a separate job.\n  %s", what, advice)
		return nil
	}
	return fmt.Errorf("each rank would run %s, and so start a separate job.\n  %s", what, advice)
}

// commandWithout returns the gorun command that starts the nested launcher's processes
// as one job, on the same hosts.
func (p *Plan) commandWithout(found *nested.Call) string {
	words, hosts := []string{"gorun"}, slices.Clone(p.Hosts)
	count, err := strconv.Atoi(found.PerHost)
	switch named := len(p.options.Hosts) > 0 && len(hosts) > 0; {
	case named && err == nil:
		for i := range hosts {
			hosts[i].Slots = count
		}
		words = append(words, "-H", hostfile.Format(hosts))
	case named:
		words = append(words, "-H", hostfile.Format(hosts))
		fallthrough
	default:
		if found.PerHost != "" {
			words = append(words, "--slots-per-host", found.PerHost)
		} else if !named && p.options.NumProc > 0 {
			words = append(words, "-np", strconv.Itoa(p.options.NumProc))
		}
	}
	return transport.Quote(append(words, found.Program...))
}
