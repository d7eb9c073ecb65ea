package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// elastic carries out the orders of a gloo.Membership, and tells it the results.
type elastic struct {
	*attempt
	membership *gloo.Membership
	// members are the hosts that can take workers, and joining those on their way.
	members map[string]*node
	joining map[string]*party
	workers map[gloo.Worker]*process
	// failures are those of the current round.
	failures []*outcome.Ending
	// complaints holds the last reason why each host could not join.
	complaints map[string]string
	notifying  bool
	over       bool

	// network holds the hosts that a newcomer is tested against, oldest first.
	networkMu sync.Mutex
	network   []*node
}

func (a *attempt) runElastic() {
	e := &elastic{attempt: a, membership: gloo.NewMembership(a.Elastic.Rules), members: map[string]*node{},
		joining: map[string]*party{}, workers: map[gloo.Worker]*process{}, complaints: map[string]string{}}
	a.store = gloo.NewElasticStore(gloo.Hooks{
		Ready: func(id gloo.Worker) { a.post(func() { e.membership.Ready(time.Now(), id) }) },
		Registered: func(id gloo.Worker, service gloo.Service, err error) {
			if err != nil {
				a.Log.Warn().Msgf("ignoring the address that worker %d on %s registered: %v", id.LocalRank, id.Host, err)
			} else {
				a.post(func() { e.membership.Registered(id, service) })
			}
		},
	})
	hosts := a.Hosts
	if a.Elastic.Discovery != "" {
		if !a.during("the host discovery script", func(ctx context.Context) (err error) {
			hosts, err = a.discover(ctx)
			return err
		}) {
			return
		}
		go a.keepDiscovering(func(hosts []hostfile.Host) { a.post(func() { e.membership.Discovered(hosts) }) })
	}
	e.membership.Discovered(hosts)
	a.onExit, a.onLost, a.onStep = e.exited, e.lost, e.step
	e.step()
	a.await(forever, e.awaited, func() bool { return e.over || a.ending() })
	e.over = true
}

func (e *elastic) awaited() string {
	if !e.launched.IsZero() {
		return e.absent()
	}
	var names []string
	for name := range e.joining {
		names = append(names, name)
	}
	return hostfile.Fold(names)
}

func (e *elastic) exited(p *process) {
	id := gloo.WorkerOf(p.slot)
	if e.workers[id] != p || e.over {
		return
	}
	delete(e.workers, id)
	why := ""
	if p.record.State != outcome.Finished {
		why = cmp.Or(p.exit.Error, outcome.Exited(p.exit.Status, p.exit.Signal))
	}
	if !e.membership.Exited(time.Now(), id, why) {
		p.record.State = outcome.Stopped // a dismissed worker exits with an error
	} else if why != "" {
		e.failures = append(e.failures, p.failure())
	}
}

func (e *elastic) lost(n *node, why string) {
	name := n.host.Name
	if n == e.head {
		e.failOnLoss(n, why)
	}
	if e.members[name] != n || e.over {
		return
	}
	e.disconnect(name, outcome.Lost)
	if e.membership.Lost(time.Now(), name, why) {
		e.failures = append(e.failures, lostHost(name, why))
	}
}

func (e *elastic) disconnect(name string, state outcome.State) {
	delete(e.joining, name)
	if n := e.members[name]; n != nil {
		delete(e.members, name)
		e.drop(n)
		e.forget(n, state)
		for _, p := range n.ranks {
			if id := gloo.WorkerOf(p.slot); e.workers[id] == p {
				delete(e.workers, id)
			}
		}
	}
}

// drop lets a node go once its last output is in.
func (e *elastic) drop(n *node) {
	used := len(n.ranks) > 0
	e.background(func() func() {
		e.networkMu.Lock()
		e.network = slices.DeleteFunc(e.network, func(other *node) bool { return other == n })
		e.networkMu.Unlock()
		if used {
			ctx, cancel := context.WithTimeout(e.lasting, patience)
			defer cancel()
			_, _ = fleet.Call[wire.Reply](ctx, n.Agent, wire.Finish{}) // it is let go either way
		}
		return func() { e.dismiss(n) }
	})
}

func (e *elastic) step() {
	if e.over || e.ending() {
		return
	}
	orders := e.membership.Step(time.Now())
	for _, warning := range orders.Warnings {
		e.Log.Warn().Msg(warning)
	}
	for _, note := range orders.Notes {
		e.Log.Info().Msg(note)
	}
	for _, name := range orders.Disconnect {
		e.disconnect(name, outcome.Stopped)
	}
	for _, host := range orders.Connect {
		e.joining[host.Name] = e.reach([]hostfile.Host{host}, func(p *party) { e.post(func() { e.reached(p) }) })
	}
	for _, id := range orders.Stop {
		if p := e.workers[id]; p != nil {
			p.node.Send(wire.Stop{IDs: []int{p.id}, Grace: e.Grace})
		}
	}
	for _, id := range orders.Dismiss {
		e.store.Dismiss(id)
	}
	if orders.Round != nil {
		e.begin(orders.Round)
	}
	if orders.Notice != nil {
		e.notify(*orders.Notice)
	}
	if orders.End != nil {
		e.conclude(*orders.End)
	}
}

func (e *elastic) begin(round *gloo.Round) {
	e.failures = nil
	e.store.Reset(round.Slots)
	for _, slot := range round.Keep {
		p := e.workers[gloo.WorkerOf(slot)]
		p.slot, p.record.Rank = slot, slot.Rank
		e.store.Assign(slot)
	}
	for _, p := range e.startRanks(round.Slots, round.Start, e.members) {
		e.workers[gloo.WorkerOf(p.slot)] = p
	}
}

// notify tells rank 0 of a change. The membership repeats it until it is heeded.
func (e *elastic) notify(notice gloo.Notice) {
	const timeout, maxReply = 5 * time.Second, 4 << 10
	n := e.members[notice.Host]
	if n == nil || e.notifying {
		return
	}
	e.notifying = true
	e.background(func() func() {
		reply, err := fleet.Call[wire.Reply](e.lasting, n.Agent, wire.Exchange{Port: notice.Service.Port, Data: notice.Request(), Limit: maxReply, Timeout: timeout})
		if err = cmp.Or(err, notice.CheckReply(reply.Data)); err != nil {
			e.Log.Debug().Msgf("telling rank 0 of the change: %v", err)
		}
		return func() { e.notifying = false }
	})
}

func (e *elastic) conclude(end gloo.End) {
	e.over = true
	if cause := outcome.Blame(e.failures); end.ByFailure && cause != nil {
		e.Log.Error().Msg(end.Why)
		e.end(cause)
	} else if end.Why != "" {
		e.end(&outcome.Ending{Kind: outcome.ElasticFailed, Status: 1, Message: end.Why})
	}
}

// reached takes a host through the rest of its start-up.
func (e *elastic) reached(p *party) {
	n := p.nodes[0]
	if n == nil {
		e.joined(p, cmp.Or(p.err, p.problems().Err()))
		return
	}
	setup := e.setupFor(n)
	e.background(func() func() {
		ctx, cancel := e.startContext()
		defer cancel()
		err := n.prepare(ctx, setup).Err()
		if err == nil {
			err = e.joinNetwork(n)
		}
		return func() { e.joined(p, err) }
	})
}

func (e *elastic) joinNetwork(n *node) (err error) {
	e.networkMu.Lock()
	members := slices.Clone(e.network)
	// The first host has nobody to be tested against, so the others wait for it.
	if len(members) > 0 {
		e.networkMu.Unlock()
	}
	hosts, check := probing(append(members, n))
	n.link, err = e.JoinNetwork(e.starting, hosts, check)
	if len(members) > 0 {
		e.networkMu.Lock()
	}
	defer e.networkMu.Unlock()
	if err == nil {
		e.network = append(e.network, n)
	}
	return err
}

func (e *elastic) joined(p *party, err error) {
	name, n := p.hosts[0].Name, p.nodes[0]
	wanted := e.joining[name] == p && !e.over
	if err == nil && n.gone {
		err = fmt.Errorf("%s: %w", name, fleet.ErrGone)
	}
	if n != nil && (err != nil || !wanted) {
		e.drop(n)
	}
	if !wanted {
		return
	}
	delete(e.joining, name)
	switch {
	case err == nil:
		e.members[name] = n
		delete(e.complaints, name)
		e.membership.Joined(name)
	case n != nil && len(n.ready.Problems) > 0 && e.launched.IsZero():
		e.cannotStart(err) // waiting would not bring a missing program
	default:
		if why := err.Error(); e.complaints[name] != why {
			e.complaints[name] = why
			e.Log.Warn().Msgf("a host cannot join, and will be tried again: %s", strings.TrimSpace(why))
		}
		e.membership.Lost(time.Now(), name, "cannot join")
	}
}
