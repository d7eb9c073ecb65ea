package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// node is a host whose agent has answered.
type node struct {
	*fleet.Agent
	host hostfile.Host
	// mark is in the environment of the processes that it starts.
	mark   string
	ready  wire.Ready
	link   netprobe.Choice
	layout site.Layout
	ranks  []*process

	// dismissed is set once its going is expected, gone when it has gone, and
	// drained when its output has been printed too.
	dismissed, gone, drained bool
	sweeping                 bool
}

// greet takes a fresh stream. It may be called from any goroutine.
func (a *attempt) greet(ctx context.Context, stream transport.Stream) (*fleet.Agent, error) {
	agent, err := fleet.Greet(ctx, stream)
	if err == nil {
		context.AfterFunc(a.lasting, agent.HangUp)
	}
	return agent, err
}

// adopt serves the agent of a host, which is the index-th of a job of fixed
// size. Stand-ins can reach the agent if listen is set.
func (a *attempt) adopt(agent *fleet.Agent, host hostfile.Host, index int, listen bool) *node {
	n := &node{Agent: agent, host: host, mark: a.id}
	if a.Elastic != nil {
		// Sweeping up after one host must spare another name for the same machine.
		n.mark = fmt.Sprint(a.id, "-", len(a.nodes))
	}
	a.nodes = append(a.nodes, n)
	store := a.store.Connect(func(data []byte) { n.Send(wire.Rendezvous{Data: data}) })
	var hub *pmi.Peer
	if a.hub != nil && index >= 0 {
		hub = a.hub.Connect(index, func(data []byte) { n.Send(wire.PMI{Data: data}) })
	}
	hosts := max(len(a.Hosts), len(a.nodes))
	watch := wire.Watch{Timeout: a.HostTimeout, Rest: wire.Rest(hosts), Window: fleet.Window(hosts)}
	if listen {
		watch.Socket = a.id
	}
	agent.Serve(watch, fleet.Handler{
		Output:  a.print,
		Message: func(frame wire.Frame) error { return a.receive(n, frame, store, hub) },
		Gone: func(why string, silent bool) {
			store.Close()
			a.post(func() { a.nodeGone(n, why, silent) })
		},
		Drained: func() { a.post(func() { n.drained = true }) },
	})
	return n
}

// receive runs on the connection's goroutine.
func (a *attempt) receive(n *node, frame wire.Frame, store *gloo.Peer, hub *pmi.Peer) error {
	switch m := frame.Message.(type) {
	case wire.Rendezvous:
		return store.Receive(m.Data)
	case wire.PMI:
		if hub == nil {
			return errors.New("unexpected PMI message")
		}
		return hub.Receive(m.Data)
	case wire.Exit:
		a.post(func() { a.exited(m, frame.Sent) })
	case wire.Claim:
		a.post(func() { a.claimed(n, m) })
	case wire.Abandoned:
		a.post(func() { a.abandoned(m.ID, frame.Sent) })
	case wire.Aborted:
		a.post(func() { a.aborted(a.process(m.ID), m.Status, m.Why, frame.Sent) })
	case wire.Signal:
		a.post(func() { a.agentSignalled(n, m.Name) })
	default:
		return fmt.Errorf("unexpected message %T", m)
	}
	return nil
}

// agentSignalled tells a scheduler that ends the job from a host that shuts down.
func (a *attempt) agentSignalled(n *node, name string) {
	switch {
	case n.dismissed:
	case a.Scheduled:
		a.interrupt(unix.SignalNum(name), "stopped by "+name+" from the scheduler")
	default:
		a.onLost(n, "is leaving: gorun's agent there received "+name)
	}
}

func (a *attempt) nodeGone(n *node, why string, silent bool) {
	n.gone = true
	if !n.dismissed {
		a.onLost(n, why)
		if !silent && a.Scheduler == nil && len(n.ranks) > 0 {
			a.sweep(n)
		}
	}
	a.forget(n, outcome.Lost)
}

// forget stops waiting for a node's processes.
func (a *attempt) forget(n *node, state outcome.State) {
	for _, p := range n.ranks {
		if p.running() {
			p.record.State, p.record.Ended = state, time.Now()
			a.live--
		}
	}
	for _, h := range a.helpers {
		h.over = h.over || h.node == n
	}
}

func (a *attempt) failOnLoss(n *node, why string) {
	// Nothing depends on a host whose ranks have finished, unless it runs a helper.
	finished := len(n.ranks) > 0 && !slices.ContainsFunc(n.ranks, func(p *process) bool { return p.record.State != outcome.Finished })
	if finished && a.StandIns == nil {
		a.Log.Warn().Msgf("%s %s; its ranks had finished", n.host.Name, why)
		return
	}
	if !slices.Contains(a.lostHosts, n.host.Name) {
		a.lostHosts = append(a.lostHosts, n.host.Name)
		a.end(lostHost(n.host.Name, why))
	}
}

func lostHost(name, why string) *outcome.Ending {
	return &outcome.Ending{Kind: outcome.HostLost, Status: 1, Host: name, At: time.Now(), Message: fmt.Sprintf("lost a host: %s %s", name, why)}
}

// sweep logs in once more, in case the agent and its guard were both killed and
// so left daemons behind.
func (a *attempt) sweep(n *node) {
	const patience = 3 * time.Second
	n.sweeping = true
	a.background(func() func() {
		ctx, cancel := context.WithTimeout(a.lasting, patience)
		defer cancel()
		agent, err := a.dial(ctx, n.host, nil)
		if err == nil {
			defer agent.HangUp()
			agent.Serve(wire.Watch{Timeout: a.HostTimeout}, fleet.Handler{
				Output: func(wire.Output) {}, Message: func(wire.Frame) error { return nil }, Gone: func(string, bool) {}, Drained: func() {},
			})
			_, err = fleet.Call[wire.Reply](ctx, agent, wire.Sweep{JobID: n.mark})
		}
		if err != nil {
			a.Log.Debug().Msgf("%s: not swept: %v", n.host.Name, err)
		}
		return func() { n.sweeping = false }
	})
}

func (a *attempt) broadcast(message any) {
	for _, n := range a.nodes {
		n.Send(message)
	}
}

// headNode starts the head's agent if there is none yet.
func (a *attempt) headNode(listen bool) (*node, error) {
	if a.head != nil {
		return a.head, nil
	}
	ctx, cancel := a.startContext()
	defer cancel()
	stream, err := a.dialer.Local(ctx)
	if err != nil {
		return nil, err
	}
	agent, err := a.greet(ctx, stream)
	if err != nil {
		return nil, err
	}
	a.head = a.adopt(agent, hostfile.Host{Name: agent.Names[len(agent.Names)-1]}, -1, listen)
	_, err = fleet.Call[wire.Ready](ctx, agent, wire.Setup{JobID: a.id, Site: site.Request{Recipe: a.Recipe, Local: true}})
	return a.head, err
}
