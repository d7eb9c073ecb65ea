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
	"github.com/gorun/gorun/launcher/internal/wire"
)

// This file finds the rank to blame for an abort, or when another launcher ends
// the job itself.

// aborted handles a rank that ended the job through PMI.
func (a *attempt) aborted(p *process, status int, why string, at time.Time) {
	// An exit with a status of its own says more.
	if p == nil || p.record == nil || p.exit.Status != 0 || a.stopping {
		return
	}
	e := p.blamed(status, why)
	e.At = at
	a.end(e)
	// MPI_Abort may return. The others are stopped once its stderr has told whether
	// it only echoes one of them.
	p.node.Send(wire.Stop{IDs: []int{p.id}, Grace: a.Grace})
	a.freshAborts++
	a.after(moment, func() { a.freshAborts-- })
}

var (
	rankTag   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\[\d+,(\d+)\]<stderr>: ?(.*)`) })
	abortedBy = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^MPI_ABORT was invoked on rank (\d+) in communicator MPI_COMM_WORLD`)
	})
)

// creditLines returns a reader of mpirun's lines that credits ranks with their own.
// Open MPI sends a rank's fatal errors that way, and not to its stderr: version 5
// with a tag, and version 4 with the rank on one line and the code on the next.
func (a *attempt) creditLines() func(line string) {
	credit := func(number string, lines ...string) {
		rank, err := strconv.Atoi(number)
		if p := a.rank(rank); err == nil && p != nil && len(p.relayed) < maxHeld {
			p.relayed = append(p.relayed, lines...)
		}
	}
	var previous string
	return func(line string) {
		if m := rankTag().FindStringSubmatch(line); m != nil {
			credit(m[1], m[2])
		} else if m := abortedBy().FindStringSubmatch(previous); m != nil {
			credit(m[1], previous, line)
		}
		previous = line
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
	if e == nil || a.StandIns == nil || !a.askedToStop.IsZero() {
		return false
	}
	// A scheduler's KILL also reaches ranks and agents.
	killed := e.Kind == outcome.HostLost || e.Status == 128+int(syscall.SIGKILL)
	return e.Kind == outcome.LauncherFailed || e.Consequence || e.Symptom() || killed && a.StandIns.StartsAgents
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

// restoreAbortCode corrects for PMI-2, which gives 1 whatever the code.
func (a *attempt) restoreAbortCode(e *outcome.Ending) {
	if e == nil || e.Kind != outcome.RankFailed || e.Status != 1 || a.StandIns == nil {
		return
	}
	if code, ok := outcome.AbortCode(e.Stderr()); ok {
		e.Status, e.Message = abortedWith(code)
	}
}

func abortedWith(code int) (status int, why string) {
	return cmp.Or(code&0xff, 1), fmt.Sprint("called MPI_Abort with code ", code)
}
