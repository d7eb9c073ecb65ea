package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/nested"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/snapshot"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// member is a host's part in one generation.
type member struct {
	g    *generation
	host *host
	// target has as many slots as the host gets ranks.
	target hostfile.Host
	entry  wire.Entry
	report site.Report
	// copy is zero without --sync.
	copy snapshot.Copy
	// layout is for its ranks. toolLayout is the same before a tool has placed them.
	layout, toolLayout site.Layout
	store              *gloo.Peer
	hub                atomic.Pointer[pmi.Peer]
}

func (g *generation) addMember(h *host, target hostfile.Host) *member {
	m := &member{g: g, host: h, target: target, store: g.store.Connect(func(data []byte) { h.Send(wire.Rendezvous{Data: data}) })}
	h.member.Store(m)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[h.name] = m
	return m
}

func (g *generation) member(name string) *member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members[name]
}

// leave detaches the host from the generation, whose memory can then be freed.
func (m *member) leave() {
	m.store.Close()
	m.host.member.CompareAndSwap(m, nil)
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	m.host.claim = nil
}

func (m *member) local() bool { return m.host.Route.Via == transport.ViaLocal }

func allLocal(members []*member) bool {
	return !slices.ContainsFunc(members, func(m *member) bool { return !m.local() })
}

// setUp begins the generation on the host. An agent that has not answered in time
// may yet do so, and is not used for another generation.
func (m *member) setUp(ctx context.Context, request site.Request) (err error) {
	if err := m.sync(ctx); err != nil {
		return err
	}
	if err := m.enter(ctx, nil); err != nil || m.entry.Failure != "" {
		return err
	}
	request.Recipe, request.Host, request.Local = m.g.plan.Recipe, m.target, m.local()
	m.moveIntoCopy(&request)
	defer m.reportAsSent()
	ctx, cancel := m.g.cluster.startTimeout(ctx)
	defer cancel()
	if m.report, err = fleet.Call[site.Report](ctx, m.host.Agent, wire.Setup{Request: request}); ctx.Err() != nil && err != nil {
		m.host.leaving.Store(true)
	}
	return err
}

// problems lists what setUp found, given its error.
func (m *member) problems(err error) fleet.Problems {
	problems := m.host.problem(err)
	for _, p := range m.report.Problems {
		problems = append(problems, fleet.Problem{Host: m.host.name, What: p.What, Remedy: p.Reconsider(m.g.plan.Dir, m.g.plan.Command, m.local())})
	}
	return problems
}

func peersOf(members []*member) []site.Peer {
	peers := make([]site.Peer, len(members))
	for i, m := range members {
		peers[i] = site.Peer{Host: m.target, Report: m.report, Link: m.host.link}
	}
	return peers
}

// receive handles an agent's messages about the generation.
func (m *member) receive(frame wire.Frame) error {
	g := m.g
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
	case wire.InputTaken:
		if r := g.reader.Load(); r != nil && r.source.ID == message.ID {
			g.cluster.stdin.Read(message.Bytes)
		}
	case nested.Found:
		// One rank alone may run a job of its own, such as an evaluation after training.
		if r := g.rank(message.ID); r != nil && g.nested.Add(1) == 2 {
			g.cluster.Tell(run.Overruled{Status: 1, Why: fmt.Sprintf("rank %d on %s, like another rank before it, %s", r.number.Load(), m.host.name, message.Why)})
		}
	case wire.Abandoned:
		g.cluster.Tell(run.StandInKilled{ID: message.ID, At: frame.Sent})
	case wire.Aborted:
		if r := g.rank(message.ID); r != nil {
			r.aborted(message.Status, message.Why, frame.Sent)
		}
	default:
		return fmt.Errorf("unexpected message %T", message)
	}
	return nil
}
