package site

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
	"github.com/gorun/gorun/slurm"
)

// Rank is one rank that is about to start.
type Rank struct {
	Slot hostfile.Slot
	// StandIn is the stand-in whose place the rank takes, or nil.
	StandIn *task.Request
	// Own are the agent's variables for it: the job's id, the rendezvous and PMI.
	Own []string
	// Terminal says that the rank prints to a terminal.
	Terminal bool
}

// gorunsOwn returns the GORUN_ variables of Own, without Horovod's and MPI's.
func (r Rank) gorunsOwn() []string {
	return slices.DeleteFunc(slices.Clone(r.Own), func(entry string) bool { return !strings.HasPrefix(entry, "GORUN_") })
}

// Launch is what a rank starts with.
type Launch struct {
	Args []string
	Env  environ.Env
	// CPUs are the only ones that it may run on. With nil it keeps the agent's CPUs.
	CPUs []int
	// Notes are shown under --verbose, and Warnings always. Each is shown once for
	// a host, after the host's name, however many ranks repeat it.
	Notes, Warnings []string
}

// Launch is the one place where a rank's variables are laid down, on every backend.
func (h *Host) Launch(layout Layout, rank Rank) (Launch, error) {
	if h.Torchrun != nil {
		return h.launchAsTorchrun(rank)
	}
	if h.PerHost != nil {
		return h.launchPerHost(layout, rank)
	}
	env := maps.Clone(h.env)
	launch := Launch{Args: h.Command, Env: env, Notes: slices.Clone(h.notes)}
	env.Default(slices.Concat(h.Defaults, h.networkDefaults(layout.Link, &launch))...)
	if rank.StandIn != nil {
		var given []string
		given, launch.CPUs = h.MPI.inherit(h.env, rank.StandIn)
		if h.MPI.Mpirun == nil {
			given = h.unchanged(given)
		}
		env.Set(given...)
		env.Set(h.unchanged(h.Set)...)
		env.Set("PWD=" + h.Dir)
		env.Remove(task.JobVariable, task.SocketVariable, task.RemoteShellVariable)
	}
	// mpirun may have handed the stand-in the values for its own host.
	env.Set(layout.MPIEnv...)
	env.Set(h.MPI.rankEnv(rank.Slot)...)
	env.Set(rank.Own...)
	h.Slurm.showGPUs(env, h.Set)
	env.BypassProxy([]string{"http_proxy"}, "127.0.0.1") // the rendezvous
	if rank.Terminal {
		h.suitTerminal(env)
	}
	env.Remove(h.Unset...)

	env.Set(layout.Shared...)
	gpus := h.dealGPUs(layout, rank, env)
	env.Set(environ.ForSlot(rank.Slot)...)
	if h.Slurm.InJob {
		env.Set(slurm.RankEnv(rank.Slot)...)
	}
	h.imitateTorchrun(env, rank.Slot)
	h.tellFrameworks(layout, rank.Slot, env)
	if err := h.dealCPUs(rank, gpus, &launch); err != nil {
		return launch, err
	}
	h.expandForRank(&launch, layout, rank.Slot)
	if rank.Slot.LocalRank == 0 {
		launch.Notes = append(launch.Notes, h.describeChanges(rank, env))
	}
	return launch, nil
}

// suitTerminal changes what a rank on a terminal has merely inherited. A pager would wait
// for keys that never come, and COLUMNS would win over the width that the prefix leaves.
func (h *Host) suitTerminal(env environ.Env) {
	named := environ.From(h.Set)
	for name, value := range map[string]string{"PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "COLUMNS": "", "LINES": ""} {
		if _, meant := named[name]; !meant && value == "" {
			env.Remove(name)
		} else if !meant {
			env[name] = value
		}
	}
}

// suggest sets those of the variables that the user has neither set nor unset.
func (h *Host) suggest(env environ.Env, entries ...string) {
	defaults := environ.From(entries)
	defaults.Remove(h.Unset...)
	env.Default(defaults.List()...)
}

// describeChanges says what gorun has set for a rank, beyond its place in the job.
// It shows no value that is the user's or could be a secret.
func (h *Host) describeChanges(rank Rank, env environ.Env) string {
	const longest = 100
	others := maps.Clone(h.env)
	if rank.StandIn != nil {
		given, _ := h.MPI.inherit(h.env, rank.StandIn)
		others.Set(given...)
	}
	others.Set(slices.Concat(h.Set, rank.Own, environ.ForSlot(rank.Slot), []string{"PWD=" + h.Dir})...)
	var changes []string
	for _, name := range env.Names() {
		before, had := others[name]
		switch value := env[name]; {
		case had && value == before:
		case len(value) > longest, before != "" && strings.Contains(value, before), strings.EqualFold(name, "no_proxy"):
			changes = append(changes, name)
		default:
			changes = append(changes, name+"="+value)
		}
	}
	return fmt.Sprintf("for rank %d gorun set %s", rank.Slot.Rank, strings.Join(changes, " "))
}

// ToolEnv returns the environment of an mpirun or its daemon on this host, before
// the variables that its command sets and unsets.
func (h *Host) ToolEnv(layout Layout) environ.Env {
	env := maps.Clone(h.env)
	env.Set(layout.MPIEnv...)
	return env
}
