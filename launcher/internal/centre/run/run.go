// Package run decides a job's fate. A Run is a state machine with no process,
// socket, goroutine or clock: each call of Step takes an input and the time, and
// returns orders. Package job carries them out.
//
// An attempt goes through the states in their order, and may skip some. After
// Clearing, the next attempt begins at Starting.
package run

import (
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// State is what a job is doing.
type State string

// The states.
const (
	// Starting gets the hosts ready.
	Starting State = "starting"
	// Running has started the ranks.
	Running State = "running"
	// Failing has seen the effect of a failure, and waits for its cause to show. If none
	// does, it has the surviving ranks examined. After the warning it lets them save instead.
	Failing State = "failing"
	// Examining has run out of time, and records what the ranks are doing.
	Examining State = "examining"
	// Stopping has told the ranks to end, and gives them their grace.
	Stopping State = "stopping"
	// Clearing removes what the ranks left behind.
	Clearing State = "clearing"
	// Closing ends the agents.
	Closing State = "closing"
	// Flushing waits for the readers to take the ranks' output.
	Flushing State = "flushing"
	// Reporting waits for the readers to take the verdict.
	Reporting State = "reporting"
	// Ended is final.
	Ended State = "ended"
)

// TickInterval is how often a Run must get a Tick. Its windows are no more exact.
const TickInterval = 250 * time.Millisecond

// Every window in which a Run waits for something, by what it bounds.
const (
	// causeWindow bounds Failing. A rank that died of a broken connection may have
	// beaten the one that broke it, which a TERM would pass off as stopped by gorun.
	causeWindow = 2 * time.Second
	// unwindWindow bounds Failing, as does the grace, while a rank is seen to be on its way
	// out. Python prints a traceback only after the program has cleaned up.
	unwindWindow = 20 * time.Second
	// ExamineWindow bounds the wait for Examined.
	ExamineWindow = 5 * time.Second
	// killWindow is the least that Stopping waits for ranks after their KILL.
	killWindow = 6 * time.Second
	// repeatWindow is how long a second INT is taken for the first, which a wrapper
	// may pass on although the terminal has sent it already.
	repeatWindow = 200 * time.Millisecond
	// hurryWindow is how long the agents get to confirm their end after a second INT.
	hurryWindow = 2 * time.Second
	// flushWindow and reportWindow bound Flushing and Reporting after a signal or
	// --timeout. Otherwise a reader may take as long as it likes.
	flushWindow, reportWindow = 2 * time.Second, 3 * time.Second
)

// Config is the part of a plan that decides a job's fate.
type Config struct {
	// Hosts are all that the job may use, and NumProc ranks fill them in order.
	Hosts   []hostfile.Host
	NumProc int
	// Apart counts the hosts that an attempt needs beside its ranks'. They are the last that are fit.
	Apart int
	// Elastic is nil for a job of fixed size. With Discovers, a script gives its hosts.
	Elastic   *gloo.Rules
	Discovers bool
	// HasFallback says that the job can do without its mpirun.
	HasFallback bool
	MaxRestarts int
	// ShrinkTo, if set, is the fewest ranks that an attempt may have.
	ShrinkTo int
	Warning  Warning
	Signals  Signals

	Grace, HostTimeout, Timeout, StallTimeout time.Duration
}

// A policy decides which ranks run where, and which troubles end an attempt.
type policy interface {
	// begin starts an attempt.
	begin()
	// step hears every input, after the Run itself, while the attempt is undecided.
	step(Input)
	// exited and lost hear of a rank that has ended and of a host that has gone or
	// is leaving. The fact is what would be recorded, and is nil for a success.
	exited(*rank, *outcome.Fact)
	lost(host string, fact outcome.Fact)
	// spares returns the idle hosts to keep checked, and those of them whose checks a
	// restart waits for. checked hears the results, at any time.
	spares() (standby, awaited []hostfile.Host)
	checked(HostChecked)
	// replace plans the next attempt, once this one has its verdict.
	replace(lost []string) change
}

// change is how the next attempt's hosts differ.
type change struct {
	// replaced says that it does without all the hosts that were lost, and free that
	// trying it is no restart, as only a spare or a health check has failed.
	replaced, free bool
	// blocked says that it would need a host where a rank has outlived KILL.
	blocked bool
	// text reads on from "restart 1 of 3".
	text string
}

// Run is one job. It is not safe for concurrent use.
type Run struct {
	config Config
	policy policy
	// now and orders are those of the step being taken.
	now    time.Time
	orders []Order

	state State
	// began is when the job did, and entered when it entered its state.
	began, entered time.Time
	attempt        *attempt
	lastID         int
	// restarts counts those that count against MaxRestarts.
	restarts int
	// fallback is set once the job has gone over to the plan's fallback.
	fallback bool

	// stopAsked is when the job was told to end for good, and hurried when the user
	// said so again.
	stopAsked, hurried time.Time
	// calledOff is set once a signal or a caller has asked for the job's end, even if it
	// was ending already.
	calledOff bool
	// limitSignalled is when Signals.AtLimit last came, or zero.
	limitSignalled time.Time
	// hungUp is set once the hurried user is no longer kept waiting for the agents.
	hungUp bool
	// consoleFailed is set once output could not be written.
	consoleFailed bool
	// lateTimeout is a --timeout that ran out after the ranks had succeeded. It
	// counts only if it costs output.
	lateTimeout *outcome.Decision
	// lastTick and silence measure --stall-timeout.
	lastTick time.Time
	silence  time.Duration
}

// New returns a job that waits for Begin.
func New(config Config) *Run {
	r := &Run{config: config}
	if config.Elastic != nil {
		r.policy = &elastic{run: r}
	} else {
		r.policy = newFixed(r)
	}
	return r
}

// State returns the current one.
func (r *Run) State() State { return r.state }

// Verdict returns the last attempt. It is final from Reporting on.
func (r *Run) Verdict() *outcome.Attempt { return &r.attempt.record }

// Step takes one input at a time that never goes back, and returns what to do.
func (r *Run) Step(now time.Time, in Input) []Order {
	if r.state == Ended {
		return nil
	}
	r.now, r.orders = now, nil
	switch in := in.(type) {
	case Begin:
		r.began, r.lastTick = now, now
		r.beginAttempt(0)
	case Tick:
		r.tick(in)
	case Signalled:
		r.signalled(in.Signal)
	case Cancelled:
		r.cancelled(in.Why)
	case Overruled:
		r.overruled(in)
	case RestartAsked:
		r.restartAsked()
	case OutputFailed:
		r.outputFailed(in.Err)
	case NotPrepared:
		r.notPrepared(in)
	case RankStarted:
		r.rankStarted(in)
	case RankExited:
		r.rankExited(in)
	case RankAborted:
		r.rankAborted(in)
	case StandInKilled:
		r.standInKilled(in)
	case ToolExited:
		r.toolExited(in)
	case ServiceFailed:
		r.serviceFailed(in)
	case HostGone:
		r.hostGone(in.Loss)
	case HostChecked:
		r.policy.checked(in)
	case AgentSignalled:
		r.agentSignalled(in.Signal)
	case Examined:
		r.examined(in)
	case Cleared:
		r.cleared(in)
	case Closed:
		r.flush()
	case Flushed:
		r.flushed(in)
	}
	r.advance()
	if r.undecided() {
		r.policy.step(in)
		r.advance()
	}
	return r.orders
}

// undecided reports whether the attempt may still go on.
func (r *Run) undecided() bool {
	return r.state == Starting || r.state == Running || r.state == Failing
}

func (r *Run) enter(state State) {
	r.state, r.entered = state, r.now
	r.notePhase()
	r.publish(event.StateChanged{Attempt: r.attempt.record.Number, State: string(state)})
}

func (r *Run) order(o Order)         { r.orders = append(r.orders, o) }
func (r *Run) publish(e event.Event) { r.order(Publish{e}) }

func (r *Run) say(level zerolog.Level, format string, args ...any) {
	r.publish(event.Message{Level: level, Text: fmt.Sprintf(format, args...)})
}
