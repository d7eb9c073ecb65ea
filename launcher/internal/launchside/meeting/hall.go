package meeting

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
)

const (
	// maxSpares bounds the guests beyond those that the job can use.
	maxSpares = 16
	// maxComplaints bounds the warnings about callers that were turned away.
	maxComplaints = 16
	// farewell bounds the wait for the other end to hang up, having had the last word.
	farewell = 3 * time.Second
)

// Hall is the chair's side of a meeting. It takes the cluster's place in a job, with
// guests for hosts.
type Hall struct {
	terms Terms
	door  *door
	job   *job.Job
	// own is the chair's seat, and ownLink leads to its guest.
	own     *seat
	ownLink link
	heard   atomic.Bool
	// ports holds the one that was picked for the current attempt's rank 0.
	ports ports.Claims

	// telling is held from finding that a seat is in the attempt until the run has been
	// told news of it, so that no such news follows run.Cleared. It comes before mu.
	telling sync.Mutex

	mu sync.Mutex
	// seats are in the order of their arrival.
	seats []*seat
	// departed names the guests that had ranks, and have not come back.
	departed   []string
	attempt    *attempt
	complaints int
	over       bool
	// changed holds a token when the seats have.
	changed chan struct{}
}

// A seat is one guest, as the chair knows it.
type seat struct {
	// Application's Name is made unique in the hall.
	Application
	proven bool
	// gone is closed when the link has ended and the run knows.
	gone chan struct{}

	// The hall's lock guards the rest. Agent is nil until the guest has said hello.
	agent   *fleet.Agent
	leaving bool
	// ranks are by local rank, and nil unless the seat has a part in the attempt.
	ranks []*rank
}

func newHall(t Terms, d *door) (*Guest, *Hall) {
	ours, theirs := net.Pipe()
	h := &Hall{terms: t, door: d, own: &seat{Application: t.Application, proven: true, gone: make(chan struct{})},
		ownLink: link{ours, ours}, changed: make(chan struct{}, 1)}
	h.seats = []*seat{h.own}
	guest := newGuest(t, link{theirs, theirs}, true)
	guest.hall = h
	return guest, h
}

// Host makes the hall the hosts of a job that has yet to run, and lets guests in.
func (h *Hall) Host(j *job.Job) {
	h.job, j.Hosts = j, h
	j.Bus.Subscribe(event.Reader{
		Wants: func(e event.Event) bool { ended, ok := e.(event.AttemptEnded); return ok && !ended.Last },
		Read: func(e event.Event) {
			if ended, ok := e.(event.AttemptEnded); ok {
				h.announce(wire.Notice{Text: "starting the ranks again" + prefixed(", after this: ", headline(ended.Attempt))})
			}
		},
	})
	h.greet(h.own, h.ownLink, nil)
	if h.door != nil {
		h.door.admit(h)
	}
}

// Adjourn gives every guest the verdict, and returns when they have it.
func (h *Hall) Adjourn(last *outcome.Attempt) {
	defer h.ports.Release()
	h.shut()
	seats := h.announce(wire.Notice{Text: headline(last), Last: true, Status: last.Status()})
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	for _, s := range seats {
		select {
		case <-s.gone:
		case <-ctx.Done():
			s.agent.HangUp()
		}
	}
}

// shut comes before the verdict, so that a host's next command cannot join this job.
func (h *Hall) shut() {
	h.door.shut()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.over = true
}

// headline is all that guests are told of an attempt. It holds nothing that a rank printed.
func headline(a *outcome.Attempt) string {
	switch e := a.Ending; {
	case e == nil:
		return ""
	case e.Rank != nil:
		return "the first failure: " + e.Headline()
	}
	return a.Ending.Headline()
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// announce returns the seats that it told.
func (h *Hall) announce(notice wire.Notice) (told []*seat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.seats {
		if s.agent != nil {
			s.agent.Send(notice)
			told = append(told, s)
		}
	}
	return told
}

// reserve takes a seat for a caller, or says why not. It gives away nothing of the job
// but its size.
func (h *Hall) reserve(s *seat) (refusal string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.terms
	holder := slices.IndexFunc(h.seats, func(other *seat) bool { return other.NodeRank == s.NodeRank && !other.leaving })
	switch {
	case s.RunID != t.RunID:
		return "its --rdzv-id is not this job's; two jobs cannot meet at one port"
	case s.Static != t.Static:
		return "its --rdzv-backend is not this job's"
	case s.MinHosts != t.MinHosts || s.MaxHosts != t.MaxHosts:
		return fmt.Sprintf("it has --nnodes %s, and the job has --nnodes %s", s.nnodes(), t.nnodes())
	case s.Ranks < 1 || s.Ranks > MaxRanks || s.Static && (s.NodeRank < 0 || s.NodeRank >= t.MaxHosts):
		return "its --nproc-per-node or --node-rank is out of range"
	case s.Static && holder >= 0:
		return fmt.Sprintf("%s has --node-rank %d already", h.seats[holder].Name, s.NodeRank)
	case h.over:
		return "the job has ended"
	case len(h.seats) >= t.MaxHosts+maxSpares:
		return fmt.Sprintf("the job has all its hosts, and %d spares", maxSpares)
	}
	for name, n := s.Name, 2; slices.ContainsFunc(h.seats, func(other *seat) bool { return other.Name == s.Name }); n++ {
		s.Name = fmt.Sprint(name, "#", n) // several processes on one machine
	}
	s.gone, h.seats = make(chan struct{}), append(h.seats, s)
	return ""
}

func (a Application) nnodes() string {
	if a.MinHosts == a.MaxHosts {
		return fmt.Sprint(a.MaxHosts)
	}
	return fmt.Sprint(a.MinHosts, ":", a.MaxHosts)
}

func (h *Hall) turnedAway(name, why string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.complaints++
	if h.complaints <= maxComplaints {
		h.job.Log.Warn().Msgf("turned %s away: %s", name, why)
	}
}

// greet fills a reserved seat, or frees it if the link has failed or now does.
func (h *Hall) greet(s *seat, l link, err error) bool {
	var agent *fleet.Agent
	if err == nil {
		agent, err = fleet.Greet(context.Background(), l) // the link's deadline bounds it
	}
	if err != nil {
		h.went(s, "", false)
		return false
	}
	_ = l.raw.SetDeadline(time.Time{}) // a failure shows in the next read
	h.mu.Lock()
	s.agent, h.departed = agent, slices.DeleteFunc(h.departed, func(name string) bool { return name == s.Name })
	h.mu.Unlock()
	agent.Serve(watch, fleet.Handler{
		Output:  func(m wire.Output) func() { h.printed(s, m); return nil },
		Message: func(frame wire.Frame) error { return h.receive(s, frame) },
		Gone:    func(why string, silent bool) { h.went(s, why, silent) },
		Drained: func() {},
	})
	h.noteChange()
	h.welcome(s)
	return true
}

func (h *Hall) noteChange() {
	select {
	case h.changed <- struct{}{}:
	default:
	}
}
