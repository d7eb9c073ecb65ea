package rendezvous

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/queue"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
)

const (
	// maxSpares bounds the nodes beyond those that the job can use.
	maxSpares = 16
	// maxComplaints bounds the warnings about callers that were turned away.
	maxComplaints = 16
	// hangUpWait bounds the wait for the other end to hang up after the last message.
	hangUpWait = 3 * time.Second
)

// Server is the rendezvous server. It takes the cluster's place in a job, and its nodes are
// the job's hosts.
type Server struct {
	config   Config
	listener *listener
	job      *job.Job
	// own is the member for this process's node, and ownLink leads to that node.
	own     *member
	ownLink link
	heard   atomic.Bool
	// ports holds the claim on the current attempt's MASTER_PORT.
	ports ports.Claims
	// links are those of the current attempt's members. Linked is nil unless they were tested.
	linked []*member
	links  []netprobe.Choice

	// telling is held from finding that a member is in the attempt until the run has been told
	// news of it, so that no such news follows run.Cleared. It is locked before mu.
	telling sync.Mutex

	mu sync.Mutex
	// members are in the order in which they joined.
	members []*member
	// departed names the nodes that had ranks, and have not come back.
	departed        []string
	attempt         *attempt
	complaints      int
	over            bool
	warnedOfCommand bool
	// changed receives a value whenever a node joins or leaves.
	changed chan struct{}
}

// A member is one node, as the server knows it.
type member struct {
	// The server makes NodeInfo's Name unique among its members.
	NodeInfo
	proven bool
	// gone is closed when the link has ended and the run knows.
	gone chan struct{}

	// The server's lock guards the rest. Agent is nil until the node has said hello.
	agent   *fleet.Agent
	leaving bool
	// ran says that the node has had ranks in some attempt.
	ran bool
	// ranks are by local rank, and nil unless the member has a part in the attempt.
	ranks []*rank
}

func newServer(c Config, l *listener) (*Node, *Server) {
	ours, theirs := net.Pipe()
	s := &Server{config: c, listener: l, own: &member{NodeInfo: c.NodeInfo, proven: true, gone: make(chan struct{})},
		ownLink: link{ours, ours, true}, changed: make(chan struct{}, 1)}
	s.members = []*member{s.own}
	node := newNode(c, link{theirs, theirs, true})
	node.server = s
	return node, s
}

// Serve makes the server the hosts of a job that has yet to run, and begins to accept nodes.
func (s *Server) Serve(j *job.Job) {
	s.job, j.Hosts = j, s
	j.Bus.Subscribe(event.Reader{
		Wants: func(e event.Event) bool { ended, ok := e.(event.AttemptEnded); return ok && !ended.Last },
		Read: func(e event.Event) {
			if ended, ok := e.(event.AttemptEnded); ok {
				s.announce(Notice{Text: strings.TrimSuffix("starting the ranks again, after this: "+headline(ended.Attempt), ", after this: ")})
			}
		},
	})
	s.greet(s.own, s.ownLink, nil)
	if s.listener != nil {
		s.listener.serve(s)
	}
}

// Finish sends every node the verdict, and returns when they have it.
func (s *Server) Finish(last *outcome.Attempt) {
	defer s.ports.Release()
	s.close()
	members := s.announce(Notice{Text: headline(last), Last: true, Status: last.Status()})
	ctx, cancel := context.WithTimeout(context.Background(), hangUpWait)
	defer cancel()
	for _, m := range members {
		select {
		case <-m.gone:
		case <-ctx.Done():
			m.agent.HangUp()
		}
	}
}

// close refuses further nodes. It comes before the verdict, so that a host's next command
// cannot join this job.
func (s *Server) close() {
	s.listener.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.over = true
}

// headline is all that nodes are told of an attempt. It holds nothing that a rank printed.
func headline(a *outcome.Attempt) string {
	switch e := a.Ending; {
	case e == nil:
		return ""
	case e.Rank != nil:
		return "the first failure: " + e.Headline()
	}
	return a.Ending.Headline()
}

// announce sends a notice to every connected member, and returns those members.
func (s *Server) announce(notice Notice) (told []*member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		if m.agent == nil {
			continue
		}
		if notice.Last && notice.Status == 0 && !m.ran && !m.surelySpare(s.config.NodeInfo) {
			m.agent.Send(Notice{Last: true, Status: 1, Text: "the job at this endpoint has ended, and this host's command never ran.\n" +
				"  Give each job its own port. A spare exits with 0 if it has the first host's command, and both have an --rdzv-id."})
		} else {
			m.agent.Send(notice)
		}
		told = append(told, m)
	}
	return told
}

// reserve adds a caller to the members, or says why it may not join. The refusal gives away
// nothing of the job but its size.
func (s *Server) reserve(m *member) (refusal string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.config
	holder := slices.IndexFunc(s.members, func(other *member) bool { return other.NodeRank == m.NodeRank && !other.leaving })
	switch {
	case m.RunID != c.RunID:
		return "its --rdzv-id is not this job's; two jobs cannot meet at one port"
	case m.Static != c.Static:
		return "its --rdzv-backend is not this job's"
	case m.MinHosts != c.MinHosts || m.MaxHosts != c.MaxHosts:
		return fmt.Sprintf("it has --nnodes %s, and the job has --nnodes %s", m.nnodes(), c.nnodes())
	case m.Ranks < 1 || m.Ranks > MaxRanks || m.Static && (m.NodeRank < 0 || m.NodeRank >= c.MaxHosts):
		return "its --nproc-per-node or --node-rank is out of range"
	case m.anotherJob(c.NodeInfo):
		return "its script or arguments are not this job's; give each job its own port, or the hosts of one job the same --rdzv-id"
	case m.Static && holder >= 0:
		return fmt.Sprintf("%s has --node-rank %d already", s.members[holder].Name, m.NodeRank)
	case s.over:
		return "the job has ended"
	case len(s.members) >= c.MaxHosts+maxSpares:
		return fmt.Sprintf("the job has all its hosts, and %d spares", maxSpares)
	}
	if !m.sameCommand(c.NodeInfo) && m.Role == c.Role && !m.sameStep(c.NodeInfo) && !s.warnedOfCommand {
		s.warnedOfCommand = true
		s.job.Log.Warn().Msgf("%s has another script or other arguments than %s, and joins because it has the same --rdzv-id", m.Name, c.Name)
	}
	for name, n := m.Name, 2; slices.ContainsFunc(s.members, func(other *member) bool { return other.Name == m.Name }); n++ {
		m.Name = fmt.Sprint(name, "#", n) // several processes on one machine
	}
	m.gone, s.members = make(chan struct{}), append(s.members, m)
	return ""
}

func (a NodeInfo) nnodes() string {
	if a.MinHosts == a.MaxHosts {
		return fmt.Sprint(a.MaxHosts)
	}
	return fmt.Sprint(a.MinHosts, ":", a.MaxHosts)
}

func (s *Server) turnedAway(name, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.complaints++
	if s.complaints <= maxComplaints {
		s.job.Log.Warn().Msgf("turned %s away: %s", name, why)
	}
}

// greet starts to serve a reserved member. It removes the member instead if err is set, or if
// the connection now fails.
func (s *Server) greet(m *member, l link, err error) bool {
	var agent *fleet.Agent
	if err == nil {
		agent, err = fleet.Greet(context.Background(), l) // the link's deadline bounds it
	}
	if err != nil {
		s.disconnected(m, "", false)
		return false
	}
	_ = l.raw.SetDeadline(time.Time{}) // a failure shows in the next read
	s.mu.Lock()
	m.agent, s.departed = agent, slices.DeleteFunc(s.departed, func(name string) bool { return name == m.Name })
	s.mu.Unlock()
	agent.Serve(heartbeat, fleet.Handler{
		Output:  func(msg wire.Output) func() { s.printed(m, msg); return nil },
		Message: func(frame wire.Frame) error { return s.receive(m, frame) },
		Gone:    func(why string, silent bool) { s.disconnected(m, why, silent) },
		Drained: func() {},
	})
	queue.Wake(s.changed)
	s.admitLate(m)
	return true
}
