package outcome

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
)

// signalLead is how far back a signal to gorun is dated. A scheduler signals ranks and gorun together,
// and ranks may be quicker.
const signalLead = 500 * time.Millisecond

// schedulerLag is how much later than an agent a scheduler may reach gorun itself.
const schedulerLag = 5 * time.Second

const killed = 128 + int(syscall.SIGKILL)

// weight is how well a fact explains the end of an attempt. Lower is better.
type weight int

const (
	// cause needs nothing else to explain it.
	cause weight = iota
	// victim is a rank that lost a peer.
	victim
	// byTool is a tool's exit, which often echoes a lost host or a rank.
	byTool
	// abandoned is a rank whose tool had already given up on the job.
	abandoned
)

// A suspect is a fact, with the ending that the attempt would have if that fact were blamed.
type suspect struct {
	Fact
	Ending
	weight weight
}

// Blame returns the ending that explains an attempt's facts, or nil if nothing
// went wrong. The order in which the facts arrived makes no difference.
func Blame(facts []Fact, ranks []*Rank) *Ending {
	suspects := suspectsOf(facts, ranks)
	if len(suspects) == 0 {
		return nil
	}
	slices.SortStableFunc(suspects, func(a, b suspect) int { return a.At.Compare(b.At) })
	first := func(test func(*suspect) bool) *suspect {
		for i := range suspects {
			if test(&suspects[i]) {
				return &suspects[i]
			}
		}
		return nil
	}
	of := func(w weight) *suspect { return first(func(s *suspect) bool { return s.weight == w }) }
	tool, lostPeer := of(byTool), of(victim)

	best := first(func(s *suspect) bool {
		switch {
		case s.weight != cause:
			return false
		case s.Kind == HostLost:
			return true // its silence is noticed late
		case s.Kind == ServiceFailed:
			return true // It closes its connections before it exits.
		case s.Kind == RankFailed:
			return tool == nil || !tool.At.Before(s.At) || tool.Status == s.Status
		}
		// A time-out or a signal does not explain what had gone wrong before it.
		return first(func(other *suspect) bool { return other.weight != cause && other.At.Before(s.At) }) == nil
	})
	if tool != nil && (best == nil || best.mayBeKilledByTool()) {
		if e := abortServedBy(tool, best, ranks); e != nil {
			return e
		}
	}
	if best == nil && lostPeer != nil {
		// A victim's abort can have the tool give up before the culprit has exited.
		best = first(func(s *suspect) bool { return s.weight == abandoned && s.Kind == RankFailed && s.Status < 128 })
	}
	if best == nil && lostPeer == nil && tool != nil {
		// A tool that exits with a rank's status is only passing it on.
		best = cmp.Or(first(func(s *suspect) bool { return s.Kind == RankFailed && s.Status == tool.Status && s.Status > 1 }), tool)
		best.Secondary = best == tool
	}
	if best == nil {
		best = cmp.Or(lostPeer, of(abandoned))
		best.Secondary = true
	}
	ending := best.Ending
	return &ending
}

func suspectsOf(facts []Fact, ranks []*Rank) (suspects []suspect) {
	// A tool gives up when it loses any host, even one that the ranks no longer need.
	toolExcused := slices.ContainsFunc(facts, func(f Fact) bool { loss, ok := f.What.(Loss); return ok && loss.Finished })
	cancelled := SchedulersSignal(facts, ranks) != 0
	for _, f := range facts {
		s := suspect{Fact: f}
		switch what := f.What.(type) {
		case Exit:
			r := what.Rank
			s.blame(r, *r.ExitCode, r.Exited())
			if status, why := pmi.Aborted(r.Words.abortCode); r.Words.aborted && status == s.Status && what.Abandoned {
				s.Message = why // it had the tool give up, and then exited
			} else if what.Abandoned && s.weight == cause {
				s.weight = abandoned
			}
		case Abort:
			// PMI-2's request has no room for the code, so the library's message supplies it.
			r := what.Rank
			s.blame(r, what.Status, what.Why)
			if what.Why == pmi.NoCode && r.Words.aborted {
				s.Status, s.Message = pmi.Aborted(r.Words.abortCode)
			}
		case StandInKilled:
			r := what.Rank
			s.weight, s.Ending = abandoned, Ending{Kind: LauncherFailed, Status: 1, Host: r.Host,
				Message: fmt.Sprintf("the task of rank %d on %s was killed, by its launcher or by hand", r.Rank, r.Host)}
		case ToolExit:
			s.weight = byTool
			s.Ending = Ending{Kind: LauncherFailed, Status: cmp.Or(what.Status, 1), Host: what.Host, Message: what.describe(ranks)}
		case Loss:
			s.Ending = lostHost(what.Host, what.Why)
			if what.Finished {
				continue
			}
		case AgentSignal:
			s.Ending = lostHost(what.Host, what.Why())
			if cancelled {
				s.Ending = Ending{Kind: Interrupted, Status: what.Status, Message: "stopped by " + what.Signal + " from the scheduler"}
			} else if what.Finished {
				continue
			}
			s.At = s.At.Add(-signalLead)
		case *Service:
			s.Ending = what.ending()
		case *Decision:
			s.Ending = Ending{Kind: what.Kind, Status: what.Status, Message: what.Message}
		}
		if s.Kind == Interrupted {
			s.At = s.At.Add(-signalLead)
		}
		if s.Kind != LauncherFailed || !toolExcused {
			suspects = append(suspects, s)
		}
	}
	return withoutSignalledHosts(suspects)
}

func (s *suspect) blame(r *Rank, status int, why string) {
	s.Ending = Ending{Kind: RankFailed, Status: status, Message: why, Host: r.Host, Rank: r}
	if r.Victim() {
		s.weight = victim
	}
}

// SchedulersSignal returns the latest signal to an agent inside a scheduler's job, if
// the agents of all the ranks' hosts have had one, and otherwise 0. That is how a
// scheduler cancels a job. A signal to some of them concerns only their hosts.
func SchedulersSignal(facts []Fact, ranks []*Rank) (sig syscall.Signal) {
	signalled := map[string]bool{}
	for _, f := range facts {
		if s, ok := f.What.(AgentSignal); ok && s.Scheduled {
			signalled[s.Host], sig = true, syscall.Signal(s.Status-128)
			if s.Everywhere {
				return sig
			}
		}
	}
	if slices.ContainsFunc(ranks, func(r *Rank) bool { return !signalled[r.Host] }) {
		return 0
	}
	return sig
}

// withoutSignalledHosts drops the agents' signals if gorun itself was told to stop
// at about that time. They are then the same request.
func withoutSignalledHosts(suspects []suspect) []suspect {
	var since time.Time
	for _, s := range suspects {
		if _, ok := s.What.(AgentSignal); ok && (since.IsZero() || s.At.Before(since)) {
			since = s.At
		}
	}
	asked := slices.IndexFunc(suspects, func(s suspect) bool { d, ok := s.What.(*Decision); return ok && d.Kind == Interrupted })
	if asked < 0 || since.IsZero() || suspects[asked].At.Sub(since) > schedulerLag {
		return suspects
	}
	if since.Before(suspects[asked].At) {
		suspects[asked].At = since
	}
	return slices.DeleteFunc(suspects, func(s suspect) bool { _, ok := s.What.(AgentSignal); return ok })
}

// mayBeKilledByTool reports whether it is what the kill of a whole job step looks like.
func (s *suspect) mayBeKilledByTool() bool {
	loss, _ := s.What.(Loss)
	return loss.InStep || s.Kind == RankFailed && s.Status == killed
}

// abortServedBy recognises an MPI_Abort that went to the tool, as under PMIx, and
// not to the agents. The tool kills every task and exits with the abort's code, so
// the status is the tool's, and the library's message only tells whose it was.
func abortServedBy(tool, best *suspect, ranks []*Rank) *Ending {
	exit := tool.What.(ToolExit)
	for _, r := range ranks {
		if status, why := pmi.Aborted(r.Words.abortCode); r.Words.aborted && status == exit.Status && !r.Victim() {
			return &Ending{Kind: RankFailed, Status: status, Message: why, Host: r.Host, Rank: r}
		}
	}
	wholeStep := !slices.ContainsFunc(ranks, func(r *Rank) bool { return r.State == Stopped })
	if best != nil && best.Kind == HostLost && wholeStep && exit.Status > 1 && exit.Status < 128 {
		return &Ending{Kind: LauncherFailed, Status: exit.Status, Host: best.Host,
			Message: fmt.Sprintf("%s killed the ranks and exited with status %d, as it does after MPI_Abort", exit.Name, exit.Status)}
	}
	return nil
}

func (t ToolExit) describe(ranks []*Rank) string {
	message := fmt.Sprintf("%s on %s %s", t.Name, t.Host, Exited(t.Status, t.Signal))
	if early := slices.DeleteFunc(slices.Clone(ranks), func(r *Rank) bool { return r.State != Finished }); len(early) > 0 {
		message += "\n  Before that, " + Where(early) + " had exited with status 0, perhaps without calling MPI_Finalize."
	}
	return message
}

func lostHost(name, why string) Ending {
	return Ending{Kind: HostLost, Status: 1, Host: name, Message: fmt.Sprintf("lost a host: %s %s", name, why)}
}
