package job

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/outcome"
)

// This file finds the rank to blame when another launcher ends the job itself.

var rankTag = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\[\d+,(\d+)\]<stderr>: ?(.*)`) })

// relay credits a rank with a line of mpirun's. Open MPI 5 sends a rank's fatal
// errors that way, and not to its stderr.
func (a *attempt) relay(line string) {
	if m := rankTag().FindStringSubmatch(line); m != nil {
		if rank, err := strconv.Atoi(m[1]); err == nil && rank < len(a.ranks) && len(a.ranks[rank].relayed) < maxHeld {
			a.ranks[rank].relayed = append(a.ranks[rank].relayed, m[2])
		}
	}
}

// abandoned ends the attempt for want of a better reason, which usually follows.
func (a *attempt) abandoned(id int, at time.Time) {
	if p := a.process(id); p != nil && p.record != nil {
		a.end(&outcome.Ending{Kind: outcome.LauncherFailed, Status: 1, Host: p.slot.Host, At: at, Consequence: true,
			Message: fmt.Sprintf("the task of rank %d on %s was killed, by its launcher or by hand", p.slot.Rank, p.slot.Host)})
	}
}

// killedByDelegate reports that what ended the attempt may be the delegate's doing.
func (a *attempt) killedByDelegate() bool {
	e := outcome.Blame(a.endings)
	if e == nil || a.Delegate == nil || !a.askedToStop.IsZero() {
		return false
	}
	// A scheduler's KILL also reaches ranks and agents.
	killed := e.Kind == outcome.HostLost || e.Status == 128+int(syscall.SIGKILL)
	return e.Kind == outcome.LauncherFailed || e.Consequence || e.Symptom() || killed && a.Delegate.StartsAgents
}

// noteAborts finds the calls of MPI_Abort that another launcher has served. It
// kills every task at once, so the library's message is the only trace.
func (a *attempt) noteAborts() {
	symptom := outcome.Blame(a.endings).Symptom()
	for _, p := range a.ranks {
		// A peer's abort can overtake the exit that caused it.
		if symptom && p.record.State == outcome.Stopped && p.exit.Abandoned && p.exit.Status != 0 && p.exit.Status < 128 {
			e := p.failure()
			e.Consequence = false
			a.end(e)
		}
		if code, ok := outcome.AbortCode(p.stderr()); ok && (p.record.State != outcome.Failed || p.record.Signal != nil) {
			e := p.blamed(abortedWith(code))
			// The line took its time to get here, but came before the killing.
			e.At = p.output.LastOutput().Add(-time.Second)
			a.end(e)
		}
	}
}

// restoreAbortCode corrects for Slurm's libpmi2, which exits 1 whatever the code.
func (a *attempt) restoreAbortCode(e *outcome.Ending) {
	if e == nil || e.Kind != outcome.RankFailed || e.Status != 1 || !a.standInsStartAgents() {
		return
	}
	if code, ok := outcome.AbortCode(e.Stderr()); ok {
		e.Status, e.Message = abortedWith(code)
	}
}

func abortedWith(code int) (status int, why string) {
	return cmp.Or(code&0xff, 1), fmt.Sprint("called MPI_Abort with code ", code)
}
