package fleet

import (
	"context"
	"slices"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// This file joins members that have been checked into one job.

// Peers returns what the members have reported.
func Peers(members []*Member) []site.Peer {
	peers := make([]site.Peer, len(members))
	for i, m := range members {
		peers[i] = site.Peer{Host: m.Target, Report: m.Report, Link: m.Link}
	}
	return peers
}

// Prober has the member with a given index test its way to others.
func Prober(members []*Member) netprobe.CheckFunc {
	return func(ctx context.Context, from int, request netprobe.Request) (netprobe.Result, error) {
		return Call[netprobe.Result](ctx, members[from].Agent, request)
	}
}

// ChooseNetwork sets the members' links, unless the same agents have chosen them
// already. The probe has time-outs of its own. One goroutine at a time may call it.
func (f *Fleet) ChooseNetwork(ctx context.Context, members []*Member) error {
	if slices.EqualFunc(f.linked, members, func(h *Host, m *Member) bool { return h == m.Host }) {
		return nil
	}
	defer f.AwaitText("the hosts to reach each other")()
	choices, err := members[0].Plan.ChooseNetwork(ctx, Peers(members), Prober(members))
	f.linked = nil
	for i, choice := range choices {
		h := members[i].Host
		h.Link = choice
		if err == nil {
			f.linked = append(f.linked, h)
		}
		f.Log.Debug().Msgf("%s: network %s (%s)", h.Name, choice.Interface, choice.Address)
	}
	return err
}

// Lay gives each member its Layout, for an attempt whose ranks have these slots.
func Lay(attempt int, slots []hostfile.Slot, members []*Member) error {
	layouts, err := members[0].Plan.Lay(attempt, slots, Peers(members))
	for i, layout := range layouts {
		members[i].Layout = layout
	}
	return err
}

// ClaimChosenPorts is for rank 0's host. It comes before any rank starts anywhere, as the
// others would join whichever job listens on such a port.
func (m *Member) ClaimChosenPorts(ctx context.Context) error {
	for _, chosen := range m.Plan.ChosenPorts() {
		_, err := Ask[wire.Reply](ctx, m, wire.ClaimPort{Port: chosen.Port})
		if problems := m.Problem(err); problems != nil {
			problems[0].Remedy = "choose another in " + chosen.Variable + ", or give --unset " + chosen.Variable + " to have gorun pick a free one"
			problems[0].OfJob = !problems[0].Unreachable
			return problems
		}
	}
	return nil
}
