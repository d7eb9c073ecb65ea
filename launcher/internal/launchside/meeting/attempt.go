package meeting

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// This file turns the run's orders into messages to guests, and theirs into its inputs.
// A guest may be anybody, so it speaks only of its own ranks, and in numbers unless it
// is proven.

// attempt is one start of the ranks. It lasts from run.Open to run.Cleared.
type attempt struct {
	// ctx ends with run.Clear, and tasks counts the goroutines that it bounds.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// turn is what all guests' turns have in common. It is whole once prepare has answered.
	turn wire.Turn

	// The hall's lock guards the rest. Gathering is since when it has lacked seats.
	gathering time.Time
	seats     []*seat
	ranks     []*rank
	started   bool
}

type rank struct {
	source *event.Source
	seat   *seat
	tail   *tail.Rank
	// over is guarded by the hall's lock.
	over bool
}

// Do carries out an order without waiting.
func (h *Hall) Do(order run.Order) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch a := h.attempt; o := order.(type) {
	case run.Open:
		h.ports.Release()
		h.attempt = &attempt{turn: wire.Turn{JobID: h.job.ID, Attempt: o.Attempt}, gathering: time.Now()}
		h.attempt.ctx, h.attempt.cancel = context.WithCancel(context.Background())
	case run.Prepare:
		a.tasks.Go(func() { h.job.Tell(h.prepare(a)) })
	case run.StartRanks:
		h.start(a, o.Ranks)
	case run.StopRanks:
		a.send(wire.Stop{Grace: o.Grace, Signal: unix.SignalName(o.Signal), Signalled: o.Signalled})
	case run.SignalRanks:
		a.send(wire.Signal{Name: proctree.SignalName(o.Signal)})
	case run.Clear:
		a.cancel()
		go func() { h.job.Tell(h.clear(a, o)) }()
	case run.HangUp:
		for _, s := range h.seats {
			if s.agent != nil && (o.Hosts == nil || slices.Contains(o.Hosts, s.Name)) {
				s.leaving = true
				s.agent.HangUp()
			}
		}
	case run.Close:
		go func() {
			h.shut()
			h.job.Tell(run.Closed{})
		}()
	}
}

func (a *attempt) send(message any) {
	for _, s := range a.seats {
		s.agent.Send(message)
	}
}

// start gives each seat its turn. Sources are in the order of their ranks.
func (h *Hall) start(a *attempt, sources []*event.Source) {
	inRole, turn := map[string]int{}, a.turn
	for _, s := range a.seats {
		inRole[s.Role] += s.Ranks
	}
	before := map[string]int{}
	turn.Hosts, turn.Size = len(a.seats), len(sources)
	for i, s := range a.seats {
		turn.Host, turn.FirstRank, turn.FirstRoleRank, turn.RoleSize = i, len(a.ranks), before[s.Role], inRole[s.Role]
		for _, source := range sources[turn.FirstRank:][:s.Ranks] {
			s.ranks = append(s.ranks, &rank{source: source, seat: s, tail: tail.New()})
		}
		a.ranks, before[s.Role] = append(a.ranks, s.ranks...), before[s.Role]+s.Ranks
		turn.FirstID = s.ranks[0].source.ID
		s.agent.Send(turn)
	}
	a.started = true
	for _, s := range h.present() {
		if s.ranks == nil {
			a.tasks.Go(func() { h.welcome(s) })
		}
	}
}

// clear returns when every guest that answers has nothing left of the attempt.
func (h *Hall) clear(a *attempt, how run.Clear) run.Cleared {
	a.tasks.Wait()
	conditions := make([]outcome.Condition, len(a.seats))
	var calls sync.WaitGroup
	for i, s := range a.seats {
		calls.Go(func() {
			var err error
			conditions[i], err = fleet.Call[outcome.Condition](context.Background(), s.agent, wire.Finish{})
			if err != nil {
				s.agent.HangUp()
				<-s.gone
			}
		})
	}
	calls.Wait()

	h.telling.Lock()
	defer h.telling.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	cleared := run.Cleared{Last: map[int]run.LastWords{}, Conditions: map[string]outcome.Condition{}}
	for i, s := range a.seats {
		s.ranks = nil
		if s.proven && how.Look {
			cleared.Conditions[s.Name] = conditions[i]
		}
	}
	for _, r := range a.ranks {
		line, _ := r.tail.Last()
		cleared.Last[r.source.ID] = run.LastWords{Line: line}
		h.job.Bus.Publish(event.OutputEnded{Source: r.source})
	}
	a.seats, a.started = nil, false
	return cleared
}

// rankOf returns the seat's rank of that local number, or nil.
func (h *Hall) rankOf(s *seat, local int) *rank {
	h.mu.Lock()
	defer h.mu.Unlock()
	if local < 0 || local >= len(s.ranks) {
		return nil
	}
	return s.ranks[local]
}

// printed keeps a copy for "gorun job". It is the guest that shows the output.
func (h *Hall) printed(s *seat, m wire.Output) {
	if r := h.rankOf(s, m.ID); r != nil && s.proven && len(m.Data) > 0 {
		h.heard.Store(true)
		r.tail.Add(m.Stderr, m.Data)
		h.job.Bus.Publish(event.Output{Source: r.source, Stderr: m.Stderr, Data: m.Data})
	}
}

func (h *Hall) receive(s *seat, frame wire.Frame) error {
	switch m := frame.Message.(type) {
	case wire.Started:
		for local, pid := range m.PIDs {
			if r := h.rankOf(s, local); r != nil {
				h.job.Tell(run.RankStarted{ID: r.source.ID, PID: pid})
			}
		}
	case wire.Ended:
		return h.ended(s, m, frame.Sent)
	case wire.Signal:
		number := unix.SignalNum(m.Name)
		if number == 0 {
			return errors.New("it named no signal")
		}
		h.leaves(s, run.AgentSignalled{Signal: outcome.AgentSignal{Host: s.Name, Signal: m.Name, Status: 128 + int(number)}})
	case wire.Quit:
		h.leaves(s, run.HostGone{Loss: outcome.Loss{Host: s.Name, Why: "has left the job; its own output says why"}})
		s.agent.HangUp()
	default:
		return fmt.Errorf("unexpected message %T", m)
	}
	return nil
}

func (h *Hall) ended(s *seat, m wire.Ended, at time.Time) error {
	r := h.rankOf(s, m.ID)
	if r == nil || m.Status < 0 || m.Status > 255 {
		return errors.New("it reported an exit that cannot be")
	}
	exit := run.RankExited{ID: r.source.ID, At: at, Status: m.Status, Stopped: m.Stopped, OutOfMemory: m.OutOfMemory, PeakMemory: m.PeakMemory, Stderr: m.Stderr}
	if unix.SignalNum(m.Signal) != 0 {
		exit.Signal = m.Signal
	}
	if m.Error != "" {
		exit.Error = "the ranks could not start; that host's own output says why"
	}
	// The verdict reads these lines too, and finds a victim by the closed connection.
	if !s.proven && m.Victim {
		exit.Stderr = []string{"(shown on " + s.Name + " only; they say that a connection was closed)"}
	} else if !s.proven {
		exit.Stderr = []string{"(shown on " + s.Name + " only)"}
	}
	h.mu.Lock()
	r.over = true
	h.mu.Unlock()
	h.job.Tell(exit)
	return nil
}

// leaves keeps a guest from further attempts, and gives the run the news if it concerns
// this one. After the first such news, only ranks that will never report are of concern.
func (h *Hall) leaves(s *seat, news run.Input) {
	h.telling.Lock()
	defer h.telling.Unlock()
	h.mu.Lock()
	seated := h.attempt != nil && slices.Contains(h.attempt.seats, s)
	_, lost := news.(run.HostGone)
	concerns := seated && (!s.leaving || lost && (s.ranks == nil || slices.ContainsFunc(s.ranks, func(r *rank) bool { return !r.over })))
	if seated && !s.leaving {
		h.departed = append(h.departed, s.Name)
	}
	s.leaving = true
	h.mu.Unlock()
	h.noteChange()
	if concerns {
		h.job.Tell(news)
	}
}

func (h *Hall) went(s *seat, why string, silent bool) {
	defer close(s.gone)
	if silent {
		why = fmt.Sprintf("was silent for %v", watch.Timeout)
	}
	h.leaves(s, run.HostGone{Loss: outcome.Loss{Host: s.Name, Why: why}})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seats = slices.DeleteFunc(h.seats, func(other *seat) bool { return other == s })
}

// Agents returns the links to the proven guests, which answer an inspect.Request.
func (h *Hall) Agents() map[string]*fleet.Agent {
	h.mu.Lock()
	defer h.mu.Unlock()
	agents := map[string]*fleet.Agent{}
	for _, s := range h.present() {
		if s.proven {
			agents[s.Name] = s.agent
		}
	}
	return agents
}

// Ranks returns those of the current attempt, in order.
func (h *Hall) Ranks() (ranks []cluster.Rank) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.attempt == nil {
		return nil
	}
	for _, r := range h.attempt.ranks {
		seen := cluster.Rank{ID: r.source.ID, Number: r.source.Slot.Rank, Host: r.seat.Name, Over: r.over, Tail: r.tail}
		if !r.seat.proven {
			seen.Unseen = "cannot be seen, as the hosts share neither a home nor " + SecretVariable
		}
		ranks = append(ranks, seen)
	}
	return ranks
}

// Heard reports whether a proven guest's rank has printed since the last call.
func (h *Hall) Heard() bool { return h.heard.Swap(false) }

// Roll is empty, as a meeting has no time limit that would ask for one.
func (*Hall) Roll() string { return "" }

// Drained returns at once, as the guests' output is published as it comes.
func (*Hall) Drained(context.Context) {}
