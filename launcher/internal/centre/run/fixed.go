package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// fixed is the policy of a job of fixed size: every rank must succeed.
type fixed struct {
	run       *Run
	roster    *roster
	suspicion *suspicion
	// active are the current attempt's hosts, or the next one's from replace on. Out
	// are those that it does without, and why.
	active []hostfile.Host
	out    map[string]string
	// newcomers are the spares among them.
	newcomers []string
}

func newFixed(r *Run) *fixed {
	hosts := newRoster(r.config)
	return &fixed{run: r, roster: hosts, suspicion: newSuspicion(), active: hosts.lastFull}
}

func (f *fixed) begin() {
	f.run.attempt.record.LeftOut = f.roster.absences(f.out)
	f.roster.begin(f.active, f.roster.apart(f.out))
	if slots, err := hostfile.Assign(f.active, 0); err != nil {
		f.run.decide(outcome.NotStarted, 1, err.Error())
	} else {
		f.run.order(Prepare{Hosts: f.roster.widen(f.active, f.out), Slots: slots, Apart: f.roster.apart(f.out)})
	}
}

// inUse returns the active hosts, and those that are set apart.
func (f *fixed) inUse() []hostfile.Host { return slices.Concat(f.active, f.roster.apart(f.out)) }

func (f *fixed) step(in Input) {
	if prepared, ok := in.(Prepared); ok {
		f.run.startRanks(prepared.Slots, prepared.Slots)
	}
}

func (f *fixed) exited(k *rank, fact *outcome.Fact) {
	a := f.run.attempt
	if fact != nil {
		f.run.noteOf(k.record, *fact)
	}
	a.over = len(a.live) == 0
	// Whoever stops a rank should have said why by now. Silence must not pass for success.
	if k.record.State == outcome.Stopped && !a.stopped && f.run.blame() == nil {
		f.lost(k.record.Host, outcome.Fact{At: f.run.now, What: outcome.Loss{Host: k.record.Host, Why: fmt.Sprintf("stopped rank %d unasked", k.record.Rank)}})
	}
}

func (f *fixed) lost(host string, fact outcome.Fact) {
	a := f.run.attempt
	f.run.note(fact)
	a.over = len(a.live) == 0 && len(a.ranks) > 0
	if loss, ok := fact.What.(outcome.Loss); ok && loss.Finished {
		f.run.say(zerolog.WarnLevel, "%s %s; its ranks had finished", host, loss.Why)
	} else if !slices.Contains(a.lost, host) {
		a.lost = append(a.lost, host)
	}
}

// spares are of use only while a restart is left.
func (f *fixed) spares() (standby, awaited []hostfile.Host) {
	if r := f.run; r.restarts >= r.config.MaxRestarts && !r.attempt.restart {
		return nil, nil
	}
	standby = f.roster.standby(f.inUse())
	if size(f.active) < f.roster.numProc {
		awaited = standby
	}
	return standby, awaited
}

func (f *fixed) checked(in HostChecked) {
	if slices.ContainsFunc(f.inUse(), func(h hostfile.Host) bool { return h.Name == in.Host }) {
		return // an attempt has taken it meanwhile, and finds out for itself
	}
	if in.Why != "" && f.roster.down[in.Host] == "" && !f.roster.used[in.Host] && f.run.undecided() {
		f.run.say(zerolog.WarnLevel, "the spare %s cannot be used for now: %s", in.Host, in.Why)
	}
	f.roster.checked(in.Host, in.Why)
}

func (f *fixed) replace(lost []string) (c change) {
	a := f.run.attempt
	if a.record.Ending == nil {
		return c
	}
	for _, host := range lost {
		f.roster.down[host] = whyLost(a)
	}
	for _, r := range a.record.Ranks {
		if r.State == outcome.Running {
			const why = "a rank there outlived KILL"
			f.roster.broken[r.Host], f.roster.stuck[r.Host] = why, why
		}
	}
	if f.run.config.MaxRestarts > 0 {
		f.suspicion.weigh(&a.record, f.roster)
	}
	before := names(f.inUse())
	f.active, f.out = f.roster.choose(lost)
	c.replaced = len(lost) > 0 && f.avoids(lost)
	c.blocked = slices.ContainsFunc(f.inUse(), func(h hostfile.Host) bool { return f.roster.stuck[h.Name] != "" })
	// Each free try leaves out one more host than the last, so they come to an end.
	c.free = c.replaced && a.record.Ending.Kind == outcome.NotStarted && !slices.ContainsFunc(f.inUse(), func(h hostfile.Host) bool { return f.roster.down[h.Name] != "" }) &&
		(a.unhealthy || !slices.ContainsFunc(lost, func(host string) bool { return !slices.Contains(f.newcomers, host) }))
	if !c.free {
		f.newcomers = nil
	}
	joined := slices.DeleteFunc(names(f.inUse()), func(host string) bool { return slices.Contains(before, host) })
	f.newcomers = append(f.newcomers, joined...)
	c.text = f.describe(before, joined)
	return c
}

func (f *fixed) avoids(hosts []string) bool {
	return !slices.ContainsFunc(hosts, func(host string) bool { return f.out[host] == "" })
}

func whyLost(a *attempt) string {
	switch {
	case a.unhealthy:
		return "it failed the health check"
	case a.cutOff:
		return "it failed the network test"
	case len(a.ranks) == 0:
		return "it did not come up"
	}
	return "it was lost"
}

// describe says how the hosts have changed, reading on from "restart 1 of 3".
func (f *fixed) describe(before, joined []string) string {
	var text strings.Builder
	var absent []string
	for _, absence := range f.roster.absences(f.out) {
		absent = append(absent, absence.Host)
	}
	if absent != nil {
		text.WriteString(", without " + hostfile.Fold(absent))
	}
	if len(joined) > 0 {
		text.WriteString(", with " + hostfile.Fold(joined))
	}
	if ranks := size(f.active); ranks < f.roster.numProc {
		fmt.Fprintf(&text, ", on %d of %d ranks", ranks, f.roster.numProc)
	}
	for _, host := range before {
		if why := f.roster.broken[host]; why != "" && f.out[host] != "" {
			fmt.Fprintf(&text, "\n  %s is left out, as %s", host, why)
		} else if why != "" && len(f.roster.hosts) > 1 {
			fmt.Fprintf(&text, "\n  %s has no spare to take its place, although %s", host, why)
		}
	}
	return text.String()
}

func names(hosts []hostfile.Host) (names []string) {
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	return names
}
