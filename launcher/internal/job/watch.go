package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// timedOut is the status of timeout(1).
const timedOut = 124

func (a *attempt) startContext() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(a.starting, a.StartTimeout, fmt.Errorf("no answer within %v (--start-timeout)", a.StartTimeout))
}

func (a *attempt) signalled(received os.Signal) {
	// A wrapper may pass on a Ctrl-C that the terminal has sent already.
	const echo = 200 * time.Millisecond
	sig, _ := received.(syscall.Signal)
	switch {
	case proctree.ForRanks(sig):
		a.broadcast(wire.Signal{Name: proctree.SignalName(sig)})
	case a.askedToStop.IsZero():
		a.interrupt(sig, "stopped by "+proctree.SignalName(sig))
		if sig == syscall.SIGINT && a.live > 0 {
			a.Log.Info().Msg("stopping the ranks; a second Ctrl-C kills them")
		}
	case (sig == syscall.SIGINT || sig == syscall.SIGQUIT) && time.Since(a.askedToStop) > echo && a.hurried.IsZero():
		a.hurried = time.Now()
		a.broadcast(wire.Stop{})
	}
}

func (a *attempt) interrupt(sig syscall.Signal, message string) {
	a.stopForGood(&outcome.Ending{Kind: outcome.Interrupted, Status: 128 + int(sig), Message: message})
}

// stopForGood ends the job, with no restart.
func (a *attempt) stopForGood(e *outcome.Ending) {
	if a.askedToStop.IsZero() {
		a.askedToStop = time.Now()
		a.end(e)
	}
}

func (a *attempt) outputFailed(err error) {
	if errors.Is(err, syscall.EPIPE) {
		a.stopForGood(&outcome.Ending{Kind: outcome.OutputFailed, Status: 128 + int(syscall.SIGPIPE)})
	} else {
		a.stopForGood(&outcome.Ending{Kind: outcome.OutputFailed, Status: 1, Message: err.Error()})
	}
}

func (a *attempt) checkLimits() {
	// Ranks that wait for the console are not stalled.
	quiet := min(time.Since(a.launched), time.Since(time.Unix(0, a.written.Load())))
	switch {
	case a.ctx.Err() != nil:
		a.interrupt(syscall.SIGTERM, "stopped: "+context.Cause(a.ctx).Error())
	case a.Timeout > 0 && time.Since(a.began) > a.Timeout && a.askedToStop.IsZero() && (a.ending() || !a.stopping):
		a.stopForGood(&outcome.Ending{Kind: outcome.TimedOut, Status: timedOut,
			Message: fmt.Sprintf("timed out after %v (--timeout)%s", a.Timeout, a.roll())})
	case a.StallTimeout > 0 && a.live > 0 && !a.ending() && quiet > a.StallTimeout && a.writers.Load() == 0:
		a.end(&outcome.Ending{Kind: outcome.Stalled, Status: timedOut,
			Message: fmt.Sprintf("no rank has printed for %v (--stall-timeout)%s", a.StallTimeout, a.roll())})
	}
}

// roll describes the ranks that are running.
func (a *attempt) roll() string {
	var alive []outcome.Alive
	for _, p := range a.ranks {
		if p.running() {
			alive = append(alive, outcome.Alive{Rank: p.record, LastLine: p.output.LastLine(), LastOutput: p.output.LastOutput()})
		}
	}
	text := outcome.Roll(alive, time.Now())
	if absent := a.absent(); absent != "" {
		text += "\n  The others were waiting for " + absent + "."
	}
	return text
}

// absent names the ranks that others wait for in the rendezvous or in MPI_Init.
func (a *attempt) absent() string {
	numbers, where := a.store.Absent(), "the rendezvous"
	if len(numbers) == 0 && a.hub != nil {
		numbers, where = a.hub.Absent(), "MPI's start-up"
	}
	if len(numbers) == 0 {
		return ""
	}
	slices.Sort(numbers)
	return a.which(func(p *process) bool {
		_, found := slices.BinarySearch(numbers, p.slot.Rank)
		return found && (p.running() || a.Elastic == nil)
	}, " to reach "+where)
}

// which names the ranks that match, followed by suffix, or returns nothing.
func (a *attempt) which(match func(*process) bool, suffix string) string {
	var ranks []*outcome.Rank
	for _, p := range a.ranks {
		if match(p) {
			ranks = append(ranks, &outcome.Rank{Rank: p.slot.Rank, Host: p.slot.Host})
		}
	}
	if ranks == nil {
		return ""
	}
	return outcome.Where(ranks) + suffix
}

// wait is how long the user has been kept waiting, and when to say so next.
type wait struct {
	since time.Time
	next  time.Duration
}

// showWait keeps a live line on a terminal. Elsewhere it logs, ever more seldom.
func (a *attempt) showWait(what func() string) {
	const first = 2 * time.Second
	text := ""
	if what != nil {
		text = what()
	}
	switch w := &a.waited; {
	case text == "" && !w.since.IsZero():
		a.Printer.Status("")
		*w = wait{}
	case text == "":
	case w.since.IsZero():
		*w = wait{time.Now().Add(-tick), first}
	case !a.Printer.Status("gorun: waiting for "+text) && time.Since(w.since) >= w.next:
		a.Log.Info().Msg("waiting for " + text)
		w.next *= 4
	}
}
