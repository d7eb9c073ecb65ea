package rendezvous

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
	"github.com/gorun/gorun/launcher/internal/common/queue"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// This file turns the run's orders into messages to the nodes, and the nodes' messages into
// the run's inputs. A node may be anybody, so it can report only on its own ranks. Unless it
// is proven, only numbers are taken from it, and no text.

// attempt is one start of the ranks. It lasts from run.Open to run.Cleared.
type attempt struct {
	// ctx ends with run.Clear, and tasks counts the goroutines that it bounds.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// assignment has the fields that are the same for all nodes. They are all set once prepare
	// has answered.
	assignment Assignment
	// stopStore is nil unless the server has PyTorch's store.
	stopStore func()

	// The server's lock guards the rest. Gathering is when the wait for nodes began, and is
	// zero once enough have come.
	gathering time.Time
	members   []*member
	ranks     []*rank
	started   bool
}

type rank struct {
	source *event.Source
	member *member
	tail   *tail.Rank
	// over says that the rank has exited. The server's lock guards it.
	over bool
}

// Do carries out an order without waiting.
func (s *Server) Do(order run.Order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch a := s.attempt; o := order.(type) {
	case run.Open:
		s.ports.Release()
		s.attempt = &attempt{assignment: Assignment{JobID: s.job.ID, Attempt: o.Attempt}, gathering: time.Now()}
		s.attempt.ctx, s.attempt.cancel = context.WithCancel(context.Background())
	case run.Prepare:
		a.tasks.Go(func() { s.job.Tell(s.prepare(a)) })
	case run.StartRanks:
		s.start(a, o.Ranks)
	case run.StopRanks:
		a.send(wire.Stop{Grace: o.Grace, Signal: unix.SignalName(o.Signal), Signalled: o.Signalled})
	case run.SignalRanks:
		a.send(wire.Signal{Name: proctree.SignalName(o.Signal)})
	case run.Clear:
		a.cancel()
		go func() { s.job.Tell(s.clear(a, o)) }()
	case run.HangUp:
		for _, m := range s.members {
			if m.agent != nil && (o.Hosts == nil || slices.Contains(o.Hosts, m.Name)) {
				m.leaving = true
				m.agent.HangUp()
			}
		}
	case run.Close:
		go func() {
			s.close()
			s.job.Tell(run.Closed{})
		}()
	}
}

func (a *attempt) send(message any) {
	for _, m := range a.members {
		m.agent.Send(message)
	}
}

// start sends each member its assignment. The sources are in the order of their ranks.
func (s *Server) start(a *attempt, sources []*event.Source) {
	inRole, assignment := map[string]int{}, a.assignment
	for _, m := range a.members {
		inRole[m.Role] += m.Ranks
	}
	before := map[string]int{}
	assignment.Hosts, assignment.Size = len(a.members), len(sources)
	for i, m := range a.members {
		assignment.Host, assignment.FirstRank, assignment.FirstRoleRank, assignment.RoleSize = i, len(a.ranks), before[m.Role], inRole[m.Role]
		for _, source := range sources[assignment.FirstRank:][:m.Ranks] {
			m.ranks = append(m.ranks, &rank{source: source, member: m, tail: tail.New()})
		}
		a.ranks, before[m.Role] = append(a.ranks, m.ranks...), before[m.Role]+m.Ranks
		assignment.FirstID, assignment.Link, m.ran = m.ranks[0].source.ID, s.links[i], true
		m.agent.Send(assignment)
	}
	a.started = true
	for _, m := range s.present() {
		if m.ranks == nil {
			a.tasks.Go(func() { s.admitLate(m) })
		}
	}
}

// clear returns when every node that answers has nothing left of the attempt.
func (s *Server) clear(a *attempt, how run.Clear) run.Cleared {
	a.tasks.Wait()
	conditions := make([]outcome.Condition, len(a.members))
	var calls sync.WaitGroup
	for i, m := range a.members {
		calls.Go(func() {
			var err error
			conditions[i], err = fleet.Call[outcome.Condition](context.Background(), m.agent, wire.Finish{})
			if err != nil {
				m.agent.HangUp()
				<-m.gone
			}
		})
	}
	calls.Wait()
	if a.stopStore != nil {
		a.stopStore()
	}

	s.telling.Lock()
	defer s.telling.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	cleared := run.Cleared{Last: map[int]run.LastWords{}, Conditions: map[string]outcome.Condition{}}
	for i, m := range a.members {
		m.ranks = nil
		if m.proven && how.Look {
			cleared.Conditions[m.Name] = conditions[i]
		}
	}
	for _, r := range a.ranks {
		line, _ := r.tail.Last()
		cleared.Last[r.source.ID] = run.LastWords{Line: line}
		s.job.Bus.Publish(event.OutputEnded{Source: r.source})
	}
	a.members, a.started = nil, false
	return cleared
}

// rankOf returns the member's rank of that local number, or nil.
func (s *Server) rankOf(m *member, local int) *rank {
	s.mu.Lock()
	defer s.mu.Unlock()
	if local < 0 || local >= len(m.ranks) {
		return nil
	}
	return m.ranks[local]
}

// printed keeps a copy of a rank's output for "gorun job". The rank's own node shows it to the
// user.
func (s *Server) printed(m *member, msg wire.Output) {
	if r := s.rankOf(m, msg.ID); r != nil && m.proven && len(msg.Data) > 0 {
		s.heard.Store(true)
		r.tail.Add(msg.Stderr, msg.Data)
		s.job.Bus.Publish(event.Output{Source: r.source, Stderr: msg.Stderr, Data: msg.Data})
	}
}

func (s *Server) receive(m *member, frame wire.Frame) error {
	switch msg := frame.Message.(type) {
	case wire.Started:
		for local, pid := range msg.PIDs {
			if r := s.rankOf(m, local); r != nil {
				s.job.Tell(run.RankStarted{ID: r.source.ID, PID: pid})
			}
		}
	case Ended:
		return s.ended(m, msg, frame.Sent)
	case wire.Signal:
		number := unix.SignalNum(msg.Name)
		if number == 0 {
			return errors.New("it named no signal")
		}
		s.leaves(m, run.AgentSignalled{Signal: outcome.AgentSignal{Host: m.Name, Signal: msg.Name, Status: 128 + int(number)}})
	case wire.Quit:
		s.leaves(m, run.HostGone{Loss: outcome.Loss{Host: m.Name, Why: "has left the job; its own output says why"}})
		m.agent.HangUp()
	default:
		return fmt.Errorf("unexpected message %T", msg)
	}
	return nil
}

func (s *Server) ended(m *member, msg Ended, at time.Time) error {
	r := s.rankOf(m, msg.ID)
	if r == nil || msg.Status < 0 || msg.Status > 255 {
		return errors.New("it reported an exit that cannot be")
	}
	exit := run.RankExited{ID: r.source.ID, At: at, Status: msg.Status, Stopped: msg.Stopped, OutOfMemory: msg.OutOfMemory, PeakMemory: msg.PeakMemory,
		Stderr: msg.Stderr, Stdout: r.tail.Stdout(), Victim: msg.Victim}
	if unix.SignalNum(msg.Signal) != 0 {
		exit.Signal = msg.Signal
	}
	if msg.Error != "" {
		exit.Error = "the ranks could not start; that host's own output says why"
	}
	if !m.proven {
		exit.Stderr = []string{"(shown on " + m.Name + " only)"}
	}
	s.mu.Lock()
	r.over = true
	s.mu.Unlock()
	s.job.Tell(exit)
	return nil
}

// leaves keeps a member out of later attempts, and passes the news to the run if the member is
// part of this one. Later news of the same member is passed on only if it is lost with ranks
// that have not reported their exits.
func (s *Server) leaves(m *member, news run.Input) {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.mu.Lock()
	inAttempt := s.attempt != nil && slices.Contains(s.attempt.members, m)
	_, lost := news.(run.HostGone)
	concerns := inAttempt && (!m.leaving || lost && (m.ranks == nil || slices.ContainsFunc(m.ranks, func(r *rank) bool { return !r.over })))
	if inAttempt && !m.leaving {
		s.departed = append(s.departed, m.Name)
	}
	m.leaving = true
	s.mu.Unlock()
	queue.Wake(s.changed)
	if concerns {
		s.job.Tell(news)
	}
}

func (s *Server) disconnected(m *member, why string, silent bool) {
	defer close(m.gone)
	if silent {
		why = fmt.Sprintf("was silent for %v", heartbeat.Timeout)
	}
	s.leaves(m, run.HostGone{Loss: outcome.Loss{Host: m.Name, Why: why}})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = slices.DeleteFunc(s.members, func(other *member) bool { return other == m })
}

// Agents returns the links to the proven nodes, which answer an inspect.Request.
func (s *Server) Agents() map[string]*fleet.Agent {
	s.mu.Lock()
	defer s.mu.Unlock()
	agents := map[string]*fleet.Agent{}
	for _, m := range s.present() {
		if m.proven {
			agents[m.Name] = m.agent
		}
	}
	return agents
}

// Ranks returns the ranks of the current attempt, in order.
func (s *Server) Ranks() (ranks []cluster.Rank) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempt == nil {
		return nil
	}
	for _, r := range s.attempt.ranks {
		seen := cluster.Rank{ID: r.source.ID, Number: r.source.Slot.Rank, Host: r.member.Name, Over: r.over, Tail: r.tail}
		if !r.member.proven {
			seen.Unseen = "cannot be seen, as the hosts share neither a home nor " + SecretVariable
		}
		ranks = append(ranks, seen)
	}
	return ranks
}

// Heard reports whether a proven node's rank has printed since the last call.
func (s *Server) Heard() bool { return s.heard.Swap(false) }

// Roll returns nothing, as such a job has no time limit that would ask what its ranks last
// printed.
func (*Server) Roll() string { return "" }

// Drained returns at once, as the nodes' output is published as it comes.
func (*Server) Drained(context.Context) {}
