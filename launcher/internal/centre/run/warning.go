package run

import (
	"fmt"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// Warning is a signal that the ranks get ahead of the job's end, to save their state.
type Warning struct {
	// Signal is 0 for none. It is sent Lead before End or Config.Timeout, whichever
	// comes first.
	Signal syscall.Signal
	Lead   time.Duration
	// End is the allocation's, or zero.
	End time.Time
	// MaxRequeues, if set, has the ranks stopped before End, which leaves time to requeue
	// the job. It has had so many Requeues already.
	Requeues, MaxRequeues int
}

// requeueWindow is the time kept, after the ranks' grace, for clearing and requeueing.
const requeueWindow = 10 * time.Second

// forRequeue is EX_TEMPFAIL of sysexits.h, which asks the caller to try again later.
const forRequeue = 75

// warn gives the warning when it is due. No attempt begins after that, as its ranks
// would get none.
func (r *Run) warn() {
	w, a := r.config.Warning, r.attempt
	end := w.End
	if timeout := r.began.Add(r.config.Timeout); r.config.Timeout > 0 && (end.IsZero() || timeout.Before(end)) {
		end = timeout
	}
	if w.Signal == 0 || end.IsZero() || end.Sub(r.now) > w.Lead || !r.stopAsked.IsZero() {
		return
	}
	left := end.Sub(r.now).Round(time.Second)
	switch {
	case r.state == Starting:
		a.record.Warned, a.record.WarnedAt = w.Signal, r.now
		r.stopForGood(outcome.TimedOut, timedOut, fmt.Sprintf("did not start the ranks, as only %v of the job's time are left (--signal-before)", left))
	case a.record.Warned == 0 && r.state == Running:
		a.record.Warned, a.record.WarnedAt = w.Signal, r.now
		r.say(zerolog.InfoLevel, "sending the ranks %s, as %v of the job's time are left", proctree.SignalName(w.Signal), left)
		r.order(SignalRanks{Signal: w.Signal, Direct: true})
	case a.record.Warned != 0 && r.undecided() && w.MaxRequeues > 0 && !w.End.IsZero() && w.End.Sub(r.now) <= min(w.Lead/2, r.config.Grace+requeueWindow):
		r.stopForGood(outcome.TimedOut, timedOut, fmt.Sprintf("stopped the ranks %v before the allocation's end", w.End.Sub(r.now).Round(time.Second)))
	}
}

// grace is shortened where the ranks would otherwise use up the time to requeue.
func (r *Run) grace() time.Duration {
	w := r.config.Warning
	if w.MaxRequeues == 0 || w.End.IsZero() || r.attempt.record.Warned == 0 {
		return r.config.Grace
	}
	left := max(w.End.Sub(r.now), 0)
	return min(r.config.Grace, max(left-requeueWindow, left/2))
}

// judgeRequeue changes the last verdict of a job that is to be requeued once it runs out
// of time. Its ranks may all have exited with 0, but only to save their state.
func (r *Run) judgeRequeue() {
	w, record := r.config.Warning, &r.attempt.record
	if w.MaxRequeues == 0 || !record.OutOfTime() {
		return
	}
	how := "the ranks exited after " + proctree.SignalName(w.Signal)
	if record.Ending != nil {
		how = record.Ending.Headline()
	}
	ending := outcome.Ending{Kind: outcome.TimedOut, Status: timedOut}
	switch {
	case r.toldToEnd():
		ending.Message = "not requeueing the job, as it was told to stop: " + how
	case w.Requeues >= w.MaxRequeues:
		ending.Message = fmt.Sprintf("not requeueing the job, as it has had its %d requeues (--max-requeues): %s", w.MaxRequeues, how)
	default:
		ending = outcome.Ending{Kind: outcome.ForRequeue, Status: forRequeue,
			Message: fmt.Sprintf("stopped for requeue %d of %d: %s", w.Requeues+1, w.MaxRequeues, how)}
	}
	record.Ending = &ending
}
