package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

// This file compares the collectives that the ranks' Flight Recorders hold.

// A member is a rank of a process group, with its latest collectives there.
type member struct {
	Rank
	calls []recorder.Call
}

func (m member) last() int {
	if len(m.calls) == 0 {
		return 0
	}
	return m.calls[len(m.calls)-1].Number
}

func (m member) call(number int) (recorder.Call, bool) {
	i := slices.IndexFunc(m.calls, func(c recorder.Call) bool { return c.Number == number })
	if i < 0 {
		return recorder.Call{}, false
	}
	return m.calls[i], true
}

// A conflict is the first collective of a group on which its members do not agree.
type conflict struct {
	text string
	// odd are the members that are missing from it, or that made a rarer call. The rest wait for them.
	odd, rest []Rank
	// differs says that they made different calls.
	differs bool
}

// readRecorders puts the recorders' conflicts into sentences, and finds the ranks at fault.
func readRecorders(ranks []Rank) (lines []string, atFault map[int]bool) {
	const maxLines = 8
	groups, unread := map[string][]member{}, map[string][]Rank{}
	for _, r := range ranks {
		if r.Record.Problem != "" {
			unread[r.Record.Problem] = append(unread[r.Record.Problem], r)
		}
		for _, g := range r.Record.Groups {
			groups[g.Name] = append(groups[g.Name], member{r, g.Calls})
		}
	}
	var conflicts []conflict
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if c, found := firstConflict(name, groups[name]); found {
			conflicts, lines = append(conflicts, c), append(lines, c.text)
		}
	}
	if len(lines) > maxLines {
		lines = append(lines[:maxLines], fmt.Sprintf("%d more groups wait for a member", len(lines)-maxLines))
	} else if len(lines) == 0 && len(groups) > 0 {
		lines = []string{"the Flight Recorders show no rank that is missing from a collective, or differs in one"}
	}
	for _, problem := range slices.Sorted(maps.Keys(unread)) {
		lines = append(lines, fmt.Sprintf("no collectives are known of %s: %s", where(unread[problem]), problem))
	}
	for i, line := range lines {
		lines[i] = visible.Text(line)
	}
	return lines, followChains(conflicts, len(unread) == 0)
}

func firstConflict(group string, members []member) (conflict, bool) {
	slowest := slices.MinFunc(members, func(a, b member) int { return a.last() - b.last() })
	for _, call := range slowest.calls {
		if c, found := compareCalls(group, call.Number, members); found {
			return c, true
		}
	}
	var c conflict
	var next recorder.Call
	for _, m := range members {
		if m.last() == slowest.last() {
			c.odd = append(c.odd, m.Rank)
			continue
		}
		c.rest = append(c.rest, m.Rank)
		if call, found := m.call(slowest.last() + 1); found {
			next = call
		}
	}
	// A member with no calls may only have used other groups for longer than its recorder goes back.
	if c.rest == nil || next.Operation == "" && slowest.last() == 0 {
		return c, false
	}
	c.text = fmt.Sprintf("collective %d of group %s: %s %s missing; %s called %s", slowest.last()+1, group,
		where(c.odd), agree(len(c.odd), "is", "are"), where(c.rest), cmp.Or(describeCall(next), "it"))
	return c, true
}

// compareCalls finds the members that made another call than most, as one collective.
func compareCalls(group string, number int, members []member) (conflict, bool) {
	type variant struct {
		call  recorder.Call
		ranks []Rank
	}
	var variants []variant
	for _, m := range members {
		call, found := m.call(number)
		if !found {
			continue
		}
		// In the other operations, members may rightly give different sizes.
		sized := slices.Contains([]string{"all_reduce", "broadcast", "reduce"}, call.Operation) || strings.HasSuffix(call.Operation, "_base")
		i := slices.IndexFunc(variants, func(v variant) bool {
			return v.call.Operation == call.Operation && (!sized || v.call.Sizes == call.Sizes)
		})
		if i < 0 {
			i, variants = len(variants), append(variants, variant{call: call})
		}
		variants[i].ranks = append(variants[i].ranks, m.Rank)
	}
	if len(variants) < 2 {
		return conflict{}, false
	}
	slices.SortStableFunc(variants, func(a, b variant) int { return len(a.ranks) - len(b.ranks) })
	c, most := conflict{differs: true}, len(variants[len(variants)-1].ranks)
	var parts []string
	for _, v := range variants {
		parts = append(parts, where(v.ranks)+" called "+describeCall(v.call))
		if len(v.ranks) < most {
			c.odd = append(c.odd, v.ranks...)
		}
	}
	const maxParts = 4
	c.text = fmt.Sprintf("collective %d of group %s differs: %s", number, group, strings.Join(parts[:min(len(parts), maxParts)], "; "))
	return c, true
}

func describeCall(c recorder.Call) string {
	text := c.Operation
	if c.Sizes != "" && c.Sizes != "[]" {
		text += " of " + c.Sizes
	}
	if c.Site != "" {
		text += " in " + c.Site
	}
	return text
}

// followChains returns the ranks at the end of the waits. A rank that is missing from one
// group may only be waiting in another. Complete says that every rank's record was read.
func followChains(conflicts []conflict, complete bool) map[int]bool {
	atFault, waits := map[int]bool{}, map[int]bool{}
	differs := false
	for _, c := range conflicts {
		differs = differs || c.differs
		for _, r := range c.rest {
			waits[r.Number] = true
		}
	}
	for _, c := range conflicts {
		for _, r := range c.odd {
			// A rank that could not be read may be what a missing one waits for.
			if c.differs || !differs && complete && !waits[r.Number] {
				atFault[r.Number] = true
			}
		}
	}
	if len(atFault) > 0 || differs || !complete {
		return atFault
	}
	// The ranks wait in a circle, so the few took the groups in another order than the many.
	for _, c := range conflicts {
		if len(c.odd) < len(c.rest) {
			for _, r := range c.odd {
				atFault[r.Number] = true
			}
		}
	}
	return atFault
}
