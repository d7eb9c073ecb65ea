package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// member is a host's part in one generation.
type member struct {
	*fleet.Member
	// toolLayout is its Layout before a tool has placed the ranks.
	toolLayout site.Layout
	store      *gloo.Peer
	hub        atomic.Pointer[pmi.Peer]
	// ranks counts the ranks that its agent was asked to start, and quiet has the agent's latest report.
	ranks atomic.Int64
	quiet chan wire.Quiet
}

// enlist makes members of the hosts that were reached. From now on the run is told if one is lost.
func (g *generation) enlist(ready []*fleet.Member) (members []*member) {
	c := g.cluster
	for _, r := range fleet.Reached(ready) {
		m := &member{Member: r, quiet: make(chan wire.Quiet, 1), store: g.store.Connect(func(data []byte) { r.Send(wire.Rendezvous{Data: data}) })}
		members = append(members, m)
		g.mu.Lock()
		g.members[m.Name] = m
		g.mu.Unlock()
		c.mu.Lock()
		c.serving[m.Name] = m.Host
		c.mu.Unlock()
	}
	return members
}

func (g *generation) member(name string) *member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members[name]
}

func (g *generation) allMembers() []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.members))
}

// leave detaches the host from the generation, whose memory can then be freed.
func (m *member) leave() {
	m.store.Close()
	m.OnClaim(wire.Listen{}, nil)
}

// finish returns when nothing of the ranks is left on the host. Only another generation needs
// the agent's answer, so after the final one the agent's report that all is quiet will do.
func (m *member) finish(final bool) {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		m.Order(wire.Finish{})
	}()
	for {
		select {
		case <-answered:
			return
		case quiet := <-m.quiet:
			if final && int64(quiet.Ranks) == m.ranks.Load() {
				return
			}
		}
	}
}

func inFleet(members []*member) (ready []*fleet.Member) {
	for _, m := range members {
		ready = append(ready, m.Member)
	}
	return ready
}

// serves reports whether the agent's fate concerns the run.
func (c *Cluster) serves(h *fleet.Host) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serving[h.Name] == h && !h.Dismissed()
}

// forget stops reporting a host to the run. It returns the agent that served it, or nil.
func (c *Cluster) forget(name string) *fleet.Host {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.serving[name]
	delete(c.serving, name)
	return h
}

// memberOn returns an agent's part in the current generation, or nil.
func (c *Cluster) memberOn(h *fleet.Host) (*generation, *member) {
	if g := c.generation.Load(); g != nil {
		if m := g.member(h.Name); m != nil && m.Host == h {
			return g, m
		}
	}
	return nil, nil
}

// observer is a cluster's fleet.Observer.
type observer struct{ *Cluster }

func (o observer) Lost(h *fleet.Host, why string) {
	if _, m := o.memberOn(h); m != nil {
		m.store.Close()
	}
	if o.serves(h) {
		o.Tell(run.HostGone{Loss: outcome.Loss{Host: h.Name, Why: why, InStep: h.InStep}})
	}
}

func (o observer) Received(h *fleet.Host, frame wire.Frame) error {
	if signal, ok := frame.Message.(wire.Signal); ok {
		if o.serves(h) {
			h.Unfit.Store(true)
			o.Tell(run.AgentSignalled{Signal: outcome.AgentSignal{
				Host: h.Name, Signal: signal.Name, Status: 128 + int(unix.SignalNum(signal.Name)), Scheduled: h.Scheduled()}})
		}
		return nil
	}
	if g, m := o.memberOn(h); m != nil {
		return g.receive(m, frame)
	}
	return nil
}

// receive handles an agent's messages about the generation.
func (g *generation) receive(m *member, frame wire.Frame) error {
	c := g.cluster
	switch message := frame.Message.(type) {
	case wire.Rendezvous:
		return m.store.Receive(message.Data)
	case wire.PMI:
		if hub := m.hub.Load(); hub != nil {
			return hub.Receive(message.Data)
		}
		return errors.New("unexpected PMI message")
	case wire.Started:
		g.started(m, message)
	case wire.Quiet:
		select {
		case <-m.quiet:
		default:
		}
		m.quiet <- message // Only this goroutine sends.
	case wire.InputTaken:
		if r := g.reader.Load(); r != nil && r.Source.ID == message.ID {
			c.stdin.Read(message.Bytes)
		}
	case wire.Abandoned:
		c.Tell(run.StandInKilled{ID: message.ID, At: frame.Sent})
	case wire.Aborted:
		if r := g.rank(message.ID); r != nil {
			r.aborted(message.Status, message.Why, frame.Sent)
		}
	default:
		if !slices.ContainsFunc(c.Hooks, func(hook Hook) bool { return hook.Received != nil && hook.Received(message) }) {
			return fmt.Errorf("unexpected message %T", message)
		}
	}
	return nil
}
