package job

import (
	"maps"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// startRanks starts the fresh ones among all of a job's slots.
func (a *attempt) startRanks(all, fresh []hostfile.Slot, nodes map[string]*node) []*process {
	if !a.lay(all, slices.Collect(maps.Values(nodes))) {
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
		request := wire.Process{ID: a.register(p), Slot: slot, Claim: a.claims[slot.Rank].id}
		if slot.Rank == 0 && !a.fed && a.Stdin != nil {
			a.fed, request.Stdin, reader = true, true, p
		}
		requests[p.node] = append(requests[p.node], request)
		p.node.ranks, a.Ranks, started[i] = append(p.node.ranks, p), append(a.Ranks, p.record), p
	}
	a.ranks, a.live = append(a.ranks, started...), a.live+len(started)
	for n, processes := range requests {
		n.Send(wire.Start{Layout: n.layout, Processes: processes})
	}
	if reader != nil {
		a.feed(reader)
	}
	return started
}

func (a *attempt) lay(slots []hostfile.Slot, nodes []*node) bool {
	peers, _ := probing(nodes)
	layouts, err := a.Lay(a.Number, slots, peers)
	a.cannotStart(err)
	for i, layout := range layouts {
		nodes[i].layout = layout
	}
	return !a.ending()
}
