package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
)

// The functions of this file wait for agents, so they run in the background.

// prepare takes a job of fixed size through its start-up.
func (g *generation) prepare(o run.Prepare) run.Input {
	g.hosts, g.size = o.Hosts, len(o.Slots)
	slots, err := g.getReady(o.Slots, o.Apart)
	if err == nil {
		return run.Prepared{Slots: slots}
	}
	if cutOff, ok := errors.AsType[cutOffError](err); ok {
		return run.NotPrepared{Why: err.Error(), Unreachable: cutOff.hosts, CutOff: true}
	}
	problems, _ := errors.AsType[fleet.Problems](err)
	_, toolFailed := errors.AsType[fleet.ToolError](err)
	return run.NotPrepared{Why: err.Error(), Unreachable: problems.Unreachable(), ToolFailed: toolFailed && g.plan().Fallback != nil,
		Unhealthy: slices.ContainsFunc(problems, func(p fleet.Problem) bool { return p.Unhealthy })}
}

func (g *generation) getReady(planned []hostfile.Slot, setApart []hostfile.Host) ([]hostfile.Slot, error) {
	c, ctx := g.cluster, g.starting
	members, err := g.readyHosts(ctx, plan.Used(g.hosts, planned), setApart)
	if err != nil {
		return nil, err
	}
	var apart []*fleet.Member
	for _, host := range setApart {
		apart = append(apart, g.member(host.Name).Member)
	}
	members = slices.DeleteFunc(members, func(m *member) bool { return slices.Contains(apart, m.Member) })
	c.compare(inFleet(members))
	ready := append(inFleet(members), apart...)
	if err := c.chooseNetwork(ctx, ready); err != nil {
		return nil, err
	}
	// A scheduler that was given the user's own layout may have left hosts out.
	if !slices.ContainsFunc(planned, func(slot hostfile.Slot) bool { return g.member(slot.Host) == nil }) {
		if err := fleet.Lay(g.attempt, planned, ready); err != nil {
			return nil, err
		}
	}
	for _, m := range members {
		m.toolLayout = m.Layout
	}
	placed, err := g.starter.place(ctx, members, planned)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(placed.slots, planned) {
		if err := fleet.Lay(g.attempt, placed.slots, ready); err != nil {
			return nil, err
		}
	}
	var withRanks []*fleet.Member
	for _, slot := range placed.slots {
		if slot.LocalRank == 0 {
			withRanks = append(withRanks, g.member(slot.Host).Member)
		}
	}
	if err := c.assembled(ctx, withRanks); err != nil {
		return nil, err
	}
	if err := g.member(placed.slots[0].Host).ClaimChosenPorts(ctx); err != nil {
		return nil, err
	}
	for _, hook := range c.Hooks {
		if hook.Before == nil {
			continue
		}
		if err := hook.Before(ctx, withRanks, apart); err != nil {
			return nil, err
		}
	}
	g.claims = placed.claims
	g.store.Reset(placed.slots)
	if placed.servePMI || g.plan().StandIns.BesidePMI {
		g.servePMI(c.Fleet.NewName(), placed.slots)
	}
	return placed.slots, nil
}

// cutOffError is a failed network test that lies with these hosts, which are new to the job.
type cutOffError struct {
	error
	hosts []string
}

// chooseNetwork returns a cutOffError if the job may do better with other spares.
func (c *Cluster) chooseNetwork(ctx context.Context, members []*fleet.Member) error {
	err := c.Fleet.ChooseNetwork(ctx, members)
	if failed, ok := errors.AsType[*netprobe.Error](err); ok {
		if hosts := failed.Newcomers(c.linked); len(hosts) > 0 {
			return cutOffError{err, hosts}
		}
	}
	if err != nil {
		return err
	}
	c.linked = map[string]bool{}
	for _, m := range members {
		c.linked[m.Name] = true
	}
	return nil
}

// compare warns of each difference between hosts once in a job.
func (c *Cluster) compare(members []*fleet.Member) {
	for _, warning := range members[0].Plan.Compare(fleet.Peers(members)) {
		c.warnOnce(warning)
	}
}

// errOtherAgents ends a Ready whose plan, now whole, needs other agents than it has.
var errOtherAgents = errors.New("the backend needs other agents")

// readyHosts makes members of the hosts that get ranks, of any that the backend needs too, and
// of those that are set apart.
func (g *generation) readyHosts(ctx context.Context, used, apart []hostfile.Host) ([]*member, error) {
	c, p := g.cluster, g.plan()
	want := fleet.Want{Plan: p, Hosts: p.Needed(g.hosts, used), Closed: len(apart) == 0}
	wanted := map[string]bool{}
	for _, target := range slices.Concat(want.Hosts, apart) {
		wanted[target.Name] = true
	}
	c.endSpareChecks(func(name string) bool { return wanted[name] })
	c.setAside(wanted)
	g.starter = newStarter(g, &want)
	if want.Step == nil {
		want.Hosts = slices.Concat(want.Hosts, apart)
	}
	want.Complete = func(ctx context.Context, m *fleet.Member) (*plan.Job, error) {
		whole, err := c.WholePlan(ctx, m)
		if err == nil && whole.StandIns != nil && (whole.StandIns.StartsAgents || whole.StandIns.AllHosts) {
			return nil, errOtherAgents
		}
		g.starter = newStarter(g, &want)
		return whole, err
	}
	var members []*member
	want.Arrived = func(ready []*fleet.Member) { members = append(members, g.enlist(ready)...) }
	_, err := c.Ready(ctx, want)
	// A host without ranks has no stand-in to start its agent, so it needs a job step of its own.
	if err == nil && want.Step != nil && len(apart) > 0 {
		_, err = c.Ready(ctx, fleet.Want{Plan: p, Hosts: apart, Arrived: want.Arrived})
	}
	if errors.Is(err, errOtherAgents) {
		for _, m := range members {
			m.leave()
		}
		g.mu.Lock()
		clear(g.members)
		g.mu.Unlock()
		return g.readyHosts(ctx, used, apart)
	}
	return members, err
}

// setAside takes the hosts that an attempt does without out of the job. Their agents stay,
// for the hosts may be spares from now on, or hold files that are wanted at the end.
func (c *Cluster) setAside(wanted map[string]bool) {
	var unfit []*fleet.Host
	for _, h := range c.Fleet.Hosts() {
		if wanted[h.Name] || c.forget(h.Name) == nil {
			continue
		}
		if h.Unfit.Load() {
			unfit = append(unfit, h)
		} else {
			h.Send(wire.Idle{})
		}
	}
	c.Fleet.Release(unfit...)
}

func (g *generation) servePMI(name string, slots []hostfile.Slot) {
	hub := pmi.NewHub(slots, func(number, status int, why string) {
		if r := g.rankNumbered(number); r != nil {
			r.aborted(status, why, time.Now())
		}
	})
	for _, slot := range slots {
		if m := g.member(slot.Host); slot.LocalRank == 0 {
			m.hub.Store(hub.Connect(slot.HostIndex, func(data []byte) { m.Send(wire.PMI{Data: data}) }))
		}
	}
	g.pmi = &wire.PMILayout{Name: name, Mapping: hub.Mapping()}
	g.hub.Store(hub)
}
