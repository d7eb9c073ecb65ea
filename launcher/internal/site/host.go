package site

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/task"
)

// Request asks one host to get ready for a generation of ranks.
type Request struct {
	Recipe
	// Host has as many slots as it gets ranks.
	Host hostfile.Host
	// Local says that the host is the launcher's own machine, and Alone that the
	// job has, and will have, no other machine.
	Local, Alone bool
	// CountGPUs fills Report.GPUs.
	CountGPUs bool
}

// Report is what a host found when it checked a Request.
type Report struct {
	// Problems keep the job from starting.
	Problems []hostinfo.Problem
	Network  netprobe.Info
	// Ports were free: the first for the master, and with TFConfig one for each rank.
	Ports []int
	GPUs  []string
}

// Host is the machine that an agent runs on, for one generation of ranks. Once
// open it is safe for concurrent use.
type Host struct {
	Request
	// env is the job's, before anything that varies by rank.
	env       environ.Env
	responder *netprobe.Responder
}

// Open checks this machine, whose agent was started with the login variables. It
// may run programs and wait for them.
func Open(login []string, request Request) (*Host, Report, error) {
	h := &Host{Request: request}
	h.env = h.jobEnv(login)
	var report Report
	if len(h.Command) > 0 {
		_, report.Problems = hostinfo.CheckProgram(h.Dir, h.Command, h.env.List())
	}
	if h.CountGPUs {
		report.GPUs = hostinfo.GPUs(h.env.List())
	}
	ports := 1
	if h.TFConfig {
		ports += h.Host.Slots
	}
	var err error
	if report.Ports, err = freePorts(ports); err != nil {
		return nil, report, err
	}
	if h.responder, err = netprobe.Listen(); err != nil {
		return nil, report, fmt.Errorf("listening for the other hosts: %w", err)
	}
	report.Network = h.responder.Info()
	return h, report, nil
}

// Close stops answering the other hosts' probes.
func (h *Host) Close() { h.responder.Close() }

// Survey examines the host for the doctor. Mpirun is the job's, if it has one.
// The layout is zero if the hosts' network could not be chosen.
func (h *Host) Survey(ctx context.Context, layout Layout, mpirun string) hostinfo.Facts {
	return hostinfo.Gather(ctx, h.Dir, mpirun, h.Command, h.env.List())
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
	env.Set("PWD=" + h.Dir)
	env.Remove(h.Unset...)
	return env
}

// freePorts picks from below the range that Linux gives to outgoing
// connections, one of which could otherwise take a port before its rank does.
func freePorts(n int) ([]int, error) {
	const lowest, highest = 20000, 32767
	var ports []int
	var err error
	for tries := 0; len(ports) < n; tries++ {
		if tries > 100+10*n {
			return nil, fmt.Errorf("found no free port from %d to %d: %w", lowest, highest, err)
		}
		port := lowest + rand.IntN(highest-lowest+1)
		var listener net.Listener
		if listener, err = net.Listen("tcp", ":"+strconv.Itoa(port)); err == nil {
			_ = listener.Close()
			if !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
	}
	return ports, nil
}
