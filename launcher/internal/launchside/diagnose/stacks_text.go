package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// maxGroups is how many groups the text describes. A healthy job's ranks may all
// be at different places.
const maxGroups = 16

// predicate says where a group is, in a way that tells it from the others. It reads on
// from the names of its ranks.
func (g Group) predicate(others []Group) string {
	n, first := len(g.members), g.members[0]
	switch {
	case first.Exit != "":
		return strings.Replace(first.Exit, "was ", agree(n, "was ", "were "), 1)
	case first.Problem != "":
		return first.Problem
	}
	text := doing(n, g.Spot, g.Stopped && g.HelperIs == "")
	if g.Exiting {
		if g.Spot.Wait == inspect.ForThreads {
			text = agree(n, "waits", "wait") + " for a thread"
		}
		text = agree(n, "has", "have") + " reached the program's end but " + text
	}
	for _, other := range others {
		if other.Spot.File != g.Spot.File || other.Spot.Line != g.Spot.Line {
			continue
		}
		if caller, _ := parting(g.Path, other.Path); caller.File != "" && caller != g.Path[0] {
			text += ", called from " + brief(caller).String()
			break
		}
		if callee, theirs := parting(g.Library, other.Library); callee.File != "" {
			// Few know a library's line numbers, so the function that it calls there says more.
			if i := slices.Index(g.Library, callee); i > 0 && callee.Function == theirs.Function {
				callee = g.Library[i-1]
			}
			text += ", by way of " + brief(callee).String()
			break
		}
	}
	if g.HelperIs != "" {
		text += ", and " + agree(n, "", "in each ") + g.HelperIs + " " + doing(1, g.Helper, g.Stopped)
	}
	if g.Spinning {
		text += ", perhaps waiting for " + agree(n, "its GPU", "their GPUs")
	}
	if g.Kernel != "" {
		text += ", " + g.Kernel
	}
	if g.Unread != "" {
		text += " (no frames: " + g.Unread + ")"
	}
	if first.error() != "" {
		text += ", after " + first.error()
	}
	return text
}

func doing(n int, spot inspect.Spot, stopped bool) string {
	switch {
	case stopped:
		return agree(n, "is", "are") + " stopped in " + spot.String()
	case spot.Wait.Outside():
		return agree(n, "waits", "wait") + " in " + spot.String()
	case spot.Wait == inspect.ForData:
		return agree(n, "waits", "wait") + " for data in " + spot.String()
	}
	return agree(n, "is", "are") + " in " + spot.String()
}

func brief(f pystack.Frame) inspect.Spot {
	return inspect.Spot{Name: f.Function, File: f.File, Line: f.Line}
}

func whole(f pystack.Frame) string { return fmt.Sprintf("%s (%s:%d)", f.Function, f.File, f.Line) }

// shown returns the groups that get a line of their own, and the ranks of the rest.
// The last group is always shown, as it is the one that most ranks wait in.
func (s Stacks) shown() (groups []Group, rest []Rank) {
	if len(s.Groups) <= maxGroups {
		return s.Groups, nil
	}
	last := len(s.Groups) - 1
	for _, g := range s.Groups[maxGroups-1 : last] {
		rest = append(rest, g.members...)
	}
	return append(slices.Clone(s.Groups[:maxGroups-1]), s.Groups[last]), rest
}

// String gives a line to each group.
func (s Stacks) String() string { return s.text(0) }

// Summary is Verdict, with the nearest callers under each of the first groups.
func (s Stacks) Summary() string { return s.withDoubt(s.text(4)) }

// Verdict is String, and then the Doubt if there is one.
func (s Stacks) Verdict() string { return s.withDoubt(s.String()) }

func (s Stacks) withDoubt(text string) string { return strings.TrimSuffix(text+"\n"+s.Doubt, "\n") }

func (s Stacks) text(withCallers int) string {
	const maxCallers = 8
	groups, rest := s.shown()
	var lines []string
	for i, g := range groups {
		lines = append(lines, g.Text)
		for j := 0; i < withCallers && len(g.Path) > 1 && j < min(len(g.Path), maxCallers); j++ {
			lines = append(lines, "  "+whole(g.Path[j]))
		}
	}
	if len(rest) > 0 {
		lines = append(lines, fmt.Sprintf("%s are at %d other places", where(rest), len(s.Groups)-len(groups)))
	}
	if len(lines) == 0 {
		return "no rank is running"
	}
	return strings.Join(slices.Concat(lines, s.NCCL, s.Collectives), "\n")
}

// Full is Verdict, and then every process and thread of each group's first rank.
func (s Stacks) Full() string {
	var b strings.Builder
	b.WriteString(s.Verdict())
	groups, _ := s.shown()
	for _, g := range groups {
		if len(g.Processes) == 0 {
			continue
		}
		b.WriteString("\n\n" + where(g.members[:1]))
		if len(g.members) > 1 {
			fmt.Fprintf(&b, ", for a group of %d", len(g.members))
		}
		for _, p := range g.Processes {
			fmt.Fprintf(&b, "\n  %s %s (%s)", agree(len(p.PIDs), "process", "processes"), ids(p.PIDs), p.Name)
			if p.Unread != "" {
				b.WriteString(", no frames: " + p.Unread)
			}
			for _, t := range p.Threads {
				writeThread(&b, t)
			}
		}
	}
	return b.String()
}

func writeThread(b *strings.Builder, t inspect.Thread) {
	fmt.Fprintf(b, "\n    %s %s (%s), %s", agree(max(len(t.IDs), 1), "thread", "threads"), ids(t.IDs), t.Name, t.State)
	if t.HoldsGIL {
		b.WriteString(", holds the GIL")
	}
	for _, f := range t.Frames {
		b.WriteString("\n      " + whole(f))
	}
	if t.Cut {
		b.WriteString("\n      and more frames")
	}
}

func ids(numbers []int) string {
	const most = 4
	var words []string
	for _, n := range numbers[:min(len(numbers), most)] {
		words = append(words, strconv.Itoa(n))
	}
	switch {
	case len(numbers) == 0:
		return "?"
	case len(numbers) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(words, ","), len(numbers)-most)
	}
	return strings.Join(words, ",")
}
