package run

import (
	"fmt"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// This file has every change of state after Running.

// advance takes the steps that follow from what is known, and from the time.
func (r *Run) advance() {
	a, inState := r.attempt, r.now.Sub(r.entered)
	switch r.state {
	case Starting, Running, Failing:
		r.weighFacts()
	case Examining:
		if inState >= ExamineWindow || !r.hurried.IsZero() {
			r.stop()
		}
	case Stopping:
		// A silent host is waited for: it may be the cause, and must not be used again.
		if len(a.live) > 0 && !a.killWithheld && r.now.Sub(a.graceEnds) > max(killWindow, r.config.HostTimeout*7/4) {
			r.abandonRanks()
		}
		if len(a.live) == 0 {
			r.clear()
		}
	case Flushing:
		if r.waited(flushWindow) {
			r.order(Cut{})
		}
	case Reporting:
		if r.waited(reportWindow) {
			r.enter(Ended)
		}
	}
}

// weighFacts ends the attempt if it must end, unless the cause may yet show.
func (r *Run) weighFacts() {
	a := r.attempt
	waitOver := r.state == Failing && r.now.Sub(r.entered) >= causeWindow && !r.awaitSurvivors()
	if !a.fresh && !a.over && !a.restart && !waitOver {
		return
	}
	a.fresh = false
	mustEnd := a.over || a.restart || waitOver || r.state == Starting || !r.stopAsked.IsZero() || r.consoleFailed
	switch ending := r.blame(); {
	case a.overdue != nil:
		r.enter(Examining)
		r.order(Examine{Attempt: a.record.Number, Overdue: true})
	case ending == nil && !a.over && !a.restart:
		if r.state == Failing {
			a.examining, a.examined, a.unwinding = false, false, nil
			r.enter(Running) // a tool gave up over a host that the ranks do not need
		}
	case ending == nil && !a.restart && len(a.live) == 0:
		r.clear()
	case mustEnd || !ending.Secondary && !ending.MayHaveWaited() && !r.maySave(ending):
		r.stop()
	case r.state != Failing:
		r.enter(Failing)
	}
}

// maySave reports whether the ending is a rank's after the warning. One rank may die of that
// signal, or exit on it, while another is still saving the job's state.
func (r *Run) maySave(e *outcome.Ending) bool {
	return r.attempt.record.Warned != 0 && e.Kind == outcome.RankFailed
}

// awaitSurvivors reports whether Failing goes on although no cause has shown in its window.
// Stopping the ranks would destroy the evidence, so they are examined first.
func (r *Run) awaitSurvivors() bool {
	a, waited := r.attempt, r.now.Sub(r.entered)
	switch {
	case a.record.Warned != 0:
		return waited < r.config.Grace // They may be saving.
	case a.examined:
		return len(a.unwinding) > 0 && waited < min(unwindWindow, r.config.Grace)
	case a.examining:
		return waited < causeWindow+ExamineWindow
	}
	if e := r.blame(); e == nil || !e.MayHaveWaited() || len(a.live) == 0 {
		return false
	}
	a.examining = true
	r.order(Examine{Attempt: a.record.Number})
	return true
}

func (r *Run) examined(in Examined) {
	a := r.attempt
	switch {
	case in.Attempt != a.record.Number:
	case r.state == Examining:
		a.overdue.Message += in.Text
		r.stop()
	case r.state == Failing && a.examining:
		a.examined, a.record.Stacks, a.unwinding = true, in.Text, map[int]bool{}
		for id, seen := range in.Seen {
			if k := a.live[id]; k != nil {
				k.record.Seen = &seen
				// A rank that has printed its error has nothing more to tell.
				if seen.Unwinding && seen.Suspicion != outcome.Erred && seen.Suspicion < outcome.Waiting {
					a.unwinding[id] = true
				}
			}
		}
	}
}

// stop gives its order even if no rank runs, since the grace also holds for a
// program whose wrapper script has exited.
func (r *Run) stop() {
	r.orderStop()
	if len(r.attempt.live) == 0 {
		r.clear()
	} else {
		r.enter(Stopping)
	}
}

func (r *Run) clear() {
	ending := r.blame()
	r.enter(Clearing)
	order := Clear{Failed: ending != nil, Explained: r.attempt.restart || ending != nil && !ending.Secondary && ending.Kind != outcome.LauncherFailed}
	if (ending != nil || r.attempt.restart) && len(r.attempt.ranks) > 0 && r.stopAsked.IsZero() && !r.consoleFailed {
		order.Look = true
		_, order.Recheck = r.policy.spares()
	}
	r.order(order)
}

// cleared decides whether there is another attempt.
func (r *Run) cleared(in Cleared) {
	a := r.attempt
	for id, last := range in.Last {
		if k := a.ranks[id]; k != nil {
			k.record.LastLine = last.Line
			if last.Stderr != nil || last.Stdout.Lines != nil {
				k.record.Words = outcome.ReadStreams(last.Stderr, last.Stdout)
			}
		}
	}
	a.schedulerSaid, a.record.Conditions = in.SchedulerSaid, in.Conditions
	a.record.Services = in.Services
	r.conclude()
	ending, number := a.record.Ending, a.record.Number
	next := r.policy.replace(a.lost)
	switch {
	case r.toldToEnd() || !r.stopAsked.IsZero() || r.consoleFailed || a.record.Warned != 0:
	case a.stuck && !next.replaced || next.blocked:
	case r.pastLimit() && !a.restart:
		if r.restarts < r.config.MaxRestarts && worthRetrying(ending, next.replaced) {
			r.say(zerolog.WarnLevel, "not restarting, as the job has had %s, which the scheduler sends at its time limit", proctree.SignalName(r.config.Signals.AtLimit))
		}
	case a.toolFailed && r.config.HasFallback && !r.fallback && ending.Kind == outcome.NotStarted:
		r.say(zerolog.WarnLevel, "using the built-in launcher, as the program seems to need no MPI and %s", ending.Message)
		r.fallback = true
		r.beginAttempt(number)
		return
	case a.restart:
		r.restart(zerolog.InfoLevel, "starting the ranks again"+next.text)
		return
	case next.free:
		r.say(zerolog.WarnLevel, "%s", ending.Message)
		r.say(zerolog.InfoLevel, "trying again%s", next.text)
		r.beginAttempt(number)
		r.attempt.record.Started = a.record.Started
		return
	case r.restarts < r.config.MaxRestarts && worthRetrying(ending, next.replaced):
		r.restarts++
		r.restart(zerolog.WarnLevel, fmt.Sprintf("restart %d of %d%s", r.restarts, r.config.MaxRestarts, next.text))
		return
	}
	r.enter(Closing)
	r.order(Close{})
}

// conclude gives the attempt the verdict that its facts support.
func (r *Run) conclude() {
	a := r.attempt
	a.record.Ending, a.record.Ended = r.blame(), r.now
	a.record.BlameService()
	a.record.FindCause()
	if e := a.record.Ending; e == nil && a.restart {
		a.record.Ending = &outcome.Ending{Kind: outcome.Restarted}
	} else if e != nil && (e.Kind == outcome.HostLost || e.Kind == outcome.LauncherFailed) {
		e.Message += a.schedulerSaid
	}
}

func worthRetrying(e *outcome.Ending, hostsReplaced bool) bool {
	if e == nil || e.Status == 0 || e.Kind == outcome.Interrupted {
		return false
	}
	return e.Kind != outcome.NotStarted || hostsReplaced
}

func (r *Run) restart(level zerolog.Level, text string) {
	r.announce(level, false)
	r.say(zerolog.InfoLevel, "%s", text)
	r.beginAttempt(r.attempt.record.Number + 1)
}

// announce publishes a verdict, which must not change afterwards.
func (r *Run) announce(level zerolog.Level, last bool) {
	record := &r.attempt.record
	r.publish(event.AttemptEnded{Attempt: record, Fallback: r.fallback, Last: last})
	for _, warning := range record.Unmentioned() {
		r.say(zerolog.WarnLevel, "%s", warning)
	}
	if summary := record.Summary(); summary != "" {
		r.say(level, "%s", summary)
	}
}

func (r *Run) flush() {
	r.enter(Flushing)
	r.order(Flush{})
}

func (r *Run) flushed(in Flushed) {
	switch {
	case r.state == Flushing:
		r.report(in.Whole)
	case in.Last:
		r.enter(Ended)
	}
}

// report gives the last verdict, which a failed write may still have changed.
func (r *Run) report(whole bool) {
	if !whole && r.lateTimeout != nil {
		r.note(outcome.Fact{At: r.now, What: r.lateTimeout})
	}
	r.conclude()
	if record := &r.attempt.record; record.Ending != nil && record.Ending.Kind == outcome.Restarted {
		record.Ending = &outcome.Ending{Kind: outcome.NotStarted, Status: 1, Message: "the ranks were stopped for a restart, and cannot be started beside those that are left"}
	}
	r.judgeRequeue()
	r.enter(Reporting)
	r.announce(zerolog.ErrorLevel, true)
	r.order(Flush{Last: true})
}
