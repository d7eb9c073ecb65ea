package cluster

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/snapshot"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// A process is a rank or a tool, as its host's connection sees it. The methods are
// called in the order of the agent's messages, and must not wait for the console.
type process interface {
	// printed takes output, and returns what publishes it, or nil.
	printed(wire.Output) (show func())
	exited(exit wire.Exit, at time.Time)
	// lost is called if its exit or the end of its output will now never come.
	lost()
}

// host is an agent that has answered.
type host struct {
	*fleet.Agent
	cluster *Cluster
	origin
	// mark is in the environment of the processes that it starts.
	mark string
	// scratch is the last directory that it was asked to make for an mpirun, or nil.
	scratch atomic.Pointer[string]
	// link is the interface that its ranks use.
	link netprobe.Choice
	// member is its part in the current generation, if it has one.
	member atomic.Pointer[member]
	// stopping counts its ranks that were told to stop and may print more. While
	// there are any, its output waits for no reader.
	stopping atomic.Int64
	// used is set once it has had a rank, leaving once it is unfit for another
	// generation, and dismissed once its going is expected.
	used, leaving, dismissed atomic.Bool
	// gone is closed when the connection has ended and the run knows, and drained
	// when the last output has been published too.
	gone, drained chan struct{}

	mu sync.Mutex
	// processes is nil once it is drained.
	processes map[int]*tracked
	// claim hears of its stand-ins, and may be nil.
	claim func(*host, wire.Claim)
}

// origin is how an agent came to be.
type origin struct {
	name string
	// target is the host that was reached, and is zero for an agent that only runs tools.
	target hostfile.Host
	// scheduled says that a scheduler started it, and inStep that it did so by way of
	// the stand-ins, whose job step the agent cannot outlast.
	scheduled, inStep bool
}

// tracked is a process of which more will be heard.
type tracked struct {
	process
	exited, silent bool
}

// adopt serves an agent until its connection ends.
func (c *Cluster) adopt(agent *fleet.Agent, from origin) *host {
	h := &host{Agent: agent, cluster: c, origin: from, mark: c.newName(),
		gone: make(chan struct{}), drained: make(chan struct{}), processes: map[int]*tracked{}}
	c.mu.Lock()
	c.agents[h] = true
	hosts := max(len(c.Plan.Hosts), len(c.agents))
	c.mu.Unlock()
	release := context.AfterFunc(c.lasting, agent.HangUp)
	agent.Serve(
		wire.Watch{Timeout: c.Plan.HostTimeout, Rest: wire.Rest(hosts), Window: fleet.Window(hosts), JobID: c.JobID, Mark: h.mark},
		fleet.Handler{Output: h.output, Message: h.receive, Gone: h.went, Drained: func() {
			release()
			h.drain()
		}})
	return h
}

// localAgent starts an agent on this machine that runs a tool, and no rank.
func (c *Cluster) localAgent(ctx context.Context) (*host, error) {
	stream, err := c.Dialer.Local(ctx)
	if err != nil {
		return nil, err
	}
	agent, err := fleet.Greet(ctx, stream)
	if err != nil {
		return nil, err
	}
	return c.adopt(agent, origin{name: agent.Names[len(agent.Names)-1]}), nil
}

// track reports whether the agent is still there to start a process.
func (h *host) track(id int, p process) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.processes != nil {
		h.processes[id] = &tracked{process: p}
	}
	return h.processes != nil
}

// process returns the one with that id, or nil, and notes what has now ended.
func (h *host) process(id int, exited, silent bool) process {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.processes[id]
	if p == nil {
		return nil
	}
	if p.exited, p.silent = p.exited || exited, p.silent || silent; p.exited && p.silent {
		delete(h.processes, id)
	}
	return p.process
}

func (h *host) output(m wire.Output) (show func()) {
	if p := h.process(m.ID, false, len(m.Data) == 0); p != nil {
		return p.printed(m)
	}
	return nil
}

func (h *host) receive(frame wire.Frame) error {
	switch m := frame.Message.(type) {
	case wire.Exit:
		if p := h.process(m.ID, true, false); p != nil {
			p.exited(m, frame.Sent)
		}
	case wire.Asking:
		if r, ok := h.process(m.ID, false, false).(*rank); ok {
			h.cluster.keyboard.asked(r, m.State)
		}
	case wire.Claim:
		h.mu.Lock()
		claim := h.claim
		h.mu.Unlock()
		if claim != nil {
			claim(h, m)
		}
	case wire.Signal:
		if h.cluster.serves(h) {
			signal := outcome.AgentSignal{Host: h.name, Signal: m.Name, Status: 128 + int(unix.SignalNum(m.Name)), Scheduled: h.scheduled}
			h.leaving.Store(true)
			h.cluster.Tell(run.AgentSignalled{Signal: signal})
		}
	default:
		if member := h.member.Load(); member != nil {
			return member.receive(frame)
		}
	}
	return nil
}

// onClaim sets who hears of the host's stand-ins, and has the agent listen for them.
func (h *host) onClaim(socket string, claim func(*host, wire.Claim)) {
	h.mu.Lock()
	h.claim = claim
	h.mu.Unlock()
	h.Send(wire.Listen{Socket: socket})
}

// serving returns the agent of one of the job's hosts, or nil.
func (c *Cluster) serving(name string) *host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hosts[name]
}

func (c *Cluster) serves(h *host) bool { return c.serving(h.name) == h }

// forget reports whether the agent was serving one of the job's hosts until now.
func (c *Cluster) forget(h *host) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	served := c.hosts[h.name] == h
	if served {
		delete(c.hosts, h.name)
	}
	return served
}

func (h *host) went(why string, silent bool) {
	defer close(h.gone)
	c := h.cluster
	if member := h.member.Load(); member != nil {
		member.store.Close()
	}
	h.mu.Lock()
	var tools []*tool
	for _, p := range h.processes {
		if t, ok := p.process.(*tool); ok {
			tools = append(tools, t)
		}
	}
	h.mu.Unlock()
	if h.used.Load() && !h.dismissed.Load() && !silent {
		c.mu.Lock()
		c.unswept = append(c.unswept, h)
		c.mu.Unlock()
	}
	if c.forget(h) {
		c.Tell(run.HostGone{Loss: outcome.Loss{Host: h.name, Why: why, InStep: h.inStep}})
	}
	for _, t := range tools {
		t.exited(wire.Exit{Status: 1, Error: "gorun's agent there " + why}, time.Now())
	}
}

func (h *host) drain() {
	h.mu.Lock()
	left := h.processes
	h.processes = nil
	h.mu.Unlock()
	for _, p := range left {
		p.lost()
	}
	c := h.cluster
	c.mu.Lock()
	delete(c.agents, h)
	c.mu.Unlock()
	close(h.drained)
}

// dismiss tells an agent to end all that it started, and to exit.
func (h *host) dismiss() {
	h.cluster.forget(h)
	h.dismissed.Store(true)
	h.Send(wire.Quit{})
}

// order makes a call that is answered when the work is done. An agent that goes
// first has been reported to the run by the time this returns.
func (h *host) order(request any) {
	if _, err := fleet.Call[wire.Reply](h.cluster.lasting, h.Agent, request); errors.Is(err, fleet.ErrGone) {
		<-h.gone
	}
}

func (h *host) problem(err error) fleet.Problems {
	if err == nil {
		return nil
	}
	return fleet.Problems{{Host: h.name, What: err.Error(), Unreachable: errors.Is(err, fleet.ErrGone) || errors.Is(err, snapshot.ErrCopy)}}
}

// onAll calls f for all items at once, and gathers their problems in order.
func onAll[T any](items []T, f func(T) fleet.Problems) (all fleet.Problems) {
	problems := make([]fleet.Problems, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { problems[i] = f(item) })
	}
	group.Wait()
	for _, some := range problems {
		all = append(all, some...)
	}
	return all
}
