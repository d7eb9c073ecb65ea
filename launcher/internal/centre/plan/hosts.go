package plan

import (
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// Selection is what the user said about hosts, wherever their list comes from.
type Selection struct {
	Exclude []string
	// GPUs are for the hosts that name none of their own.
	GPUs []string
}

// Apply returns the hosts that are not excluded, each with its GPUs.
func (s Selection) Apply(hosts []hostfile.Host) (kept []hostfile.Host) {
	excluded := map[string]bool{}
	for _, name := range s.Exclude {
		excluded[strings.ToLower(name)] = true
	}
	for _, host := range hosts {
		if host.GPUs == nil {
			host.GPUs = s.GPUs
		}
		if !excluded[strings.ToLower(host.Name)] {
			kept = append(kept, host)
		}
	}
	return kept
}

// Needed returns the hosts that must have an agent: those that are used and then,
// if the job's mpirun needs them, the other ones of hosts, with no slots.
func (j *Job) Needed(hosts, used []hostfile.Host) []hostfile.Host {
	needed := slices.Clip(used)
	if j.StandIns == nil || !j.StandIns.AllHosts {
		return needed
	}
	for _, idle := range Usable(hosts)[len(needed):] { // ranks fill the hosts in order
		idle.Slots = 0
		needed = append(needed, idle)
	}
	return needed
}

// Names returns the hosts' names, in order.
func Names(hosts []hostfile.Host) (names []string) {
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	return names
}

// Usable returns the hosts that have slots.
func Usable(hosts []hostfile.Host) []hostfile.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h hostfile.Host) bool { return h.Slots == 0 })
}

// Used returns the hosts of slots, each with as many slots as it has ranks.
func Used(hosts []hostfile.Host, slots []hostfile.Slot) []hostfile.Host {
	ranks := map[string]int{}
	for _, slot := range slots {
		ranks[slot.Host] = slot.LocalSize
	}
	var used []hostfile.Host
	for _, host := range hosts {
		host.Slots = ranks[host.Name]
		if host.Slots > 0 {
			used = append(used, host)
		}
	}
	return used
}
