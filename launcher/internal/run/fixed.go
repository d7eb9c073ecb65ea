package run

import (
	"slices"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/outcome"
)

// fixed is the policy of a job of fixed size: every rank must succeed.
type fixed struct {
	run *Run
	// avoided are the hosts that earlier attempts lost.
	avoided []string
}

func (f *fixed) begin() {
	hosts := f.without(f.avoided)
	if slots, err := hostfile.Assign(hosts, f.run.config.NumProc); err != nil {
		f.run.decide(outcome.NotStarted, 1, err.Error())
	} else {
		f.run.order(Prepare{Hosts: hosts, Slots: slots})
	}
}

func (f *fixed) step(in Input) {
	if prepared, ok := in.(Prepared); ok {
		f.run.startRanks(prepared.Slots, prepared.Slots)
	}
}

func (f *fixed) exited(_ *rank, fact *outcome.Fact) {
	a := f.run.attempt
	if fact != nil {
		fresh := a.fresh
		f.run.note(*fact)
		// Thousands of ranks may lose a peer together, and one more changes nothing.
		if exit, ok := fact.What.(outcome.Exit); ok && f.run.state == Failing && exit.Rank.Victim() {
			a.fresh = fresh
		}
	}
	a.over = len(a.live) == 0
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

// replace gives hosts that were lost earlier another chance if there is no other way.
func (f *fixed) replace(lost []string) []string {
	for _, hosts := range [][]string{slices.Concat(f.avoided, lost), lost} {
		if _, err := hostfile.Assign(f.without(hosts), f.run.config.NumProc); err == nil && len(lost) > 0 {
			f.avoided = hosts
			return hosts
		}
	}
	return nil
}

func (f *fixed) without(names []string) []hostfile.Host {
	return slices.DeleteFunc(slices.Clone(f.run.config.Hosts), func(h hostfile.Host) bool { return slices.Contains(names, h.Name) })
}
