package launcher

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/nested"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/mpidetect"
)

// This file keeps the ranks of PyTorch, TensorFlow and JAX from running as separate jobs.

// planFrameworks decides whether the ranks get TensorFlow's and JAX's variables.
func (p *backendPlanner) planFrameworks() {
	spec, program := &p.spec, p.program
	spec.Slurm.Lightning = program.UsesLightning
	if spec.Elastic != nil || spec.PerHost != nil {
		return // Neither framework can follow ranks that change, or that gorun does not start.
	}
	// Spectrum MPI would try to reach the mpirun that JAX is told of.
	spectrum := program.Evidence >= mpidetect.Guessed && program.Library != nil && program.Library.Family == mpidetect.Spectrum
	// Left to itself under Slurm, JAX gives all jobs of one allocation the same port. It
	// may be in a container there, where gorun cannot see it.
	spec.JAX = spec.Slurm.InJob || program.UsesJAX && !spectrum || program.HasJAX && spec.MPI.AsOpenMPI

	// A Horovod script picks its GPU by local rank, which dividing the GPUs would defeat.
	horovod := program.Horovod != nil && program.Horovod.Evidence >= mpidetect.Guessed
	switch {
	case spec.TFConfig || !program.MultiWorker || spec.NumProc == 1 || slices.Contains(spec.Unset, "TF_CONFIG"):
	case p.getenv("TF_CONFIG") != "":
		p.warn("TF_CONFIG is set, so all %d ranks will take themselves for the same worker; --tf-config gives each its own", spec.NumProc)
	case program.MultiWorkerCertain && !horovod:
		spec.TFConfig = true
	default:
		spec.TFGuessed = true
		if !horovod && slices.ContainsFunc(p.Hosts, func(h hostfile.Host) bool { return h.Slots > 1 }) {
			p.note("the script may use TensorFlow's multi-worker strategy; if it does on GPUs, add --tf-config to divide them among a host's ranks")
		}
	}
}

// refuseNestedLauncher stops a job whose command would start a job of its own under each
// rank. It only warns of a launcher in a script, which the agents will see if it starts.
func (p *planner) refuseNestedLauncher() error {
	if p.spec.NumProc == 1 && p.spec.Elastic == nil {
		return nil
	}
	call := nested.Find(p.spec.Command, p.spec.Dir, p.system.Environ, max(p.spec.NumProc, 2))
	if call == nil {
		return p.refuseLoneLauncher()
	}
	if call.Script != "" {
		p.warn("if the ranks reach %s in %s, each will start a separate job, and gorun will stop them.\n  %s\n  %s", call.Launcher, call.Script, call.Remedy, call.WayRound)
		return nil
	}
	refusal := nestedLauncherError{Call: call}
	if p.spec.PerHost != nil {
		call.Remedy = "Under --per-host, tell it of the other hosts with {nnodes}, {node_rank}, {master_addr} and {master_port}."
	} else if call.Program != nil && p.spec.Elastic == nil {
		refusal.size, refusal.translated = p.sizeOf(call)
	}
	return refusal
}

// sizeOf returns the flags that give the job as many ranks as a launcher was to have
// workers, or none if it has that many already. It fails where the two numbers could be
// combined in more than one way.
func (p *planner) sizeOf(call *nested.Call) (flags []string, ok bool) {
	everyHostHas := func(ranks int) bool {
		return !slices.ContainsFunc(p.Hosts, func(h hostfile.Host) bool { return h.Slots != ranks })
	}
	if o := p.options; call.PerHost == "" && everyHostHas(1) && o.NumProc == 0 && o.SlotsPerHost == 0 && !o.SlotPerGPU && !o.SlotPerCPU {
		call.PerHost = call.Usual
	}
	count, _ := strconv.Atoi(call.PerHost)
	switch {
	case call.Hosts > 0 && call.Hosts != len(p.Hosts), call.Even && len(p.Hosts) > 0 && !everyHostHas(p.Hosts[0].Slots):
		return nil, false
	case call.Total > 0:
		return nil, call.Total == p.spec.NumProc
	case call.PerHost == "" || everyHostHas(count):
		return nil, true
	case !everyHostHas(1) || len(p.options.Hosts) == 0 && p.options.NumProc > 0:
		return nil, false
	case len(p.options.Hosts) == 0:
		return []string{"--nproc-per-node", call.PerHost}, true
	}
	if len(p.spares()) > 0 {
		return nil, false // A new list of hosts would lose them.
	}
	hosts := slices.Clone(p.Hosts)
	for i, h := range hosts {
		if h.User != "" || h.Port != 0 || !slices.Equal(h.GPUs, p.options.GPUs) {
			return nil, false // Format would lose these
		}
		hosts[i].Slots = max(count, 1)
	}
	flags = []string{"-H", hostfile.Format(hosts)}
	if count == 0 {
		flags = append(flags, "--nproc-per-node", call.PerHost)
	}
	return flags, true
}

// nestedLauncherError refuses a launcher on the command line.
type nestedLauncherError struct {
	*nested.Call
	// translated says that the call's Program is the same job, with the flags in size if there are any.
	translated bool
	size       []string
}

func (e nestedLauncherError) Error() string {
	return fmt.Sprintf("each rank would run %s, and so start a separate job.\n  %s\n  %s", e.Launcher, e.Remedy, e.WayRound)
}

// Offer returns the error with a command that runs the ranks as one job, if
// there is one. Only cmd/gorun knows what was typed: size are the flags that name the hosts
// and count the ranks, and others are all the rest.
func (e nestedLauncherError) Offer(size, others []string) error {
	if !e.translated {
		return e
	}
	if e.size != nil {
		size = e.size
	}
	call := *e.Call
	call.Remedy = "Run this instead:\n    " + transport.Quote(slices.Concat([]string{"gorun"}, size, others, e.Flags, e.Program))
	if !slices.Contains(e.Flags, "--per-host") {
		call.Remedy = "gorun does the work of " + e.Launcher + ". " + call.Remedy
	}
	return nestedLauncherError{Call: &call}
}
