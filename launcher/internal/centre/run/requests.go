package run

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// This file handles what the user asks for: signals, restarts and time limits.

// timedOut is the status of timeout(1).
const timedOut = 124

func (r *Run) signalled(sig syscall.Signal) {
	if proctree.ForRanks(sig) {
		if r.atLimit(sig) {
			r.limitSignalled = r.now
		}
		r.order(SignalRanks{Signal: sig})
		return
	}
	r.calledOff = true
	switch {
	case r.stopAsked.IsZero():
		r.stopForGood(outcome.Interrupted, 128+int(sig), "stopped by "+proctree.SignalName(sig))
		if sig == syscall.SIGINT && len(r.attempt.live) > 0 {
			r.say(zerolog.InfoLevel, "stopping the ranks; a second Ctrl-C kills them")
		}
	case (sig == syscall.SIGINT || sig == syscall.SIGQUIT) && r.now.Sub(r.stopAsked) > repeatWindow && r.hurried.IsZero():
		r.hurried = r.now
		r.order(StopRanks{})
	}
}

func (r *Run) cancelled(why string) {
	r.calledOff = true
	if r.stopAsked.IsZero() {
		r.stopForGood(outcome.Interrupted, 128+int(syscall.SIGTERM), "stopped: "+why)
	}
}

func (r *Run) overruled(in Overruled) {
	r.calledOff = true
	r.decide(outcome.Interrupted, in.Status, in.Why)
	if in.Kill && r.hurried.IsZero() {
		r.hurried = r.now
		r.order(StopRanks{})
	}
}

// outputFailed leaves the other readers all the time that they need, as nobody has
// asked for an end.
func (r *Run) outputFailed(err error) {
	if errors.Is(err, syscall.EPIPE) {
		r.decide(outcome.OutputFailed, 128+int(syscall.SIGPIPE), "")
	} else {
		r.decide(outcome.OutputFailed, 1, err.Error())
	}
	r.consoleFailed = true
	r.hurryClearing()
}

// stopForGood ends the job with no restart, and without waiting long for a reader.
func (r *Run) stopForGood(kind outcome.Kind, status int, message string) *outcome.Decision {
	r.stopAsked = r.now
	r.hurryClearing()
	return r.decide(kind, status, message)
}

// hurryClearing keeps the last output of ranks that succeeded from waiting for a
// reader. Ranks that failed have had this order already.
func (r *Run) hurryClearing() {
	if r.state == Clearing && !r.attempt.stopped {
		r.attempt.stopped = true
		r.order(StopRanks{})
	}
}

// MayRestart returns why a RestartAsked would now be ignored, or nil.
func (r *Run) MayRestart() error {
	switch warned := r.attempt.record.Warned; {
	case r.state != Running:
		return fmt.Errorf("it is %s; only a running job can be restarted", r.state)
	case warned != 0:
		return fmt.Errorf("its time is nearly up, and its ranks have had %s (--signal-before); it goes on without a restart", proctree.SignalName(warned))
	}
	return nil
}

func (r *Run) restartAsked() {
	if r.MayRestart() == nil {
		r.attempt.restart = true
	}
}

func (r *Run) tick(in Tick) {
	// A longer gap means that gorun was suspended, and could hear nobody.
	r.silence += min(r.now.Sub(r.lastTick), 2*TickInterval)
	r.lastTick = r.now
	if in.Active {
		r.silence = 0
	}
	r.warn()
	r.killWhenDue()
	switch c, a := r.config, r.attempt; {
	case r.overTime() && r.stopAsked.IsZero():
		r.timeOut()
	case c.StallTimeout > 0 && r.state == Running && len(a.live) > 0 && r.silence > c.StallTimeout:
		a.overdue = r.decide(outcome.Stalled, timedOut, fmt.Sprintf("no rank has printed for %v (--stall-timeout)", c.StallTimeout))
	}
	if !r.hurried.IsZero() && r.now.Sub(r.hurried) > hurryWindow && !r.hungUp {
		r.hungUp = true
		r.order(HangUp{})
		r.giveUpOn("", outcome.Running)
	}
}

func (r *Run) overTime() bool { return r.config.Timeout > 0 && r.now.Sub(r.began) > r.config.Timeout }

func (r *Run) timeOut() {
	message := fmt.Sprintf("timed out after %v (--timeout)", r.config.Timeout)
	switch {
	case r.state == Running:
		r.attempt.overdue = r.stopForGood(outcome.TimedOut, timedOut, message)
	case r.attempt.over && !r.attempt.restart && r.blame() == nil:
		r.stopAsked = r.now
		r.lateTimeout = &outcome.Decision{Kind: outcome.TimedOut, Status: timedOut,
			Message: message + "; the ranks had succeeded, but the reader did not take all their output"}
		r.hurryClearing()
	default:
		r.stopForGood(outcome.TimedOut, timedOut, message)
	}
}

// waited reports whether the job has been in its state for a whole window since it
// was asked to stop.
func (r *Run) waited(window time.Duration) bool {
	return !r.stopAsked.IsZero() && min(r.now.Sub(r.entered), r.now.Sub(r.stopAsked)) >= window
}
