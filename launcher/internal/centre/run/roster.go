package run

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// maxSpares bounds the hosts that are kept logged in, since a small job may be
// given a whole cluster's hostfile.
const maxSpares = 16

// roster knows which of a job's hosts are fit, and seats the ranks on them.
type roster struct {
	hosts []hostfile.Host
	// numProc is the job's size, and least the size that it may shrink to.
	numProc, least int
	// seats are the hosts of the last attempt that had all its ranks, in order, each
	// with as many slots as it had ranks.
	seats []hostfile.Host
	// down hosts did not answer, or failed a check, and count again once they pass
	// one. Broken hosts have broken the job. Both maps say why.
	down, broken map[string]string
	// stuck are the broken hosts where a rank has outlived KILL. They get no other chance
	// until they are repaired, as that rank would run beside the new ones.
	stuck map[string]string
	// ready hosts have passed their last check. Repairing ones are broken, and have
	// since failed one, as a host does that is taken down for repair.
	ready, repairing map[string]bool
	// seated hosts have been part of an attempt.
	seated map[string]bool
}

func newRoster(c Config) *roster {
	r := &roster{hosts: c.Hosts, numProc: c.NumProc, least: cmp.Or(c.ShrinkTo, c.NumProc), down: map[string]string{}, broken: map[string]string{},
		stuck: map[string]string{}, ready: map[string]bool{}, repairing: map[string]bool{}, seated: map[string]bool{}}
	r.seats, _ = fill(c.Hosts, c.NumProc)
	return r
}

// fill takes hosts in order, with as many slots as they need for so many ranks. It
// also returns how many ranks are left over.
func fill(hosts []hostfile.Host, ranks int) (taken []hostfile.Host, left int) {
	for _, host := range hosts {
		host.Slots = min(host.Slots, ranks)
		if host.Slots > 0 {
			taken, ranks = append(taken, host), ranks-host.Slots
		}
	}
	return taken, ranks
}

func size(hosts []hostfile.Host) (ranks int) {
	for _, host := range hosts {
		ranks += host.Slots
	}
	return ranks
}

// others returns the hosts with slots that are neither among these nor out.
func (r *roster) others(these []hostfile.Host, out map[string]string) []hostfile.Host {
	taken := map[string]bool{}
	for _, host := range these {
		taken[host.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(r.hosts), func(h hostfile.Host) bool { return h.Slots == 0 || taken[h.Name] || out[h.Name] != "" })
}

// lineUp seats as many ranks as it can without the hosts that are out. Spares take
// exactly their places, so that the other hosts keep their ranks.
func (r *roster) lineUp(out map[string]string) (lineup []hostfile.Host) {
	var spares, unchecked []hostfile.Host
	for _, host := range r.others(r.seats, out) {
		if r.ready[host.Name] {
			spares = append(spares, host)
		} else {
			unchecked = append(unchecked, host)
		}
	}
	spares = append(spares, unchecked...)
	for _, seat := range r.seats {
		if out[seat.Name] == "" {
			lineup = append(lineup, seat)
			continue
		}
		candidates := spares
		if i := slices.IndexFunc(spares, func(h hostfile.Host) bool { return h.Slots >= seat.Slots }); i >= 0 {
			candidates = spares[i:]
		}
		taken, _ := fill(candidates, seat.Slots)
		lineup = append(lineup, taken...)
		spares = slices.DeleteFunc(spares, func(h hostfile.Host) bool {
			return slices.ContainsFunc(taken, func(t hostfile.Host) bool { return t.Name == h.Name })
		})
	}
	// Unused slots come last, and the last hosts' first, as they move later ranks.
	slots := map[string]int{}
	for _, host := range r.hosts {
		slots[host.Name] = host.Slots
	}
	missing := r.numProc - size(lineup)
	for i, host := range slices.Backward(lineup) {
		more := min(slots[host.Name]-host.Slots, missing)
		lineup[i].Slots, missing = host.Slots+more, missing-more
	}
	return lineup
}

// choose returns the next attempt's hosts, and those that it does without. Where
// too few are fit it gives others another chance: first the broken ones, then those
// that were down earlier, and last those that have just been lost.
func (r *roster) choose(justLost []string) (lineup []hostfile.Host, out map[string]string) {
	lost := map[string]string{}
	for _, host := range justLost {
		lost[host] = r.down[host]
	}
	for _, out := range []map[string]string{both(r.down, r.broken), both(r.down, nil), both(lost, r.broken), lost} {
		out = both(out, r.stuck)
		if lineup := r.lineUp(out); size(lineup) >= r.least {
			return lineup, out
		}
	}
	return r.seats, nil
}

func both(a, b map[string]string) map[string]string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return all
}

// seat notes that an attempt begins on these hosts.
func (r *roster) seat(lineup []hostfile.Host) {
	if size(lineup) == r.numProc {
		r.seats = lineup
	}
	for _, host := range lineup {
		r.seated[host.Name] = true
		delete(r.down, host.Name)
		delete(r.ready, host.Name)
	}
}

// checked takes the result of a check in the background.
func (r *roster) checked(host, why string) {
	r.ready[host] = why == ""
	if why != "" {
		r.repairing[host] = r.repairing[host] || r.broken[host] != "" && r.down[host] == ""
		r.down[host] = why
		return
	}
	if r.repairing[host] {
		delete(r.broken, host)
		delete(r.stuck, host)
	}
	delete(r.down, host)
	delete(r.repairing, host)
}

// standby returns the hosts to check while an attempt runs on lineup. Those that
// are not known to be unfit come first.
func (r *roster) standby(lineup []hostfile.Host) []hostfile.Host {
	fit := r.others(lineup, both(r.down, r.broken))
	unfit := r.others(slices.Concat(lineup, fit), nil)
	return slices.Concat(fit[:min(len(fit), maxSpares)], unfit[:min(len(unfit), maxSpares)])
}

// absences lists the hosts that are out, and have been part of an attempt.
func (r *roster) absences(out map[string]string) (absent []outcome.Absence) {
	for _, host := range r.hosts {
		if why := out[host.Name]; why != "" && r.seated[host.Name] {
			absent = append(absent, outcome.Absence{Host: host.Name, Why: why})
		}
	}
	return absent
}

// widen returns lineup, and then the idle hosts that are not out. Only its last
// host gets all its slots back, so that filling them in order gives lineup again.
func (r *roster) widen(lineup []hostfile.Host, out map[string]string) []hostfile.Host {
	all := slices.Clone(lineup)
	last := &all[len(all)-1]
	*last = r.hosts[slices.IndexFunc(r.hosts, func(h hostfile.Host) bool { return h.Name == last.Name })]
	return append(all, r.others(lineup, out)...)
}
