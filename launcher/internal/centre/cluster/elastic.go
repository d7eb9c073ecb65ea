package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// This file carries out the orders by which hosts join and leave an elastic job.

// retryWindow is how long a host that could not join keeps its agent. One that is still
// listed is tried again well within it.
const retryWindow = 20 * time.Second

// membership tracks the hosts that are joining or leaving.
type membership struct {
	// tenures holds each host's latest tenure, until the host has left. Only Do uses the map.
	tenures   map[string]*tenure
	notifying atomic.Bool

	// network holds the members that a newcomer is tested against, oldest first.
	networkMu sync.Mutex
	network   []*fleet.Member
}

// tenure is a host's time in the job, from a Join to its Drop.
type tenure struct {
	cancel context.CancelFunc
	// joined is closed when the Join has been answered, and left is closed when the Drop is done.
	joined, left chan struct{}
	// followed is closed by the host's next Join.
	followed chan struct{}
	dropped  bool
	// refused says that the Join failed before the Drop. It is set before joined is closed.
	refused bool
}

func (ms *membership) joiningNames() string {
	var names []string
	for name, t := range ms.tenures {
		if !fleet.IsClosed(t.joined) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return hostfile.Fold(names)
}

func (g *generation) elasticStore() *gloo.Store {
	c := g.cluster
	g.membership.tenures = map[string]*tenure{}
	return gloo.NewElasticStore(gloo.Hooks{
		Ready: func(id gloo.Worker) { c.Tell(run.WorkerReady{Worker: id}) },
		Registered: func(id gloo.Worker, service gloo.Service, err error) {
			if err != nil {
				c.Fleet.Log.Warn().Msgf("ignoring the address that worker %d on %s registered: %v", id.LocalRank, id.Host, err)
			} else {
				c.Tell(run.WorkerRegistered{Worker: id, Service: service})
			}
		},
	})
}

func (g *generation) join(o run.Join) {
	tenures := g.membership.tenures
	maps.DeleteFunc(tenures, func(_ string, t *tenure) bool { return fleet.IsClosed(t.left) })
	ctx, cancel := context.WithCancel(g.starting)
	last := tenures[o.Host.Name]
	t := &tenure{cancel: cancel, joined: make(chan struct{}), left: make(chan struct{}), followed: make(chan struct{})}
	if last != nil {
		close(last.followed)
	}
	tenures[o.Host.Name] = t
	g.tasks.Go(func() {
		defer cancel()
		defer close(t.joined)
		if last != nil && last.dropped {
			<-last.left // its ranks may still be using their grace, and the host's GPUs
		}
		joined := run.Joined{Host: o.Host.Name, Ticket: o.Ticket}
		if err := g.admit(ctx, o.Host); err != nil {
			problems, _ := errors.AsType[fleet.Problems](err)
			joined.Why, t.refused = err.Error(), ctx.Err() == nil
			joined.JobAtFault = slices.ContainsFunc(problems, func(p fleet.Problem) bool { return p.OfJob })
		}
		g.cluster.Tell(joined)
	})
}

// admit takes one host through the start-up.
func (g *generation) admit(ctx context.Context, target hostfile.Host) error {
	c := g.cluster
	ready, err := c.Ready(ctx, fleet.Want{Hosts: []hostfile.Host{target},
		Arrived: func(ready []*fleet.Member) { g.enlist(ready) },
		Complete: func(ctx context.Context, m *fleet.Member) (*plan.Job, error) {
			whole, err := c.WholePlan(ctx, m)
			if _, ofHost := errors.AsType[fleet.Problems](err); err != nil && !ofHost {
				err = fleet.Problems{{Host: m.Name, What: err.Error(), OfJob: true}}
			}
			return whole, err
		}})
	if err != nil {
		return err
	}
	if err := c.assembled(ctx, ready); err != nil {
		return err
	}
	return g.joinNetwork(ctx, ready[0])
}

// joinNetwork tests a host against those that are in the job, and compares it with the oldest.
func (g *generation) joinNetwork(ctx context.Context, m *fleet.Member) error {
	ms := &g.membership
	ms.networkMu.Lock()
	defer ms.networkMu.Unlock()
	members := append(slices.Clone(ms.network), m)
	// The first host has nobody to be tested against, so the others wait for it.
	if len(members) > 1 {
		ms.networkMu.Unlock()
	}
	link, err := m.Plan.JoinNetwork(ctx, fleet.Peers(members), fleet.Prober(members))
	if len(members) > 1 {
		ms.networkMu.Lock()
	}
	m.Link = link
	if err != nil {
		return err
	}
	// Any host may come to have rank 0, but one claim serves all the names of a machine.
	sameMachine := func(other *fleet.Member) bool { return other.Report.Network.Machine == m.Report.Network.Machine }
	if !slices.ContainsFunc(ms.network, sameMachine) {
		if err := m.ClaimChosenPorts(ctx); err != nil {
			return err
		}
	}
	alike := slices.ContainsFunc(ms.network, func(other *fleet.Member) bool {
		return other.Report.Python == m.Report.Python && slices.Equal(other.Report.Warnings, m.Report.Warnings)
	})
	ms.network = append(ms.network, m)
	if alike {
		return nil // Its warnings have been given, for another host.
	}
	g.cluster.compare(slices.Compact([]*fleet.Member{members[0], m}))
	return nil
}

// drop lets a host go once its ranks have had their grace and their output is in. One that
// could not join keeps its agent for the next try.
func (g *generation) drop(o run.Drop) {
	c, ms := g.cluster, &g.membership
	t := ms.tenures[o.Host]
	if t == nil || t.dropped {
		return
	}
	t.dropped = true
	t.cancel()
	for _, r := range g.allRanks() {
		if r.Host.Name == o.Host {
			r.stop()
		}
	}
	c.Fleet.Bus.Wake()
	// The run must hear no more from an agent that it has let go.
	if h := c.forget(o.Host); h != nil {
		h.Send(wire.Stop{Grace: o.Grace})
	}
	g.tasks.Go(func() {
		defer close(t.left)
		<-t.joined
		m := g.member(o.Host)
		if m == nil {
			return
		}
		c.forget(o.Host)
		ms.networkMu.Lock()
		ms.network = slices.DeleteFunc(ms.network, func(other *fleet.Member) bool { return other == m.Member })
		ms.networkMu.Unlock()
		m.store.Close()
		m.Order(wire.Finish{})
		if !t.refused || m.Unfit.Load() || !g.awaitRetry(t, m.Host) {
			fleet.Release(m.Host)
		}
		m.leave()
		g.mu.Lock()
		delete(g.members, o.Host)
		g.mu.Unlock()
		c.Fleet.Sweep(c.Plan)
	})
}

// awaitRetry reports whether the agent of a host that could not join may be of use again.
func (g *generation) awaitRetry(t *tenure, h *fleet.Host) bool {
	select {
	case <-t.followed:
		return true
	case <-g.starting.Done():
		return true // It serves the next attempt, or ends with the fleet.
	case <-h.Gone():
	case <-time.After(retryWindow):
	}
	return false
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
	_ = fleet.Lay(g.attempt, o.Slots, inFleet(members)) // it fails only over TF_CONFIG, which an elastic job lacks
}

// forgetOldRanks keeps a job that runs for days from growing.
func (g *generation) forgetOldRanks() {
	ended := slices.DeleteFunc(g.allRanks(), func(r *rank) bool { return !r.over.Load() })
	g.mu.Lock()
	defer g.mu.Unlock()
	// The run may not have heard of the latest exits yet, so it keeps fewer.
	for _, r := range ended[:max(0, len(ended)-2*run.KeptRanks)] {
		r.stop()
		delete(g.ranks, r.Source.ID)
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
		reply, err := fleet.Call[wire.Reply](g.starting, m.Agent, wire.Exchange{Port: notice.Service.Port, Data: notice.Request(), Limit: maxReply, Timeout: timeout})
		if err == nil {
			err = notice.CheckReply(reply.Data)
		}
		if err != nil {
			g.cluster.Fleet.Log.Debug().Msgf("telling rank 0 of the change: %v", err)
		}
	})
}
