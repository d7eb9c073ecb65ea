package run

import (
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// This file decides which signals end the ranks, and who sends them.

// Signals describes who else may signal the job, and what its ranks expect.
type Signals struct {
	// AsTheyAre passes on the signal that stops the job, where the ranks would get TERM.
	AsTheyAre bool
	// Batch says that the job is a scheduler's and has no terminal. So even an INT may be
	// the scheduler's, and on its way to the ranks too.
	Batch bool
	// SchedulerKills leaves the KILL to a scheduler that has signalled the whole job.
	SchedulerKills bool
	// AtLimit, if set, is the signal with which the scheduler begins to end a job at its
	// time limit. Users may send it too.
	AtLimit syscall.Signal
}

const (
	// Unlimited is the grace of ranks that are killed only on a later order.
	Unlimited = 100 * 365 * 24 * time.Hour
	// limitWindow is how long LSF lets a job live after the signal at its run limit.
	limitWindow = 10 * time.Minute
	// limitError bounds the error in Warning.End, as LSF counts the time used in steps.
	limitError = 2 * time.Minute
)

// orderStop tells all ranks to end.
func (r *Run) orderStop() {
	a, signals := r.attempt, r.config.Signals
	order := StopRanks{Grace: r.grace()}
	if !r.hurried.IsZero() {
		order.Grace = 0
	}
	for _, fact := range a.facts {
		var received syscall.Signal
		switch what := fact.What.(type) {
		case outcome.Exit:
			order.Signalled = order.Signalled || stoppingSignal(*what.Rank.ExitCode) != 0
		case outcome.AgentSignal:
			received, order.Signalled = stoppingSignal(what.Status), true
		case *outcome.Decision:
			received = stoppingSignal(what.Status)
			order.Signalled = order.Signalled || received == syscall.SIGTERM || received != 0 && signals.Batch
		}
		if signals.AsTheyAre && order.Signal == 0 {
			order.Signal = received
		}
	}
	a.stopped, a.graceEnds = true, r.now.Add(order.Grace)
	// Whether the scheduler has signalled every host shows only later.
	if order.Signalled && signals.SchedulerKills && order.Grace > 0 {
		a.graceEnds, a.killWithheld = a.graceEnds.Add(proctree.SchedulerLag), true
		order.Grace = Unlimited
	}
	r.order(order)
}

// stoppingSignal returns the signal that an exit status stands for, if that is one which
// stops a job, and otherwise 0.
func stoppingSignal(status int) syscall.Signal {
	if sig := syscall.Signal(status - 128); proctree.Stops(sig) {
		return sig
	}
	return 0
}

func (r *Run) schedulersSignal() syscall.Signal {
	return outcome.SchedulersSignal(r.attempt.facts, r.attempt.record.Ranks)
}

// toldToEnd holds even where an earlier failure gets the blame.
func (r *Run) toldToEnd() bool { return r.calledOff || r.schedulersSignal() != 0 }

// killWhenDue sends a KILL that was withheld, unless it is the scheduler's to send. What
// the ranks have left behind is spared only after a TERM, as a scheduler follows no other
// signal with a KILL.
func (r *Run) killWhenDue() {
	a := r.attempt
	if !a.killWithheld || r.now.Before(a.graceEnds) || r.state != Stopping && r.state != Clearing {
		return
	}
	sig := r.schedulersSignal()
	spared := sig == syscall.SIGTERM || sig != 0 && r.state == Stopping
	if !spared || r.overTime() {
		a.graceEnds, a.killWithheld = r.now, false
		r.order(StopRanks{})
	}
}

// atLimit reports whether a signal that comes now may be the one at the job's time limit.
func (r *Run) atLimit(sig syscall.Signal) bool {
	end := r.config.Warning.End
	return sig != 0 && sig == r.config.Signals.AtLimit && sig != r.attempt.record.Warned && (end.IsZero() || end.Sub(r.now) < limitError)
}

// pastLimit reports whether the scheduler seems to be about to kill the job.
func (r *Run) pastLimit() bool {
	return !r.limitSignalled.IsZero() && r.now.Sub(r.limitSignalled) < limitWindow
}

// diedOf takes the exit status of a rank that has failed. The scheduler's signal may have
// reached that rank before gorun.
func (r *Run) diedOf(status int) {
	if sig := syscall.Signal(status - 128); r.atLimit(sig) && r.stopAsked.IsZero() {
		r.stopForGood(outcome.Interrupted, status, "stopped by "+proctree.SignalName(sig)+", which the scheduler sends at the job's time limit")
	}
}
