package site

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/task"
)

// Rank is one rank that is about to start.
type Rank struct {
	Slot hostfile.Slot
	// StandIn is the one whose place it takes, or nil.
	StandIn *task.Request
	// Own are the agent's variables for it: the job's id, the rendezvous and PMI.
	Own []string
}

// Launch is what a rank starts with.
type Launch struct {
	Args []string
	Env  environ.Env
	// CPUs are the only ones that it may run on. Nil leaves it the agent's.
	CPUs []int
	// Notes are shown under --verbose, and Warnings always. Each is shown once for
	// a host, after the host's name, however many ranks repeat it.
	Notes, Warnings []string
}

// Launch is the one place where a rank's variables are laid down, on every backend.
func (h *Host) Launch(layout Layout, rank Rank) (Launch, error) {
	env := maps.Clone(h.env)
	launch := Launch{Args: h.Command, Env: env}
	env.Default(slices.Concat(h.Defaults, environ.ForInterface(layout.Link.Interface), layout.MPIEnv)...)
	if rank.StandIn != nil {
		env.Set(rank.StandIn.Env...)
		env.Set(h.Set...)
		env.Set("PWD=" + h.Dir)
		env.Remove(task.JobVariable, task.RemoteShellVariable)
		launch.CPUs = rank.StandIn.CPUs
	}
	env.Set(rank.Own...)
	h.Slurm.showGPUs(env, h.Set)
	env.BypassProxy()
	env.Remove(h.Unset...)

	env.Set(layout.Shared...)
	if h.Host.GPUs != nil {
		env["CUDA_VISIBLE_DEVICES"] = strings.Join(h.Host.GPUs, ",")
	}
	env.Set(environ.ForSlot(rank.Slot)...)
	env.Set(h.Slurm.rankEnv(rank.Slot)...)
	if layout.Workers != nil {
		workers, _ := json.Marshal(layout.Workers) // strings always encode
		env["TF_CONFIG"] = fmt.Sprintf(`{"cluster":{"worker":%s},"task":{"type":"worker","index":%d}}`, workers, rank.Slot.Rank)
	}
	if h.Bind != "" {
		shares, err := hostinfo.ShareCPUs(h.Bind, rank.Slot.LocalSize)
		if err != nil {
			return launch, err
		} else if rank.Slot.LocalRank < len(shares) {
			launch.CPUs = shares[rank.Slot.LocalRank]
		}
	}
	err := h.asLSFTask(rank, &launch)
	return launch, err
}

// ToolEnv returns the environment of an mpirun or its daemon on this host, before
// the variables that its command sets and unsets.
func (h *Host) ToolEnv(layout Layout) environ.Env {
	env := maps.Clone(h.env)
	env.Set(layout.MPIEnv...)
	return env
}
