package job

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// The functions of this file wait for agents, so they run in the background.

// onAll calls f for all nodes at once, and gathers their problems in order.
func onAll(nodes []*node, f func(*node) fleet.Problems) fleet.Problems {
	problems := make([]fleet.Problems, len(nodes))
	var group sync.WaitGroup
	for i, n := range nodes {
		group.Go(func() { problems[i] = f(n) })
	}
	group.Wait()
	return slices.Concat(problems...)
}

func (n *node) problem(err error) fleet.Problems {
	if err == nil {
		return nil
	}
	return fleet.Problems{{Host: n.host.Name, What: err.Error(), Unreachable: errors.Is(err, fleet.ErrGone)}}
}

func (a *attempt) setupFor(n *node) wire.Setup {
	// The rendezvous is served on every backend: a Horovod that has only Gloo,
	// and that no inspection saw, would otherwise run as jobs of one rank.
	setup := wire.Setup{JobID: n.mark, Rendezvous: true, Site: site.Request{Recipe: a.Recipe, Host: n.host, Local: n.Route.Via == transport.ViaLocal}}
	setup.Site.Alone = setup.Site.Local && a.Elastic == nil && len(a.Hosts) == 1
	if a.hub != nil {
		setup.PMI = &wire.Layout{Mapping: a.mapping, Size: a.NumProc, LocalSize: n.host.Slots}
	}
	return setup
}

// prepare has a host check that the job can start there.
func (n *node) prepare(ctx context.Context, setup wire.Setup) fleet.Problems {
	var err error
	n.ready, err = fleet.Call[wire.Ready](ctx, n.Agent, setup)
	problems := n.problem(err)
	for _, p := range n.ready.Problems {
		problems = append(problems, fleet.Problem{Host: n.host.Name, What: p.What, Remedy: p.Remedy})
	}
	return problems
}

func probing(nodes []*node) (hosts []site.Peer, check netprobe.CheckFunc) {
	for _, n := range nodes {
		hosts = append(hosts, site.Peer{Host: n.host, Report: n.ready.Report, Link: n.link})
	}
	return hosts, func(ctx context.Context, from int, request netprobe.Request) (netprobe.Result, error) {
		return fleet.Call[netprobe.Result](ctx, nodes[from].Agent, request)
	}
}

// chooseNetwork sets the nodes' links. The probe has time-outs of its own.
func (a *attempt) chooseNetwork(nodes []*node) error {
	hosts, check := probing(nodes)
	warnings, err := a.Compare(hosts)
	for _, warning := range warnings {
		a.Log.Warn().Msg(warning)
	}
	if err != nil {
		return err
	}
	choices, err := a.ChooseNetwork(a.starting, hosts, check)
	for i, choice := range choices {
		nodes[i].link = choice
		a.Log.Debug().Msgf("%s: network %s (%s)", nodes[i].host.Name, choice.Interface, choice.Address)
	}
	return err
}
