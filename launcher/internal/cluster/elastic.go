package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// This file carries out the orders by which hosts join and leave an elastic job.

// membership is the hosts that are on their way in or out.
type membership struct {
	// visits holds each host's latest, until it has left. Only Do uses the map.
	visits    map[string]*visit
	notifying atomic.Bool

	// network holds the members that a newcomer is tested against, oldest first.
	networkMu sync.Mutex
	network   []*member
}

// visit is a host's time in the job, from a Join to its Drop.
type visit struct {
	cancel context.CancelFunc
	// joined is closed when the Join has been answered, and left when the Drop is done.
	joined, left chan struct{}
	dropped      bool
}

func (ms *membership) joiningNames() string {
	var names []string
	for name, v := range ms.visits {
		if !isClosed(v.joined) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return hostfile.Fold(names)
}

func (g *generation) elasticStore() *gloo.Store {
	c := g.cluster
	g.membership.visits = map[string]*visit{}
	return gloo.NewElasticStore(gloo.Hooks{
		Ready: func(id gloo.Worker) { c.Tell(run.WorkerReady{Worker: id}) },
		Registered: func(id gloo.Worker, service gloo.Service, err error) {
			if err != nil {
				c.Log.Warn().Msgf("ignoring the address that worker %d on %s registered: %v", id.LocalRank, id.Host, err)
			} else {
				c.Tell(run.WorkerRegistered{Worker: id, Service: service})
			}
		},
	})
}

func (g *generation) join(o run.Join) {
	visits := g.membership.visits
	maps.DeleteFunc(visits, func(_ string, v *visit) bool { return isClosed(v.left) })
	ctx, cancel := context.WithCancel(g.starting)
	last, v := visits[o.Host.Name], &visit{cancel: cancel, joined: make(chan struct{}), left: make(chan struct{})}
	visits[o.Host.Name] = v
	g.tasks.Go(func() {
		defer cancel()
		defer close(v.joined)
		if last != nil && last.dropped {
			<-last.left // its ranks may still be using their grace, and the host's GPUs
		}
		joined := run.Joined{Host: o.Host.Name, Ticket: o.Ticket}
		m, err := g.admit(ctx, o.Host)
		if err != nil {
			joined.Why, joined.JobAtFault = err.Error(), m != nil && len(m.report.Problems) > 0
		}
		g.cluster.Tell(joined)
	})
}

// admit takes one host through the start-up.
func (g *generation) admit(ctx context.Context, target hostfile.Host) (*member, error) {
	c := g.cluster
	h := c.agentOf(target.Name)
	if h == nil {
		p := newParty([]hostfile.Host{target})
		if err := cmp.Or(g.reach.connect(ctx, p), p.problems().Err()); err != nil {
			return nil, err
		}
		h = p.arrived()[0]
		c.enlist(h)
	}
	m := g.addMember(h, target)
	if err := g.enterElastic(ctx, m); err != nil {
		return m, err
	}
	if err := m.problems(m.setUp(ctx, site.Request{})).Err(); err != nil {
		return m, err
	}
	if err := m.checkHealth(ctx).Err(); err != nil {
		return m, err
	}
	return m, g.joinNetwork(ctx, m)
}

func (g *generation) joinNetwork(ctx context.Context, m *member) (err error) {
	ms := &g.membership
	ms.networkMu.Lock()
	defer ms.networkMu.Unlock()
	members := append(slices.Clone(ms.network), m)
	// The first host has nobody to be tested against, so the others wait for it.
	if len(members) > 1 {
		ms.networkMu.Unlock()
	}
	link, err := g.plan.JoinNetwork(ctx, peersOf(members), checkFrom(members))
	if len(members) > 1 {
		ms.networkMu.Lock()
	}
	if m.host.link = link; err == nil {
		ms.network = append(ms.network, m)
	}
	return err
}

// drop lets a host go once its ranks have had their grace and their output is in.
func (g *generation) drop(o run.Drop) {
	c, ms := g.cluster, &g.membership
	v := ms.visits[o.Host]
	if v == nil || v.dropped {
		return
	}
	v.dropped = true
	v.cancel()
	for _, r := range g.allRanks() {
		if r.host.name == o.Host {
			r.stop()
		}
	}
	c.Bus.Wake()
	// The run must hear no more from an agent that it has let go.
	if h := c.serving(o.Host); h != nil {
		c.forget(h)
		h.Send(wire.Stop{Grace: o.Grace})
	}
	g.tasks.Go(func() {
		defer close(v.left)
		<-v.joined
		m := g.member(o.Host)
		if m == nil {
			return
		}
		c.forget(m.host)
		ms.networkMu.Lock()
		ms.network = slices.DeleteFunc(ms.network, func(other *member) bool { return other == m })
		ms.networkMu.Unlock()
		m.store.Close()
		m.host.order(wire.Finish{})
		m.host.dismiss()
		awaitGone(m.host)
		m.leave()
		g.mu.Lock()
		delete(g.members, o.Host)
		g.mu.Unlock()
		c.sweep()
	})
}

func (g *generation) regroup(o run.Regroup) {
	g.forgetOldRanks()
	g.store.Reset(o.Slots)
	for _, kept := range o.Keep {
		g.rank(kept.ID).number.Store(int64(kept.Slot.Rank))
		g.store.Assign(kept.Slot)
	}
	var members []*member
	for _, slot := range o.Slots {
		if slot.LocalRank == 0 {
			members = append(members, g.member(slot.Host))
		}
	}
	_ = g.lay(o.Slots, members) // it fails only over TF_CONFIG, which an elastic job has not
}

// forgetOldRanks keeps a job that runs for days from growing.
func (g *generation) forgetOldRanks() {
	ended := slices.DeleteFunc(g.allRanks(), func(r *rank) bool { return !r.over.Load() })
	g.mu.Lock()
	defer g.mu.Unlock()
	// The run may not have heard of the latest exits yet, so it keeps fewer.
	for _, r := range ended[:max(0, len(ended)-2*run.KeptRanks)] {
		r.stop()
		delete(g.ranks, r.source.ID)
	}
}

// notify tells rank 0 of a change. The membership repeats it until it is heeded.
func (g *generation) notify(notice gloo.Notice) {
	const timeout, maxReply = 5 * time.Second, 4 << 10
	m := g.member(notice.Host)
	if m == nil || g.membership.notifying.Swap(true) {
		return
	}
	g.tasks.Go(func() {
		defer g.membership.notifying.Store(false)
		reply, err := fleet.Call[wire.Reply](g.starting, m.host.Agent, wire.Exchange{Port: notice.Service.Port, Data: notice.Request(), Limit: maxReply, Timeout: timeout})
		if err = cmp.Or(err, notice.CheckReply(reply.Data)); err != nil {
			g.cluster.Log.Debug().Msgf("telling rank 0 of the change: %v", err)
		}
	})
}
