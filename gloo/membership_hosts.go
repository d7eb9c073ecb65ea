package gloo

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
)

const (
	// settleTime is how long hosts that are still joining hold back a change,
	// so that hosts listed together cost one reset.
	settleTime = 10 * time.Second
	// retryTime is the pause before a host that could not be reached is tried again.
	retryTime = 5 * time.Second
)

type host struct {
	// slots is what discovery last gave the host, or zero if it is not listed.
	slots int
	link  link
	// missed is set while the last attempt to reach the host has failed.
	missed bool
	banned bool
	bans   int
	// retryAt is when the ban or the pause ends. A ban with a zero time is permanent.
	retryAt time.Time
}

type link int

const (
	down link = iota
	joining
	up
)

func (h *host) usable() int {
	if h.link != up || h.banned {
		return 0
	}
	return h.slots
}

// Discovered reports the hosts that the job may use from now on.
func (m *Membership) Discovered(hosts []hostfile.Host) {
	slots := make(map[string]int, len(hosts))
	var changed []hostfile.Host
	for _, listed := range hosts {
		slots[listed.Name] = listed.Slots
		if m.hosts[listed.Name] == nil {
			m.hosts[listed.Name] = &host{}
		}
		if h := m.hosts[listed.Name]; listed.Slots > 0 && listed.Slots != h.slots {
			h.slots = listed.Slots
			changed = append(changed, listed)
		}
	}
	var gone []string
	for _, old := range m.listed {
		if old.Slots > 0 && slots[old.Name] == 0 {
			m.hosts[old.Name].slots = 0
			gone = append(gone, old.Name)
		}
	}
	if m.rounds > 0 && len(gone) > 0 {
		m.note("discovery no longer lists %s", hostfile.Fold(gone))
	}
	if m.rounds > 0 && len(changed) > 0 {
		m.note("discovery now lists %s", hostfile.Format(changed))
	}
	m.listed = hosts
}

// Joined reports that a host of Orders.Connect is ready to start workers.
func (m *Membership) Joined(name string) {
	h := m.hosts[name]
	h.link, h.missed = up, false
}

// Lost reports that a host could not be reached, or no longer can be. Why reads
// like "was silent for 60s". The result says whether that is a failure of the
// job, as it is when the host had ranks. An idle host is just tried again.
func (m *Membership) Lost(now time.Time, name, why string) (counts bool) {
	m.now = now
	h := m.hosts[name]
	for id, w := range m.workers {
		if id.Host == name {
			counts = counts || w.phase != leaving
			delete(m.workers, id)
		}
	}
	switch {
	case counts:
		m.ban(name, name+" "+why)
	case !h.banned:
		if h.link == up && h.slots > 0 {
			m.warn("the spare host %s %s; trying it again", name, why)
		}
		h.missed, h.retryAt = true, now.Add(retryTime)
	}
	h.link = down
	return counts
}

// ban takes a host out of the job after a failure, and stops its workers.
func (m *Membership) ban(name, why string) {
	h := m.hosts[name]
	h.banned, h.retryAt = true, time.Time{}
	h.bans++
	span := "the rest of the job"
	if least := m.rules.CooldownMin; least > 0 {
		const doublings = 20 // enough to pass any cap, too few to overflow
		jitter := time.Duration(m.random.Int64N(int64(least)))
		cooldown := max(least, min(least<<min(h.bans, doublings)+jitter, m.rules.CooldownMax))
		h.retryAt, span = m.now.Add(cooldown), cooldown.Round(time.Second).String()
	}
	m.warn("%s; leaving %s out for %s", why, name, span)
	for id, w := range m.workers {
		if id.Host == name && w.phase != leaving {
			w.phase, w.stopAt = leaving, m.now
		}
	}
	m.round.failed = true
	m.beginReset()
}

// dropStragglers gives up on the hosts that a reset has waited too long for.
func (m *Membership) dropStragglers() {
	if since := m.round.resetSince; since.IsZero() || m.now.Sub(since) < m.rules.Timeout {
		return
	}
	late := map[string]bool{}
	for id, w := range m.workers {
		if w.phase != ready {
			late[id.Host] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(late)) {
		m.Lost(m.now, name, fmt.Sprintf("did not reach the reset within %s (--elastic-timeout)", m.rules.Timeout))
		m.orders.Disconnect = append(m.orders.Disconnect, name)
	}
}

// tendHosts disconnects the hosts that are of no use, and connects those that are missing.
func (m *Membership) tendHosts() {
	busy := map[string]bool{}
	for id := range m.workers {
		busy[id.Host] = true
	}
	for name, h := range m.hosts {
		if h.link != down && !busy[name] && (h.slots == 0 || h.banned) {
			h.link = down
			m.orders.Disconnect = append(m.orders.Disconnect, name)
		}
	}
	newcomers := false
	for _, listed := range m.listed {
		h := m.hosts[listed.Name]
		forGood := h.banned && h.retryAt.IsZero()
		if h.link == down && h.slots > 0 && !forGood && !m.now.Before(h.retryAt) {
			if h.banned {
				m.note("the cooldown of %s is over", listed.Name)
			}
			h.link, h.banned = joining, false
			m.orders.Connect = append(m.orders.Connect, listed)
		}
		newcomers = newcomers || h.link == joining && !h.missed
	}
	switch {
	case !newcomers || !m.settleBy.IsZero() && !m.now.Before(m.settleBy):
		m.settleBy = time.Time{}
		// Hosts that are still joining no longer hold back the next round.
		for _, h := range m.hosts {
			h.missed = h.missed || h.link == joining
		}
	case m.settleBy.IsZero():
		m.settleBy = m.now.Add(settleTime)
	}
}
