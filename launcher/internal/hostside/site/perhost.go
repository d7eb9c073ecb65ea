package site

import (
	"maps"
	"slices"
	"strconv"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
)

// This file serves commands that learn their place from placeholders, and not from variables.

// PerHost is the part of a Recipe for a program that runs once on each host, and starts its own
// workers. The rest of the plan takes it for one rank, on a host with one slot.
type PerHost struct {
	// Shares are the slots of the planned hosts, in order. A spare gets the slots of the host that it
	// replaces.
	Shares []hostfile.Host
	// WorkerArgs are added on every host but the first.
	WorkerArgs []string
}

// share returns how many slots a rank's host has in the job.
func (r *Recipe) share(slot hostfile.Slot) int {
	if r.PerHost == nil {
		return slot.LocalSize
	}
	shares := r.PerHost.Shares
	if i := slices.IndexFunc(shares, func(h hostfile.Host) bool { return h.Name == slot.Host }); i >= 0 {
		return shares[i].Slots
	}
	return shares[slot.HostIndex].Slots
}

// layPlaceholders gives each peer's layout the values that hold for a whole host.
func (r *Recipe) layPlaceholders(layouts []Layout, slots []hostfile.Slot, peers []Peer, master placeholder.Values) {
	firsts, size := map[string]hostfile.Slot{}, 0
	for _, slot := range slots {
		if slot.LocalRank == 0 {
			firsts[slot.Host] = slot
			size += r.share(slot)
		}
	}
	for i, peer := range peers {
		values := placeholder.Values{
			placeholder.WorldSize: strconv.Itoa(size), placeholder.Nodes: strconv.Itoa(len(firsts)), placeholder.HostAddr: peer.Link.Address,
		}
		maps.Copy(values, master)
		if first, hasRanks := firsts[peer.Host.Name]; hasRanks {
			values[placeholder.NodeRank] = strconv.Itoa(first.HostIndex)
			values[placeholder.LocalWorldSize] = strconv.Itoa(r.share(first))
		}
		layouts[i].Placeholders = values
	}
}

// expand fills in a launch's arguments, and the variables that the user has set by name. It
// adds those of the services.
func (h *Host) expand(launch *Launch, layout Layout, values placeholder.Values) {
	launch.Env.Set(layout.ServiceEnv...)
	launch.Env.BypassProxy([]string{"http_proxy", "https_proxy", "all_proxy", "grpc_proxy"}, layout.ServiceAddresses...)
	launch.Args = values.ExpandAll(launch.Args)
	for name := range environ.From(h.Set) {
		if value, set := launch.Env[name]; set {
			launch.Env[name] = values.Expand(value)
		}
	}
}

func (h *Host) expandForRank(launch *Launch, layout Layout, slot hostfile.Slot) {
	if h.Expand {
		values := maps.Clone(layout.Placeholders)
		values[placeholder.Rank], values[placeholder.LocalRank] = strconv.Itoa(slot.Rank), strconv.Itoa(slot.LocalRank)
		h.expand(launch, layout, values)
	}
}

// settledWords returns the command as far as it can be checked before the ranks have their places.
func (r *Request) settledWords() []string {
	if r.HasServiceHosts && r.Host.Slots == 0 {
		return nil
	}
	open := slices.IndexFunc(r.Command, func(word string) bool { return r.Expand && placeholder.Names(word) != nil })
	if open < 0 {
		return r.Command
	}
	return r.Command[:open]
}

// launchUnranked returns the start of a process that must not take itself for a rank, nor for
// a scheduler's task. Its launcher, or its own MPI, would join a job that is not there.
func (h *Host) launchUnranked(layout Layout, args, marks []string) Launch {
	env := h.inherited()
	launch := Launch{Args: args, Env: env, Notes: slices.Clone(h.notes)}
	env.Default(slices.Concat(h.Defaults, h.networkDefaults(layout.Link, &launch))...)
	named, shared := environ.From(h.Set), environ.From(layout.Shared)
	maps.DeleteFunc(env, func(name, _ string) bool {
		_, meant := named[name]
		return !meant && (environ.OfTask(name) || slices.Contains([]string{"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"}, name))
	})
	env.Remove(h.Unset...)
	env.Set(marks...)
	env.Take(shared, "GORUN_RESTART_COUNT")
	env[ports.Variable] = shared["MASTER_PORT"]
	h.showChosenGPUs(env, h.chosenGPUs(layout))
	return launch
}

func (h *Host) launchPerHost(layout Layout, rank Rank) (Launch, error) {
	args := h.Command
	if rank.Slot.HostIndex > 0 {
		args = slices.Concat(args, h.PerHost.WorkerArgs)
	}
	launch := h.launchUnranked(layout, args, rank.gorunsOwn())
	if rank.Terminal {
		h.suitTerminal(launch.Env)
	}
	h.expandForRank(&launch, layout, rank.Slot)
	return launch, nil
}

// LaunchService returns the start of a service, whose placeholders are in the layout.
func (h *Host) LaunchService(layout Layout, args, marks []string) Launch {
	launch := h.launchUnranked(layout, args, marks)
	h.expand(&launch, layout, layout.Placeholders)
	return launch
}
