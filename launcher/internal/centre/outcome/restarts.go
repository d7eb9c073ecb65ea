package outcome

import (
	"slices"
	"time"
)

// Phases are when an attempt passed each of its milestones. Those that it never
// reached are zero.
type Phases struct {
	// Running is when its ranks were started, Ending is when gorun knew that they must
	// stop or had all exited, and Clearing is when the last had gone.
	Running, Ending, Clearing time.Time
}

// Absence is a host that an attempt does without.
type Absence struct {
	Host string `json:"host"`
	Why  string `json:"reason"`
}

// restart is the report's account of the way from one attempt to the next.
type restart struct {
	Attempt int    `json:"attempt"`
	Cause   Kind   `json:"cause"`
	Message string `json:"message"`
	Host    string `json:"host"`

	Ranks   int       `json:"ranks"`
	Hosts   []string  `json:"hosts"`
	Joined  []string  `json:"joined"`
	LeftOut []Absence `json:"left_out"`

	Seconds struct {
		Stopping float64 `json:"stopping"`
		Clearing float64 `json:"clearing"`
		Starting float64 `json:"starting"`
	} `json:"phase_seconds"`
}

func newRestart(before, after *Attempt) restart {
	result, earlier := before.result(), before.hosts()
	r := restart{Attempt: after.Number, Cause: result.Outcome, Message: result.Message, Ranks: len(after.Ranks),
		Hosts: after.hosts(), Joined: []string{}, LeftOut: append([]Absence{}, after.LeftOut...)}
	if result.Cause != nil {
		r.Host = result.Cause.Host
	} else if result.FirstFailure != nil {
		r.Host = result.FirstFailure.Host
	}
	for _, host := range r.Hosts {
		if !slices.Contains(earlier, host) {
			r.Joined = append(r.Joined, host)
		}
	}
	r.Seconds.Stopping = seconds(before.Phases.Ending, before.Phases.Clearing)
	r.Seconds.Clearing = seconds(before.Phases.Clearing, before.Ended)
	r.Seconds.Starting = seconds(after.Started, after.Phases.Running)
	return r
}

func (a *Attempt) hosts() []string {
	hosts := []string{}
	for _, r := range a.Ranks {
		if r.LocalRank == 0 && !slices.Contains(hosts, r.Host) {
			hosts = append(hosts, r.Host)
		}
	}
	return hosts
}

// runningShare is the part of the job's time in which an attempt's ranks had been
// started, and none was known to have failed.
func runningShare(attempts []*Attempt) float64 {
	running, total := 0.0, seconds(attempts[0].Started, attempts[len(attempts)-1].Ended)
	for _, a := range attempts {
		running += seconds(a.Phases.Running, a.Phases.Ending)
	}
	if total == 0 {
		return 0
	}
	return min(running/total, 1)
}

func seconds(from, to time.Time) float64 {
	if from.IsZero() || to.IsZero() {
		return 0
	}
	return to.Sub(from).Round(time.Microsecond).Seconds()
}

// OutOfTime reports whether the attempt ended after its warning, and by no failure
// of the program's own. A rank may exit with 0, die of the signal, or lose a peer
// that did either. Failures that an elastic job had survived before do not count.
func (a *Attempt) OutOfTime() bool {
	e, ofWarning := a.Ending, 128+int(a.Warned)
	failed := func(r *Rank) bool {
		return r.State == Failed && !r.Ended.Before(a.WarnedAt) && *r.ExitCode != ofWarning && !r.Victim()
	}
	switch {
	case a.Warned == 0:
		return false
	case e == nil:
		return true
	case slices.ContainsFunc(a.Ranks, failed):
		return false
	}
	return e.Kind == TimedOut || e.Kind == HostLost || e.Kind == RankFailed && (e.Status == ofWarning || e.victim())
}
