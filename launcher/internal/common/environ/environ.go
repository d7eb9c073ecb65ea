// Package environ owns the ranks' environment: which of the launcher's
// variables travel, and which ones tell a rank its place in the job.
package environ

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
)

// Env maps variables' names to their values.
type Env map[string]string

// From reads NAME=value entries, of which the last wins.
func From(entries []string) Env {
	e := make(Env, len(entries))
	e.Set(entries...)
	return e
}

// Set adds NAME=value entries.
func (e Env) Set(entries ...string) {
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			e[name] = value
		}
	}
}

// Default adds those NAME=value entries whose variable is unset.
func (e Env) Default(entries ...string) {
	for name, value := range From(entries) {
		if _, set := e[name]; !set {
			e[name] = value
		}
	}
}

// Remove takes out variables by name.
func (e Env) Remove(names ...string) {
	for _, name := range names {
		delete(e, name)
	}
}

// Names returns the variables' names in order.
func (e Env) Names() []string { return slices.Sorted(maps.Keys(e)) }

// List returns NAME=value entries in order.
func (e Env) List() []string {
	entries := e.Names()
	for i, name := range entries {
		entries[i] = name + "=" + e[name]
	}
	return entries
}

// ForSlot returns Horovod's and torchrun's variables for a rank's place.
func ForSlot(slot hostfile.Slot) []string {
	return slices.Concat(gloo.WorkerEnv(slot), ForTorchrunSlot(slot), []string{"NODE_RANK=" + strconv.Itoa(slot.HostIndex)})
}

// ForTorchrunSlot returns only torchrun's variables for a rank's place.
func ForTorchrunSlot(slot hostfile.Slot) []string {
	return []string{
		"RANK=" + strconv.Itoa(slot.Rank), "WORLD_SIZE=" + strconv.Itoa(slot.Size),
		"LOCAL_RANK=" + strconv.Itoa(slot.LocalRank), "LOCAL_WORLD_SIZE=" + strconv.Itoa(slot.LocalSize),
		"GROUP_RANK=" + strconv.Itoa(slot.HostIndex),
	}
}

// ForInterface returns the variables that keep Gloo to one interface.
func ForInterface(name string) []string {
	return []string{
		"HOROVOD_GLOO_IFACE=" + name,
		"GLOO_SOCKET_IFNAME=" + name,
		"TP_SOCKET_IFNAME=" + name,
	}
}

// BypassProxy adds addresses to no_proxy, if one of the variables in proxies names
// a proxy. Their case does not matter.
func (e Env) BypassProxy(proxies []string, addresses ...string) {
	for name, value := range e {
		if value == "" || !slices.ContainsFunc(proxies, func(proxy string) bool { return strings.EqualFold(name, proxy) }) {
			continue
		}
		list, set := e["no_proxy"] // Python prefers this spelling, and gRPC knows no other
		if !set {
			list = e["NO_PROXY"]
		}
		listed := strings.Split(list, ",")
		missing := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return slices.Contains(listed, address) })
		if list != "*" && len(missing) > 0 {
			e["no_proxy"] = strings.TrimPrefix(list+","+strings.Join(missing, ","), ",")
		}
		return
	}
}
