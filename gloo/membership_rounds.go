package gloo

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
)

const (
	// dismissTime is how long a dismissed worker has to exit by itself.
	dismissTime = 10 * time.Second
	// noticeInterval is how often a notice is repeated. Horovod's workers drop
	// one that comes before they listen or while they reset, and ignore a repeat.
	noticeInterval = 500 * time.Millisecond
)

// advance ends the job, begins the next round or calls for one, if it is time.
func (m *Membership) advance() {
	var count [leaving + 1]int
	for _, w := range m.workers {
		count[w.phase]++
	}
	limit := m.rules.ResetLimit
	switch {
	case count[running] > 0:
		if m.round.resetSince.IsZero() && !m.round.succeeded && m.settleBy.IsZero() {
			m.notify()
		}
	case m.round.succeeded && m.round.failed:
		m.orders.End = &End{Why: "some ranks finished, but others had failed", ByFailure: true}
	case m.round.succeeded:
		if count[ready] > 0 {
			m.warn("some ranks have finished, so those that asked for a reset are stopped")
		}
		m.orders.End = &End{}
	case m.rounds > 0 && count[ready] == 0:
		m.orders.End = &End{Why: "every host of the job has failed", ByFailure: true}
	case limit != nil && m.rounds > *limit:
		m.orders.End = &End{Why: fmt.Sprintf("the job needs reset %d, which exceeds --reset-limit %d", m.rounds, *limit)}
	case count[leaving] == 0 && m.settleBy.IsZero():
		// A leaving worker could still write to the rendezvous, or hold a GPU.
		m.regroup()
	}
}

// plan places ranks on the usable slots: first on the hosts of this round, in
// their order, and then on the others in the order of discovery.
func (m *Membership) plan() []hostfile.Slot {
	var hostOfRank []string
	placed := map[string]bool{}
	fill := func(name string) {
		if !placed[name] {
			placed[name] = true
			for range m.hosts[name].usable() {
				hostOfRank = append(hostOfRank, name)
			}
		}
	}
	for _, slot := range m.round.slots {
		if m.workers[WorkerOf(slot)] != nil {
			fill(slot.Host)
		}
	}
	for _, listed := range m.listed {
		fill(listed.Name)
	}
	if most := m.rules.MaxProc; most > 0 && len(hostOfRank) > most {
		hostOfRank = hostOfRank[:most]
	}
	return hostfile.Place(hostOfRank)
}

// survivors returns the host of each slot of a plan that a worker already fills.
func (m *Membership) survivors(plan []hostfile.Slot) (hostOfRank []string) {
	for _, slot := range plan {
		if w := m.workers[WorkerOf(slot)]; w != nil && w.phase != leaving {
			hostOfRank = append(hostOfRank, slot.Host)
		}
	}
	return hostOfRank
}

// notify tells rank 0 if the next round would differ from this one.
func (m *Membership) notify() {
	plan := m.plan()
	kept := len(m.survivors(plan))
	var change Change
	if kept < len(m.round.slots) {
		change |= Removed
	}
	// A job that is short of slots can only go on with new workers.
	if kept < len(plan) || change != 0 && len(plan) < m.rules.MinProc {
		change |= Added
	}
	r, first := &m.round, WorkerOf(m.round.slots[0])
	service := m.workers[first].service
	if change == 0 || service == nil || change == r.told && m.now.Sub(r.toldAt) < noticeInterval {
		return
	}
	if change != r.told {
		// A worker ignores a timestamp that is not above the last.
		m.timestamp = max(m.timestamp+1, m.now.Unix())
	}
	r.told, r.toldAt = change, m.now
	r.maySkipSync = r.maySkipSync || change == Removed
	m.orders.Notice = &Notice{Host: first.Host, Service: *service, Timestamp: m.timestamp, Change: change}
}

// regroup begins the next round, or waits for the slots that it needs.
func (m *Membership) regroup() {
	plan := m.plan()
	survivors := m.survivors(plan)
	need := m.rules.MinProc
	if m.rounds == 0 {
		need = m.rules.StartProc
	}
	switch since := m.round.shortSince; {
	case len(plan) < need && since.IsZero():
		m.round.shortSince = m.now
		m.note("waiting up to %s for slots: %s", m.rules.Timeout, m.shortage(len(plan), need))
	case len(plan) < need && m.now.Sub(since) >= m.rules.Timeout:
		m.orders.End = &End{Why: fmt.Sprintf("timed out after %s (--elastic-timeout) waiting for slots: %s",
			m.rules.Timeout, m.shortage(len(plan), need))}
	case len(plan) < need:
	case m.rounds > 0 && len(survivors) == 0:
		m.orders.End = &End{Why: "no host of the last round is left to pass the training state on; " +
			"keep one listed until the new hosts have joined"}
	case m.round.maySkipSync:
		// After a pure removal workers skip the broadcast of their state, which
		// a new worker would wait for for ever. New ones join a round later.
		m.begin(hostfile.Place(survivors))
	default:
		m.begin(plan)
	}
}

func (m *Membership) shortage(have, need int) string {
	text := fmt.Sprintf("the job needs %d and has %d", need, have)
	var banned, missed []string
	for _, listed := range m.listed {
		if h := m.hosts[listed.Name]; h.banned {
			banned = append(banned, listed.Name)
		} else if h.missed {
			missed = append(missed, listed.Name)
		}
	}
	if banned != nil {
		text += "; left out after a failure: " + hostfile.Fold(banned)
	}
	if missed != nil {
		text += "; not reached: " + hostfile.Fold(missed)
	}
	return text
}

func (m *Membership) begin(slots []hostfile.Slot) {
	next := &Round{Slots: slots}
	for _, slot := range slots {
		w := m.workers[WorkerOf(slot)]
		if w == nil {
			w = &worker{}
			m.workers[WorkerOf(slot)] = w
			next.Start = append(next.Start, slot)
		} else {
			next.Keep = append(next.Keep, slot)
		}
		w.rank, w.phase = slot.Rank, running
	}
	var left []hostfile.Slot
	for _, slot := range m.round.slots {
		id := WorkerOf(slot)
		w := m.workers[id]
		if w != nil && w.phase == ready {
			w.phase, w.stopAt = leaving, m.now.Add(dismissTime)
			m.orders.Dismiss = append(m.orders.Dismiss, id)
		}
		if w == nil || w.phase == leaving {
			left = append(left, slot)
		}
	}
	if m.rounds == 0 {
		m.note("starting with size %d on %s", len(slots), describe(slots))
	} else {
		m.note("reset %d: size %d on %s (%s)", m.rounds, len(slots), describe(slots), difference(left, next.Start))
	}
	m.rounds++
	m.round = round{slots: slots}
	m.orders.Round = next
}

func difference(left, joined []hostfile.Slot) string {
	var parts []string
	if left != nil {
		parts = append(parts, describe(left)+" left")
	}
	if joined != nil {
		parts = append(parts, describe(joined)+" joined")
	}
	if parts == nil {
		return "the same workers, which asked for it"
	}
	return strings.Join(parts, ", ")
}

// describe counts slots by host, as in "a:2,b:1".
func describe(slots []hostfile.Slot) string {
	var hosts []hostfile.Host
	for i, slot := range slots {
		if i == 0 || slot.Host != slots[i-1].Host {
			hosts = append(hosts, hostfile.Host{Name: slot.Host})
		}
		hosts[len(hosts)-1].Slots++
	}
	return hostfile.Format(hosts)
}
