package fleet

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// A Process is a rank or a tool, as its host's connection sees it. The methods are
// called in the order of the agent's messages, and must not wait for the console.
type Process interface {
	// Printed takes output, and returns what publishes it, or nil.
	Printed(wire.Output) (show func())
	Exited(exit wire.Exit, at time.Time)
	// Lost is called if its exit or the end of its output will now never come.
	Lost()
}

// Host is an agent that has answered. It is safe for concurrent use.
type Host struct {
	*Agent
	Origin
	// Link is the interface that its ranks use, once the network has been chosen.
	Link netprobe.Choice
	// Used is set once it has had a rank. Unfit is set once it must not be given more work,
	// as when it may still be busy with a call that was cut short. Ready then replaces it.
	Used, Unfit atomic.Bool
	// Stopping counts its ranks that were told to stop and may print more. While
	// there are any, its output waits for no reader.
	Stopping atomic.Int64

	fleet *Fleet
	// mark is in the environment of the processes that it starts.
	mark string
	// dismissed is set once it has been told to exit.
	dismissed atomic.Bool
	// gone is closed when the connection has ended and the Observer knows, and drained is closed when
	// the last output has been published too.
	gone, drained chan struct{}

	mu sync.Mutex
	// processes is nil once it is drained.
	processes map[int]*tracked
	// claim hears of its stand-ins, and may be nil.
	claim func(*Host, wire.Claim)
	// scratch is the last directory that it was asked to make.
	scratch string
	// stage is the one that the user is waiting for, or nil, and printed its latest line.
	stage   *Stage
	printed string
}

// Origin is how an agent came to be.
type Origin struct {
	Name string
	// Target is the host that was reached, and is zero for an agent that only runs tools.
	Target hostfile.Host
	// InStep says that a stand-in started it, whose job step the agent cannot outlast.
	InStep bool
	// step is nil unless a scheduler started it.
	step *jobStep
}

// Scheduled reports whether a scheduler's job step started the agent.
func (o Origin) Scheduled() bool { return o.step != nil }

// tracked is a process whose exit or last output is still to come.
type tracked struct {
	Process
	exited, silent bool
}

// adopt serves an agent until its connection ends.
func (f *Fleet) adopt(p *plan.Job, agent *Agent, from Origin) *Host {
	h := &Host{Agent: agent, Origin: from, fleet: f, mark: f.NewName(),
		gone: make(chan struct{}), drained: make(chan struct{}), processes: map[int]*tracked{}}
	f.mu.Lock()
	f.agents[h] = true
	if from.Target.Name != "" {
		f.hosts[h.Name] = h
	}
	hosts := max(len(p.Hosts), len(f.agents))
	f.mu.Unlock()
	release := context.AfterFunc(f.lasting, agent.HangUp)
	grace := p.Grace
	if p.Signals.SchedulerKills {
		grace = run.Unlimited
	}
	agent.Serve(
		wire.Settings{Timeout: p.HostTimeout, Grace: grace, Rest: wire.Rest(hosts), Window: Window(hosts), JobID: f.JobID, Mark: h.mark},
		Handler{Output: h.output, Message: h.receive, Gone: h.went, Drained: func() {
			release()
			h.drain()
		}})
	return h
}

// LocalAgent starts an agent on this machine that runs a tool, and no rank.
func (f *Fleet) LocalAgent(ctx context.Context, p *plan.Job) (*Host, error) {
	stream, err := f.dialer.Local(ctx)
	if err != nil {
		return nil, err
	}
	agent, err := Greet(ctx, stream)
	if err != nil {
		return nil, err
	}
	return f.adopt(p, agent, Origin{Name: agent.Names[len(agent.Names)-1]}), nil
}

// Local reports whether the host is the launcher's own machine.
func (h *Host) Local() bool { return h.Route.Via == transport.ViaLocal }

// Gone is closed when the connection has ended, and the Observer has been told.
func (h *Host) Gone() <-chan struct{} { return h.gone }

// IsGone reports whether Gone is closed.
func (h *Host) IsGone() bool  { return IsClosed(h.gone) }
func (h *Host) isThere() bool { return !h.IsGone() }

// Dismissed reports whether the agent has been told to exit.
func (h *Host) Dismissed() bool { return h.dismissed.Load() }

// Answers reports whether the agent is there, and is meant to stay.
func (h *Host) Answers() bool { return !h.Dismissed() && !h.IsGone() }

// Urgent reports whether the host's output must not wait for a reader.
func (h *Host) Urgent() bool { return h.Stopping.Load() > 0 }

// Dismiss tells the agent to end all that it started, and to exit.
func (h *Host) Dismiss() {
	h.dismissed.Store(true)
	h.Send(wire.Quit{})
}

// Order makes a call that is answered when the work is done. An agent that is lost before it answers has
// been reported to the Observer by the time this returns.
func (h *Host) Order(request any) {
	if _, err := Call[wire.Reply](h.fleet.lasting, h.Agent, request); errors.Is(err, ErrGone) {
		<-h.gone
	}
}

// Problem describes an error of a call to the host, which may be nil.
func (h *Host) Problem(err error) Problems {
	if err == nil {
		return nil
	}
	if problems, ok := errors.AsType[Problems](err); ok {
		return problems
	}
	return Problems{{Host: h.Name, What: err.Error(), Unreachable: errors.Is(err, ErrGone)}}
}

// Track has a process hear of its output and its exit. If the agent has gone, it is Lost at once.
func (h *Host) Track(id int, p Process) {
	h.mu.Lock()
	there := h.processes != nil
	if there {
		h.processes[id] = &tracked{Process: p}
	}
	h.mu.Unlock()
	if !there {
		p.Lost()
	}
}

// process returns the process with that id, or nil, and notes what has now ended.
func (h *Host) process(id int, exited, silent bool) Process {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.processes[id]
	if p == nil {
		return nil
	}
	p.exited, p.silent = p.exited || exited, p.silent || silent
	if p.exited && p.silent {
		delete(h.processes, id)
	}
	return p.Process
}

// OnClaim has the agent listen for stand-ins on a socket, and sets who hears of them.
// With a nil function, further stand-ins are ignored.
func (h *Host) OnClaim(listen wire.Listen, claim func(*Host, wire.Claim)) {
	h.mu.Lock()
	h.claim = claim
	h.mu.Unlock()
	if claim != nil {
		h.Send(listen)
	}
}

// MakeScratch has the agent make a directory, which Sweep removes should the agent be killed.
func (h *Host) MakeScratch(ctx context.Context, scratch wire.Scratch) error {
	h.mu.Lock()
	h.scratch = scratch.Dir
	h.mu.Unlock()
	_, err := Call[wire.Reply](ctx, h.Agent, scratch)
	return err
}

func (h *Host) output(m wire.Output) (show func()) {
	if p := h.process(m.ID, false, len(m.Data) == 0); p != nil {
		return p.Printed(m)
	}
	return nil
}

func (h *Host) observer() Observer {
	h.fleet.mu.Lock()
	defer h.fleet.mu.Unlock()
	return h.fleet.observer
}

func (h *Host) receive(frame wire.Frame) error {
	switch m := frame.Message.(type) {
	case wire.Exit:
		if p := h.process(m.ID, true, false); p != nil {
			p.Exited(m, frame.Sent)
		}
	case wire.Claim:
		h.mu.Lock()
		claim := h.claim
		h.mu.Unlock()
		if claim != nil {
			claim(h, m)
		}
	case wire.Progress:
		h.fleet.Log.Debug().Msgf("%s: %s", h.Name, strings.TrimSuffix(m.Doing+": "+m.Printed, ": "))
		h.mu.Lock()
		h.printed = m.Printed
		h.mu.Unlock()
	default:
		if o := h.observer(); o != nil {
			return o.Received(h, frame)
		}
	}
	return nil
}

func (h *Host) went(why string, silent bool) {
	defer close(h.gone)
	h.mu.Lock()
	var tools []*Tool
	for _, p := range h.processes {
		if t, ok := p.Process.(*Tool); ok {
			tools = append(tools, t)
		}
	}
	h.mu.Unlock()
	if h.Used.Load() && !h.Dismissed() && !silent {
		h.fleet.mu.Lock()
		h.fleet.unswept = append(h.fleet.unswept, h)
		h.fleet.mu.Unlock()
	}
	if o := h.observer(); o != nil {
		o.Lost(h, why)
	}
	for _, t := range tools {
		t.Exited(wire.Exit{Status: 1, Error: "gorun's agent there " + why}, time.Now())
	}
}

func (h *Host) drain() {
	h.mu.Lock()
	left := h.processes
	h.processes = nil
	h.mu.Unlock()
	for _, p := range left {
		p.Lost()
	}
	f := h.fleet
	f.mu.Lock()
	delete(f.agents, h)
	if f.hosts[h.Name] == h {
		delete(f.hosts, h.Name)
	}
	f.mu.Unlock()
	close(h.drained)
}

// Sweep reaches hosts once more, in case an agent and its guard were both killed
// and so left the ranks' children and mpirun's files behind.
func (f *Fleet) Sweep(p *plan.Job) {
	const timeout = 3 * time.Second
	f.mu.Lock()
	unswept := f.unswept
	f.unswept = nil
	f.mu.Unlock()
	var hosts []hostfile.Host
	var left wire.Sweep
	for _, h := range unswept {
		h.mu.Lock()
		hosts, left.Marks = append(hosts, h.Target), append(left.Marks, h.mark)
		if h.scratch != "" {
			left.Dirs = append(left.Dirs, h.scratch)
		}
		h.mu.Unlock()
	}
	ctx, cancel := context.WithTimeout(f.lasting, timeout)
	defer cancel()
	sweep := &Stage{Run: func(ctx context.Context, m *Member) error {
		_, err := Call[wire.Reply](ctx, m.Agent, left)
		return err
	}}
	if _, err := f.Ready(ctx, Want{Plan: p, Hosts: hosts, Stages: []*Stage{sweep}, KeepGoing: true, Quiet: true}); err != nil {
		f.Log.Debug().Msgf("not swept: %v", err)
	}
}
