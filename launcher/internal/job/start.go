package job

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// startRanks starts the fresh ones among all of a job's slots.
func (a *attempt) startRanks(all, fresh []hostfile.Slot, nodes map[string]*node) []*process {
	shared, own := a.variables(all, nodes)
	if a.ending() {
		return nil
	}
	if a.launched.IsZero() {
		a.launched = time.Now()
		for _, h := range a.helpers {
			a.passOn(h.held...)
			h.held = nil
		}
	}
	requests := map[*node][]wire.Process{}
	started := make([]*process, len(fresh))
	var reader *process
	for i, slot := range fresh {
		p := &process{node: nodes[slot.Host], slot: slot, output: a.Printer.Open(slot, a.Number)}
		p.record = &outcome.Rank{Rank: slot.Rank, LocalRank: slot.LocalRank, Host: slot.Host, State: outcome.Running, Started: time.Now()}
		request := wire.Process{ID: a.register(p), Slot: slot, Env: own(slot), Claim: a.claims[slot.Rank].id}
		if slot.Rank == 0 && !a.fed && a.Stdin != nil {
			a.fed, request.Stdin, reader = true, true, p
		}
		requests[p.node] = append(requests[p.node], request)
		p.node.ranks, a.Ranks, started[i] = append(p.node.ranks, p), append(a.Ranks, p.record), p
	}
	a.ranks, a.live = append(a.ranks, started...), a.live+len(started)
	for n, processes := range requests {
		start := wire.Start{Env: shared, Bind: a.Bind, Processes: processes,
			Defaults: slices.Concat(a.Defaults, environ.ForInterface(n.link.Interface), n.mpiEnv)}
		if n.host.GPUs != nil {
			start.Env = append(slices.Clip(shared), "CUDA_VISIBLE_DEVICES="+strings.Join(n.host.GPUs, ","))
		}
		n.Send(start)
	}
	if reader != nil {
		a.feed(reader)
	}
	return started
}

// variables returns those that all ranks get, and a function for each one's own.
func (a *attempt) variables(slots []hostfile.Slot, nodes map[string]*node) ([]string, func(hostfile.Slot) []string) {
	master, hosts := nodes[slots[0].Host], 0
	for _, slot := range slots {
		hosts = max(hosts, slot.HostIndex+1)
	}
	shared := environ.From(a.Forced)
	shared.Set(
		"MASTER_ADDR="+master.link.Address, "MASTER_PORT="+strconv.Itoa(master.ready.Ports[0]),
		"GROUP_WORLD_SIZE="+strconv.Itoa(hosts), "TORCHELASTIC_MAX_RESTARTS="+strconv.Itoa(a.MaxRestarts),
		"GORUN_RESTART_COUNT="+strconv.Itoa(a.Number), "TORCHELASTIC_RESTART_COUNT="+strconv.Itoa(a.Number))
	users := environ.From(slices.Concat(a.Env.Forward, a.Env.Set))
	users.Remove(a.Env.Unset...)
	for _, name := range []string{"MASTER_ADDR", "MASTER_PORT"} {
		if users[name] != "" {
			shared[name] = users[name]
		}
	}

	parts := []func(hostfile.Slot) []string{environ.ForSlot}
	if a.PlaceEnv != nil {
		common, own := a.PlaceEnv(slots)
		shared.Set(common...)
		parts = append(parts, own)
	}
	if a.TFConfig {
		own, err := tfConfig(slots, nodes)
		a.cannotStart(err)
		parts = append(parts, own)
	}
	return shared.List(), func(slot hostfile.Slot) (env []string) {
		for _, part := range parts {
			env = append(env, part(slot)...)
		}
		return env
	}
}

func tfConfig(slots []hostfile.Slot, nodes map[string]*node) (func(hostfile.Slot) []string, error) {
	workers := make([]string, len(slots))
	for i, slot := range slots {
		n := nodes[slot.Host]
		ports := n.ready.Ports[1:] // the first is the master's
		if slot.LocalRank >= len(ports) {
			return nil, fmt.Errorf("--tf-config: %s was given more ranks than gorun placed there", slot.Host)
		}
		workers[i] = net.JoinHostPort(n.link.Address, strconv.Itoa(ports[slot.LocalRank]))
	}
	list, err := json.Marshal(workers)
	return func(slot hostfile.Slot) []string {
		return []string{fmt.Sprintf(`TF_CONFIG={"cluster":{"worker":%s},"task":{"type":"worker","index":%d}}`, list, slot.Rank)}
	}, err
}
