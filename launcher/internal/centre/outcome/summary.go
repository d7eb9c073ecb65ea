package outcome

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// Summary says how an attempt ended. It is empty if there is nothing to say.
func (a *Attempt) Summary() string {
	e := a.Ending
	if e == nil || e.Message == "" {
		return ""
	}
	var lines []string
	switch {
	case e.Rank == nil:
		lines = []string{e.Message}
	case e.Cause != nil:
		lines = append(e.causeLines(), "  That led to the first failure: "+e.failure())
	case e.victim() && e.Rank.Words.timedOut:
		lines = []string{"the first failure: " + e.failure() + ", after waiting too long for another rank"}
	default:
		lines = []string{"the first failure: " + e.failure()}
	}
	if e.Cause != nil && e.Rank.Words.exception != "" {
		lines = append(lines, "  | "+e.Rank.Words.exception) // A victim's frames would bury the cause.
	} else if e.Rank != nil {
		lines = append(lines, e.Rank.Words.quoted()...)
	}
	if hint := a.hint(); hint != "" {
		lines = append(lines, "  "+strings.ReplaceAll(hint, "\n", "\n  "))
	}
	if e.MayHaveWaited() && e.Cause == nil && a.Stacks != "" {
		lines = append(lines, strings.TrimPrefix(a.Stacks, "\n"))
	}
	for _, trouble := range a.troubles() {
		lines = append(lines, "  "+trouble)
	}
	if a.Remark != "" {
		lines = append(lines, "  "+a.Remark)
	}
	lines = append(lines, a.serviceLines()...)
	alike := a.failedAlike()
	if len(alike) > 0 {
		lines = append(lines, fmt.Sprintf("  With the same traceback: %s.", Where(alike)))
	}
	for _, group := range []struct {
		state State
		what  string
	}{{Finished, "Exited with status 0, perhaps too early"}, {Failed, "Also failed"}, {Lost, "Lost"}, {Stopped, "Then stopped by gorun"}} {
		ranks := slices.DeleteFunc(slices.Clone(a.Ranks), func(r *Rank) bool { return r.State != group.state || r == e.Rank || slices.Contains(alike, r) })
		if len(ranks) > 0 && (group.state != Finished || e.victim() && e.Cause == nil) {
			lines = append(lines, fmt.Sprintf("  %s: %s.", group.what, Where(ranks)))
		}
	}
	return strings.Join(lines, "\n")
}

// failedAlike returns the other ranks that printed the traceback which is quoted. That
// takes in those that were stopped while Python was still unwinding.
func (a *Attempt) failedAlike() []*Rank {
	first := a.Ending.Rank
	if first == nil {
		return nil
	}
	want := first.Words.traceback()
	return slices.DeleteFunc(slices.Clone(a.Ranks), func(r *Rank) bool {
		return want == nil || r == first || r.State != Failed && r.State != Stopped || !slices.Equal(r.Words.traceback(), want)
	})
}

// Headline is the ending in one sentence.
func (e *Ending) Headline() string {
	switch {
	case e.Rank == nil:
		return e.Message
	case e.Cause != nil:
		return e.Cause.Message + "; then " + e.failure()
	}
	return e.failure()
}

func (e *Ending) failure() string {
	return fmt.Sprintf("rank %d on %s %s", e.Rank.Rank, e.Rank.Host, e.Message)
}

// Exited describes an exit, reading on from the name of the process.
func Exited(status int, signal string) string {
	if signal != "" {
		return fmt.Sprintf("was killed by %s (status %d)", signal, status)
	}
	return fmt.Sprintf("exited with status %d", status)
}

// Where names ranks and their hosts briefly: "ranks 0-2,7 on n[1-2]".
func Where(ranks []*Rank) string {
	const maxRanges = 12
	var numbers []int
	var hosts, ranges []string
	for _, r := range ranks {
		numbers, hosts = append(numbers, r.Rank), append(hosts, r.Host)
	}
	slices.Sort(numbers)
	numbers = slices.Compact(numbers)
	for rest := numbers; len(rest) > 0; {
		if len(ranges) == maxRanges {
			ranges[maxRanges-1] += fmt.Sprintf(" and %d more", len(rest))
			break
		}
		n := 1
		for n < len(rest) && rest[n] == rest[0]+n {
			n++
		}
		text := strconv.Itoa(rest[0])
		if n > 1 {
			text += "-" + strconv.Itoa(rest[n-1])
		}
		ranges, rest = append(ranges, text), rest[n:]
	}
	noun := "ranks "
	if len(numbers) == 1 {
		noun = "rank "
	}
	return noun + strings.Join(ranges, ",") + " on " + hostfile.Fold(hosts)
}

// Alive is a rank that was running when time ran out.
type Alive struct {
	*Rank
	LastLine   string
	LastOutput time.Time
}

// Roll lists ranks by what they printed last. Those silent longest come first,
// as the others are probably waiting for them.
func Roll(alive []Alive, now time.Time) string {
	const maxRows = 32
	alive = slices.SortedStableFunc(slices.Values(alive), func(a, b Alive) int { return a.LastOutput.Compare(b.LastOutput) })
	var firsts []Alive
	groups := map[string][]*Rank{}
	for _, r := range alive {
		if groups[r.LastLine] == nil {
			firsts = append(firsts, r)
		}
		groups[r.LastLine] = append(groups[r.LastLine], r.Rank)
	}
	text := ""
	var rest []*Rank
	for i, r := range firsts {
		switch group := groups[r.LastLine]; {
		case i >= maxRows:
			rest = append(rest, group...)
		case r.LastLine == "":
			text += fmt.Sprintf("\n    %s: printed nothing", Where(group))
		default:
			text += fmt.Sprintf("\n    %s, %v ago: %s", Where(group), now.Sub(r.LastOutput).Round(time.Second), r.LastLine)
		}
	}
	if rest != nil {
		text += fmt.Sprintf("\n    %s: printed later; --report has their lines", Where(rest))
	}
	if text == "" {
		return ""
	}
	return "\n  Still running, and what they printed last:" + text
}
