package site

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// Request asks one host to get ready for a generation of ranks.
type Request struct {
	Recipe
	// Host has as many slots as it gets ranks.
	Host hostfile.Host
	// Local says that the host is the launcher's own machine, and Alone says that the job has, and
	// will have, no other machine.
	Local, Alone bool
	// Change is what the set-up and the image do to the variables.
	Change environ.Change
}

// Report is what a host found when it checked a Request.
type Report struct {
	// Problems keep the job from starting.
	Problems []hostinfo.Problem
	// Warnings do not name the host, so that hosts with one warning share one message.
	Warnings []string
	// Python is where the host finds Recipe.Python.
	Python  string
	Network netprobe.Info
	// Ports are those that the host has claimed. portsWanted gives their number and order.
	Ports []int
	MPI   MPIReport
}

// Host is the machine that an agent runs on, for one generation of ranks. Once
// open it is safe for concurrent use.
type Host struct {
	Request
	// env is the job's environment, before anything that varies by rank.
	env environ.Env
	// devices asks the GPUs' driver, which may be slow. Most jobs never need it.
	devices    func() hostinfo.Devices
	interfaces []net.Interface
	nccl       ncclChoice
	// responder is nil for a job that is Alone.
	responder *netprobe.Responder
	ports     ports.Claims
	notes     []string
}

// Open checks this machine, whose agent was started with the login variables. It runs a
// program only to identify an mpirun that differs from the launcher's. It raises this
// process's limit on locked memory, which the ranks inherit.
func Open(login []string, request Request) (*Host, Report, error) {
	h := &Host{Request: request, devices: sync.OnceValue(hostinfo.ReadDevices), notes: raiseLockedMemory()}
	h.env = h.jobEnv(login)
	env := h.env.List()
	report := Report{MPI: h.MPI.report(h.Dir, h.env)}
	// The script may be a program on the PATH of this host, though not of the launcher.
	if h.AddedPython && len(h.Command) > 1 && !lookup.IsFile(lookup.Within(h.Dir, h.Command[1])) && lookup.Program(env, h.Dir, h.Command[1]) != "" {
		h.Command = h.Command[1:]
	}
	if len(h.Command) > 0 {
		_, report.Problems = hostinfo.CheckProgram(h.Dir, h.settledWords(), env)
	}
	if h.Python != "" {
		report.Python = lookup.Program(env, h.Dir, h.Python)
	}
	problems, warnings := h.checkGPUs()
	report.Problems = append(report.Problems, problems...)
	report.Warnings = warnings
	var err error
	report.Ports, err = h.ports.Pick(h.portsWanted())
	if err == nil {
		report.Network, err = h.openNetwork()
	}
	if err != nil {
		h.Close()
		return nil, report, err
	}
	h.checkInterfaces(&report)
	return h, report, nil
}

// openNetwork lets the other hosts test this one's addresses, if there are others.
func (h *Host) openNetwork() (info netprobe.Info, err error) {
	if h.Alone {
		return netprobe.Describe()
	}
	h.responder, err = netprobe.Listen()
	if err != nil {
		return info, fmt.Errorf("listening for the other hosts: %w", err)
	}
	return h.responder.Info(), nil
}

// Close stops answering the other hosts' probes, and gives up what was held for the ranks.
func (h *Host) Close() {
	h.ports.Release()
	if h.Torchrun != nil {
		for _, dir := range slices.Backward(h.Torchrun.Temporary) {
			_ = os.Remove(dir) // It may hold a rank's error.
		}
	}
	if h.responder != nil {
		h.responder.Close()
	}
}

// jobEnv lays the launcher's environment over this host's.
func (h *Host) jobEnv(login []string) environ.Env {
	env, forward := environ.From(login), environ.From(h.Forward)
	if h.Local {
		env.Remove(h.Drop...)
	}
	env.Remove(task.JobVariable)
	h.LSF.leaveTask(env)
	here, there := cmp.Or(env["USER"], env["LOGNAME"]), cmp.Or(forward["USER"], forward["LOGNAME"])
	if here != "" && there != "" && here != there {
		forward.Remove("USER", "LOGNAME", "HOME", "SHELL")
	}
	// Schedulers make a temporary directory for each job on its first host alone.
	if _, err := os.Stat(forward["TMPDIR"]); err != nil {
		forward.Remove("TMPDIR")
	}
	h.Slurm.yieldToStep(env, forward)
	env.Set(forward.List()...)
	env.Set(h.Set...)
	env.Apply(h.Change)
	env.Set("PWD=" + h.Dir)
	env.Remove(h.Unset...)
	return env
}
