package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// The functions of this file wait for agents, so they run in the background.

// prepare takes a job of fixed size through its start-up.
func (g *generation) prepare(o run.Prepare) run.Input {
	g.hosts, g.size = o.Hosts, len(o.Slots)
	slots, err := g.getReady(o.Slots)
	if err == nil {
		return run.Prepared{Slots: slots}
	}
	problems, _ := errors.AsType[fleet.Problems](err)
	_, toolFailed := errors.AsType[toolError](err)
	_, failedCheck := errors.AsType[unhealthy](err)
	return run.NotPrepared{Why: err.Error(), Unreachable: problems.Unreachable(), ToolFailed: toolFailed && g.plan.Fallback != nil, Unhealthy: failedCheck}
}

func (g *generation) getReady(planned []hostfile.Slot) ([]hostfile.Slot, error) {
	c, ctx := g.cluster, g.starting
	members, err := g.connect(ctx, g.plan.Needed(g.hosts, plan.Used(g.hosts, planned)))
	if err != nil {
		return nil, err
	}
	if err := g.sync(ctx, members).Err(); err != nil {
		return nil, err
	}
	if again, err := g.enterFixed(ctx, members); err != nil {
		return nil, err
	} else if again {
		return g.getReady(planned)
	}
	if err := g.setUp(ctx, members).Err(); err != nil {
		return nil, err
	}
	if err := g.checkHealth(ctx, members); err != nil {
		return nil, err
	}
	if err := g.compare(members); err != nil {
		return nil, err
	}
	if err := g.chooseNetwork(ctx, members); err != nil {
		return nil, err
	}
	// A scheduler that was given the user's own layout may have left hosts out.
	if !slices.ContainsFunc(planned, func(slot hostfile.Slot) bool { return g.member(slot.Host) == nil }) {
		if err := g.lay(planned, members); err != nil {
			return nil, err
		}
	}
	for _, m := range members {
		m.toolLayout = m.layout
	}
	placed, err := g.starter.place(ctx, members, planned)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(placed.slots, planned) {
		if err := g.lay(placed.slots, members); err != nil {
			return nil, err
		}
	}
	if err := g.member(placed.slots[0].Host).claimChosenPorts(ctx).Err(); err != nil {
		return nil, err
	}
	g.claims = placed.claims
	if g.store.Reset(placed.slots); placed.servePMI || g.plan.StandIns.BesidePMI {
		g.servePMI(c.newName(), placed.slots)
	}
	return placed.slots, nil
}

// claimChosenPorts is for rank 0's host. It comes before any rank starts anywhere, as the
// others would join whichever job listens on such a port.
func (m *member) claimChosenPorts(ctx context.Context) fleet.Problems {
	ctx, cancel := m.g.cluster.startTimeout(ctx)
	defer cancel()
	for _, chosen := range m.g.plan.ChosenPorts() {
		_, err := fleet.Call[wire.Reply](ctx, m.host.Agent, wire.ClaimPort{Port: chosen.Port})
		if problems := m.host.problem(err); problems != nil {
			problems[0].Remedy = "choose another in " + chosen.Variable + ", or give --unset " + chosen.Variable + " to have gorun pick a free one"
			return problems
		}
	}
	return nil
}

// connect returns a member for each target, in order. It reaches only the hosts
// that have no agent yet, and lets go of the agents that are no longer needed.
func (g *generation) connect(ctx context.Context, targets []hostfile.Host) ([]*member, error) {
	c := g.cluster
	for _, h := range c.takeSpares(func(name string) bool {
		return slices.ContainsFunc(targets, func(t hostfile.Host) bool { return t.Name == name })
	}) {
		c.enlist(h)
	}
	kept := c.keepOnly(targets)
	p := newParty(slices.DeleteFunc(slices.Clone(targets), func(target hostfile.Host) bool { return kept[target.Name] != nil }))
	if len(p.hosts) > 0 {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		p.giveUp = cancel
		done := c.await(p.awaited)
		err := g.reach.connect(ctx, p)
		done()
		for _, h := range p.arrived() {
			c.enlist(h)
			if kept[h.name] = h; !slices.ContainsFunc(p.hosts, func(target hostfile.Host) bool { return target.Name == h.name }) {
				targets = append(targets, h.target)
			}
		}
		if problems := p.problems(); problems != nil {
			return nil, problems
		} else if err != nil {
			return nil, err
		}
	}
	var members []*member
	for _, target := range targets {
		if h := kept[target.Name]; h != nil {
			members = append(members, g.addMember(h, target))
		}
	}
	return members, nil
}

// enlist makes an agent the one that serves its host.
func (c *Cluster) enlist(h *host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hosts[h.name] = h
}

// agentOf returns the agent that can serve a host for another generation, or nil.
func (c *Cluster) agentOf(name string) *host {
	h := c.serving(name)
	if h == nil || h.leaving.Load() || isClosed(h.gone) {
		return nil
	}
	return h
}

// keepOnly returns the targets' agents by name, once all others have exited.
func (c *Cluster) keepOnly(targets []hostfile.Host) map[string]*host {
	kept := map[string]*host{}
	for _, target := range targets {
		kept[target.Name] = c.agentOf(target.Name)
	}
	c.dismissAndAwait(slices.DeleteFunc(c.allAgents(), func(h *host) bool { return !c.serves(h) || kept[h.name] == h }))
	return kept
}

// sync gives the members the snapshot, if the job has one.
func (g *generation) sync(ctx context.Context, members []*member) fleet.Problems {
	job := g.cluster.snapshots.job
	if job == nil {
		return nil
	}
	defer g.cluster.await(job.Progress)()
	return onAll(members, func(m *member) fleet.Problems { return m.host.problem(m.sync(ctx)) })
}

// setUp has the members check that the job can start there.
func (g *generation) setUp(ctx context.Context, members []*member) fleet.Problems {
	defer g.cluster.awaitText("the hosts to check the directory and the program")()
	alone := allLocal(members)
	return onAll(members, func(m *member) fleet.Problems {
		return m.problems(m.setUp(ctx, site.Request{Alone: alone}))
	})
}

// compare warns of each difference between hosts once in a job.
func (g *generation) compare(members []*member) error {
	warnings, err := g.plan.Compare(peersOf(members))
	for _, warning := range warnings {
		g.cluster.warnOnce(warning)
	}
	return err
}

// chooseNetwork sets the members' links, unless the same agents have chosen them
// already. The probe has time-outs of its own.
func (g *generation) chooseNetwork(ctx context.Context, members []*member) error {
	c := g.cluster
	if slices.EqualFunc(c.linked, members, func(h *host, m *member) bool { return h == m.host }) {
		return nil
	}
	defer c.awaitText("the hosts to reach each other")()
	choices, err := g.plan.ChooseNetwork(ctx, peersOf(members), checkFrom(members))
	c.linked = nil
	for i, choice := range choices {
		h := members[i].host
		if h.link = choice; err == nil {
			c.linked = append(c.linked, h)
		}
		c.Log.Debug().Msgf("%s: network %s (%s)", h.name, choice.Interface, choice.Address)
	}
	return err
}

func checkFrom(members []*member) netprobe.CheckFunc {
	return func(ctx context.Context, from int, request netprobe.Request) (netprobe.Result, error) {
		return fleet.Call[netprobe.Result](ctx, members[from].host.Agent, request)
	}
}

func (g *generation) lay(slots []hostfile.Slot, members []*member) error {
	layouts, err := g.plan.Lay(g.attempt, slots, peersOf(members))
	for i, layout := range layouts {
		members[i].layout = layout
	}
	return err
}

func (g *generation) servePMI(name string, slots []hostfile.Slot) {
	hub := pmi.NewHub(slots, func(number, status int, why string) {
		if r := g.rankNumbered(number); r != nil {
			r.aborted(status, why, time.Now())
		}
	})
	for _, slot := range slots {
		if m := g.member(slot.Host); slot.LocalRank == 0 {
			m.hub.Store(hub.Connect(slot.HostIndex, func(data []byte) { m.host.Send(wire.PMI{Data: data}) }))
		}
	}
	g.pmi = &wire.PMILayout{Name: name, Mapping: hub.Mapping()}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hub = hub
}
