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

// roster knows which of a job's hosts are fit, and places the ranks on them.
type roster struct {
	hosts []hostfile.Host
	// numProc is the job's size, and least the size that it may shrink to.
	numProc, least int
	// reserved is Config.Apart.
	reserved int
	// lastFull are the hosts of the last attempt that had all its ranks, in order, each
	// with as many slots as it had ranks.
	lastFull []hostfile.Host
	// down hosts did not answer, or failed a check, and count again once they pass
	// one. Broken hosts have broken the job. Both maps say why.
	down, broken map[string]string
	// stuck are the broken hosts where a rank has outlived KILL. They get no other chance
	// until they are repaired, as that rank would run beside the new ones.
	stuck map[string]string
	// ready hosts have passed their last check. Repairing ones are broken, and have
	// since failed one, as a host does that is taken down for repair.
	ready, repairing map[string]bool
	// used hosts have been part of an attempt.
	used map[string]bool
}

func newRoster(c Config) *roster {
	r := &roster{hosts: c.Hosts, numProc: c.NumProc, least: cmp.Or(c.ShrinkTo, c.NumProc), reserved: c.Apart, down: map[string]string{}, broken: map[string]string{},
		stuck: map[string]string{}, ready: map[string]bool{}, repairing: map[string]bool{}, used: map[string]bool{}}
	r.lastFull, _ = fill(c.Hosts, c.NumProc)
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

// apart returns the hosts that get no rank, with no slots, while these others are out.
func (r *roster) apart(out map[string]string) []hostfile.Host {
	fit := r.others(nil, out)
	apart := fit[max(len(fit)-r.reserved, 0):]
	for i := range apart {
		apart[i].Slots = 0
	}
	return apart
}

// barred returns the hosts that are out or apart.
func (r *roster) barred(out map[string]string) map[string]string {
	apart := map[string]string{}
	for _, host := range r.apart(out) {
		apart[host.Name] = "it is set apart"
	}
	return both(apart, out)
}

// assign places as many ranks as it can without the hosts that are out. Spares take
// exactly their places, so that the other hosts keep their ranks.
func (r *roster) assign(out map[string]string) (active []hostfile.Host) {
	var spares, unchecked []hostfile.Host
	for _, host := range r.others(r.lastFull, out) {
		if r.ready[host.Name] {
			spares = append(spares, host)
		} else {
			unchecked = append(unchecked, host)
		}
	}
	spares = append(spares, unchecked...)
	for _, former := range r.lastFull {
		if out[former.Name] == "" {
			active = append(active, former)
			continue
		}
		candidates := spares
		if i := slices.IndexFunc(spares, func(h hostfile.Host) bool { return h.Slots >= former.Slots }); i >= 0 {
			candidates = spares[i:]
		}
		taken, _ := fill(candidates, former.Slots)
		active = append(active, taken...)
		spares = slices.DeleteFunc(spares, func(h hostfile.Host) bool {
			return slices.ContainsFunc(taken, func(t hostfile.Host) bool { return t.Name == h.Name })
		})
	}
	// Unused slots come last, and the last hosts' first, as they move later ranks.
	slots := map[string]int{}
	for _, host := range r.hosts {
		slots[host.Name] = host.Slots
	}
	missing := r.numProc - size(active)
	for i, host := range slices.Backward(active) {
		more := min(slots[host.Name]-host.Slots, missing)
		active[i].Slots, missing = host.Slots+more, missing-more
	}
	return active
}

// choose returns the next attempt's hosts, and those that it does without. Where
// too few are fit it gives others another chance: first the broken ones, then those
// that were down earlier, and last those that have just been lost.
func (r *roster) choose(justLost []string) (active []hostfile.Host, out map[string]string) {
	lost := map[string]string{}
	for _, host := range justLost {
		lost[host] = r.down[host]
	}
	for _, out := range []map[string]string{both(r.down, r.broken), both(r.down, nil), both(lost, r.broken), lost} {
		out = both(out, r.stuck)
		if active := r.assign(r.barred(out)); size(active) >= r.least {
			return active, out
		}
	}
	return r.lastFull, nil
}

func both(a, b map[string]string) map[string]string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return all
}

// begin notes that an attempt begins on these hosts.
func (r *roster) begin(active, apart []hostfile.Host) {
	if size(active) == r.numProc {
		r.lastFull = active
	}
	for _, host := range slices.Concat(active, apart) {
		r.used[host.Name] = true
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

// standby returns the hosts to check while an attempt runs on the active ones. Those that
// are not known to be unfit come first.
func (r *roster) standby(active []hostfile.Host) []hostfile.Host {
	fit := r.others(active, both(r.down, r.broken))
	unfit := r.others(slices.Concat(active, fit), nil)
	return slices.Concat(fit[:min(len(fit), maxSpares)], unfit[:min(len(unfit), maxSpares)])
}

// absences lists the hosts that are out, and have been part of an attempt.
func (r *roster) absences(out map[string]string) (absent []outcome.Absence) {
	for _, host := range r.hosts {
		if why := out[host.Name]; why != "" && r.used[host.Name] {
			absent = append(absent, outcome.Absence{Host: host.Name, Why: why})
		}
	}
	return absent
}

// widen returns the active hosts, and then the spares that are not out. Only the last active
// one gets all its slots back, so that filling them in order gives the same places.
func (r *roster) widen(active []hostfile.Host, out map[string]string) []hostfile.Host {
	all := slices.Clone(active)
	last := &all[len(all)-1]
	*last = r.hosts[slices.IndexFunc(r.hosts, func(h hostfile.Host) bool { return h.Name == last.Name })]
	return append(all, r.others(active, r.barred(out))...)
}
