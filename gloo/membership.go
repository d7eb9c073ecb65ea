package gloo

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// Rules are the bounds of an elastic job.
type Rules struct {
	// The first round needs StartProc ranks, and later ones need MinProc. A MaxProc
	// of zero uses every slot.
	StartProc, MinProc, MaxProc int
	// Timeout bounds each wait for slots, and for workers to reach a reset.
	Timeout time.Duration
	// ResetLimit is nil for no limit.
	ResetLimit *int
	// CooldownMin and CooldownMax bound a failed host's ban; zero bans it for good.
	CooldownMin, CooldownMax time.Duration
	// Seed decides the jitter of cooldowns.
	Seed uint64
}

// Worker names a process of an elastic job. Its rank may change between rounds,
// but these do not, and no two live processes share them.
type Worker struct {
	Host      string
	LocalRank int
}

// WorkerOf returns the worker that fills a slot.
func WorkerOf(slot hostfile.Slot) Worker {
	return Worker{slot.Host, slot.LocalRank}
}

// Orders is what a Membership wants done, in the order of the fields.
type Orders struct {
	// Notes and Warnings tell the user what changed, and why.
	Notes, Warnings []string
	// Disconnect names hosts to let go, with any process still on them. No
	// further event may come from those connections.
	Disconnect []string
	// Connect lists hosts to reach. Each is answered by Joined or Lost.
	Connect []hostfile.Host
	// Stop lists workers to end. The caller answers each with Exited, or with Lost for its host.
	Stop []Worker
	// Dismiss lists workers to tell, with Store.Dismiss, that they have no rank.
	Dismiss []Worker
	Round   *Round
	Notice  *Notice
	End     *End
}

// A Round is a new assignment of ranks, to be passed to Store.Reset.
type Round struct {
	Slots []hostfile.Slot
	// Keep lists the slots whose workers await Store.Assign. Start lists those that need a new one.
	Keep, Start []hostfile.Slot
}

// End is the outcome of an elastic job.
type End struct {
	// Why is empty if the job succeeded.
	Why string
	// ByFailure says that the cause is the first failure of the last round.
	ByFailure bool
}

// Membership decides who takes part in an elastic job. It is a state machine
// with no processes, sockets or clock: report events to it, and call Step after
// them and at least once a second. It is not safe for concurrent use.
//
// A job runs in rounds. A round ends when each of its workers has exited or has
// asked for a new rank, which a worker does when a peer fails or when rank 0
// has had a Notice. The next round keeps the older hosts on the lower ranks, so
// that rank 0 holds the state that new workers copy.
type Membership struct {
	rules  Rules
	random *rand.Rand
	now    time.Time
	orders Orders
	ended  bool

	// listed holds the hosts of the last discovery, in its order.
	listed  []hostfile.Host
	hosts   map[string]*host
	workers map[Worker]*worker
	// settleBy is when to stop waiting for new hosts that are still joining.
	settleBy time.Time

	rounds    int
	round     round
	timestamp int64
}

// round is what is known of the current round.
type round struct {
	slots             []hostfile.Slot
	succeeded, failed bool
	// resetSince is when a worker first failed or asked for a new rank. shortSince is when the next
	// round began to wait for nothing but slots.
	resetSince, shortSince time.Time
	// told is the last change that rank 0 was told of, at toldAt.
	told   Change
	toldAt time.Time
	// maySkipSync is set once workers may have heard of a pure removal.
	maySkipSync bool
}

type worker struct {
	rank  int
	phase phase
	// stopAt is when to stop a leaving worker. It is zero once that is ordered.
	stopAt  time.Time
	service *Service
}

type phase int

const (
	running phase = iota
	ready         // waits for its next rank
	leaving       // is no longer wanted, so its exit means nothing
)

// NewMembership returns the state of a job that knows of no hosts yet.
func NewMembership(rules Rules) *Membership {
	return &Membership{
		rules:   rules,
		random:  rand.New(rand.NewPCG(rules.Seed, 0)),
		hosts:   map[string]*host{},
		workers: map[Worker]*worker{},
	}
}

// Registered reports where a worker listens for notices.
func (m *Membership) Registered(id Worker, service Service) {
	if w := m.workers[id]; w != nil {
		w.service = &service
	}
}

// Ready reports that a worker has left its round and waits for a new rank.
func (m *Membership) Ready(now time.Time, id Worker) {
	m.now = now
	w := m.workers[id]
	if w == nil || w.phase == leaving {
		m.orders.Dismiss = append(m.orders.Dismiss, id)
		return
	}
	w.phase = ready
	m.beginReset()
}

// Exited reports the end of a worker's process. Failure is empty for status 0,
// and otherwise reads like "exited with status 3". The result is false if the worker was no longer
// wanted, so that its exit does not count.
func (m *Membership) Exited(now time.Time, id Worker, failure string) (counts bool) {
	m.now = now
	w := m.workers[id]
	delete(m.workers, id)
	switch {
	case w == nil || w.phase == leaving:
		return false
	case failure == "":
		m.round.succeeded = true
	default:
		m.ban(id.Host, fmt.Sprintf("rank %d on %s %s", w.rank, id.Host, failure))
	}
	return true
}

// Step returns what to do about the events so far and the passing of time.
// After an End it orders nothing more.
func (m *Membership) Step(now time.Time) Orders {
	if m.ended {
		return Orders{}
	}
	m.now = now
	m.dropStragglers()
	m.tendHosts()
	m.stopLeavers()
	m.advance()
	orders := m.orders
	m.orders, m.ended = Orders{}, orders.End != nil
	return orders
}

func (m *Membership) beginReset() {
	if m.round.resetSince.IsZero() {
		m.round.resetSince = m.now
	}
}

func (m *Membership) stopLeavers() {
	for id, w := range m.workers {
		if !w.stopAt.IsZero() && !m.now.Before(w.stopAt) {
			w.stopAt = time.Time{}
			m.orders.Stop = append(m.orders.Stop, id)
		}
	}
}

func (m *Membership) note(format string, args ...any) {
	m.orders.Notes = append(m.orders.Notes, fmt.Sprintf(format, args...))
}

func (m *Membership) warn(format string, args ...any) {
	m.orders.Warnings = append(m.orders.Warnings, fmt.Sprintf(format, args...))
}
