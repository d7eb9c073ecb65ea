package outcome

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// This file finds the rank that others were waiting for. The notice of a hang, "gorun job
// stacks", the summary and the choice of hosts all rank the evidence by its one scale.

// Suspicion says how likely a rank is to be holding up the others. The lowest is likeliest.
type Suspicion int

// The kinds of evidence.
const (
	// Erred has printed an error of its own, and is on its way out.
	Erred Suspicion = iota
	// Suspended is stopped by a signal or a debugger.
	Suspended
	// Unresponsive is stuck in the kernel, or on a host that does not answer.
	Unresponsive
	// Behind has launched fewer collectives than its peers, or other ones.
	Behind
	// Busy waits for no other rank.
	Busy
	// Left has exited, or its program has ended.
	Left
	// Unknown shows nothing either way, as a program without Python frames does.
	Unknown
	// Waiting is in a collective, or waits for its GPU.
	Waiting
	// LostPeer has itself reported a time-out or a broken connection.
	LostPeer
)

// Likeliest returns those of the candidates that the evidence points to. It returns
// none if all of them only wait, or show nothing.
func Likeliest[T any](candidates []T, of func(T) Suspicion) []T {
	best := Unknown
	for _, c := range candidates {
		best = min(best, of(c))
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(c T) bool {
		// On a GPU any line may be a wait, so a busy rank does not clear one that has left.
		return best == Unknown || of(c) != best && (best != Busy || of(c) != Left)
	})
}

// Sighting is what a rank was doing when others had failed.
type Sighting struct {
	Suspicion Suspicion
	// Doing reads on from "rank 3 on a". Place is the same for ranks at one line.
	Doing, Place string
	// File and Function are where it is. Line is set only if it is blocked on that one line.
	File, Function string
	Line           int
	// Evidence has the counts of collectives that point to it, a sentence each.
	Evidence []string
	// Unwinding says that it is handling an exception or exiting, so it may soon end by itself.
	Unwinding bool
}

// within reports whether a line of a traceback is a frame at the place where the rank was seen.
func (s *Sighting) within(frame string) bool {
	return strings.Contains(frame, path.Base(s.File)+`", line `) && strings.HasSuffix(frame, " in "+s.Function) &&
		(s.Line == 0 || strings.Contains(frame, fmt.Sprintf(", line %d,", s.Line)))
}

// Cause is what lies behind the failure of a rank that only lost a peer.
type Cause struct {
	// Rank is nil where only the host is known.
	Rank *Rank
	Host string
	// Message is a whole sentence.
	Message string
}

// suspicion weighs how a rank ended together with how it was last seen.
func (r *Rank) suspicion(timedOut bool) Suspicion {
	seen := Unknown
	if r.Seen != nil {
		seen = r.Seen.Suspicion
	}
	switch {
	case r.State == Finished && r.Victim():
		return LostPeer
	case r.State == Finished:
		return Left
	case r.Seen != nil && r.Seen.Unwinding && r.Words.OwnError() != "":
		return Erred
	case r.Victim() && (r.Seen == nil || seen >= Left):
		return LostPeer
	case !timedOut && (seen == Busy || seen == Behind):
		return Unknown // Being late explains a time-out, but closes no connection.
	}
	return seen
}

// timedOut reports whether some rank gave up waiting for the others.
func (a *Attempt) timedOut() bool {
	return slices.ContainsFunc(a.Ranks, func(r *Rank) bool { return r.Words.timedOut })
}

// suspects returns the ranks that a victim may have been waiting for.
func (a *Attempt) suspects() []*Rank {
	timedOut := a.timedOut()
	others := slices.DeleteFunc(slices.Clone(a.Ranks), func(r *Rank) bool { return r == a.Ending.Rank })
	return Likeliest(others, func(r *Rank) Suspicion { return r.suspicion(timedOut) })
}

// awaited returns the rank for which the others gave up, where their error does not say. They
// may as well have waited for a disk or a server. So it takes two of them, no rank that did
// otherwise, and one that is busy somewhere else than they were.
func (a *Attempt) awaited() []*Rank {
	first := a.Ending.Rank
	signature := first.Signature()
	rest := slices.DeleteFunc(slices.Clone(a.Ranks), func(r *Rank) bool { return r.State == Failed && r.Signature() == signature })
	if len(a.Ranks) < 3 || len(rest) != 1 || rest[0].Seen == nil || rest[0].Seen.Suspicion > Busy || rest[0].Words.gaveUp() {
		return nil
	}
	if slices.ContainsFunc(first.Words.traceback(), rest[0].Seen.within) {
		return nil
	}
	return rest
}

// FindCause sets the ending's Cause, if the blamed rank is a victim and the evidence fits
// just one host or one rank. It changes no exit status.
func (a *Attempt) FindCause() {
	e := a.Ending
	if e == nil || !e.MayHaveWaited() || a.Warned != 0 {
		return // After the warning, a rank that leaves does as it was told.
	}
	if a.ServiceDown() != nil {
		return // The ranks may all have been waiting for the service.
	}
	suspects, faults := a.suspects(), a.HardwareFaults()
	if !e.victim() {
		suspects, faults = a.awaited(), nil
	}
	switch {
	case len(suspects) == 1 && (len(faults) == 0 || faults[suspects[0].Host] != ""):
		r := suspects[0]
		e.Cause = &Cause{Rank: r, Host: r.Host, Message: Where(suspects) + " " + r.doing()}
	case len(faults) == 1:
		host := slices.Collect(maps.Keys(faults))[0]
		e.Cause = &Cause{Host: host, Message: fmt.Sprintf("%s has a hardware fault: %s", host, faults[host])}
	}
}

// doing describes a suspect, reading on from "rank 3 on a".
func (r *Rank) doing() string {
	if r.State == Finished {
		return "exited with status 0 too early"
	}
	return r.Seen.Doing
}

// causeLines are the summary's first lines, for an ending that has a Cause.
func (e *Ending) causeLines() []string {
	lines := []string{"the probable cause: " + e.Cause.Message}
	r := e.Cause.Rank
	if r == nil {
		return lines
	}
	if r.Seen != nil {
		for _, line := range r.Seen.Evidence {
			lines = append(lines, "  "+line)
		}
	}
	if r.Words.OwnError() != "" {
		lines = append(lines, r.Words.quoted()...)
	} else if r.LastLine != "" && !hearsay(r.LastLine) {
		lines = append(lines, "  Its last line: "+r.LastLine)
	}
	return lines
}

// doubt says what is known of a victim's failure that has no Cause.
func (a *Attempt) doubt() string {
	suspects := a.suspects()
	switch {
	case len(a.HardwareFaults()) > 0:
		return "It seems to have lost a peer to one of these hardware faults."
	case a.ServiceDown() != nil:
		return fmt.Sprintf("It seems to have been unable to reach service %s. No host is blamed.", a.ServiceDown().Name)
	case len(suspects) > 0:
		return fmt.Sprintf("The evidence fits %s, and gorun cannot tell which is at fault. No host is blamed.", Where(suspects))
	case a.timedOut():
		return "gorun cannot tell which rank it was waiting for, and blames no host.\n" +
			"The ranks may have called different collectives, or a GPU or the network may have stalled."
	}
	return "It seems to have lost a connection, but no other rank had failed by itself.\ngorun doctor checks the network between the hosts."
}

func (w Words) quoted() []string {
	return slices.Concat(quoted("Its last lines on stderr", w.Stderr), quoted("Its last lines on stdout", w.stdout))
}

func quoted(heading string, lines []string) []string {
	if len(lines) == 0 {
		return nil
	}
	return []string{"  " + heading + ":", "  | " + strings.Join(lines, "\n  | ")}
}
