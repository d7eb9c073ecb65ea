package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// Stacks is all ranks' stacks as one answer.
type Stacks struct {
	// Groups start with the likeliest to hold the others up.
	Groups []Group `json:"groups"`
	// NCCL is what NCCL says of its collectives, a sentence each.
	NCCL []string `json:"nccl,omitempty"`
	// Collectives is what the Flight Recorders show, a sentence each.
	Collectives []string `json:"collectives,omitempty"`
	// Doubt says so if the evidence fits several ranks, whose order then means nothing.
	Doubt string `json:"doubt,omitempty"`
}

// Group is the ranks that are at one place.
type Group struct {
	Ranks []int `json:"ranks"`
	// Text is a sentence that names the ranks and the place.
	Text string `json:"text"`
	inspect.Scene
	// Processes are those of the first rank.
	Processes []inspect.Process `json:"processes,omitempty"`

	members   []Rank
	suspicion outcome.Suspicion
	// doing is Text without the ranks' names.
	doing string
}

// Merge groups the ranks by place, and puts the odd ones first. addresses holds
// each host's addresses, by which NCCL names it.
func Merge(ranks []Rank, status nccl.Status, addresses map[string][]string) Stacks {
	var s Stacks
	var behind map[int]bool
	s.NCCL, behind = readNCCL(status, ranks, addresses)
	if !slices.Contains(slices.Collect(maps.Values(behind)), true) {
		var lines []string
		lines, behind = readWatchdogs(ranks)
		s.NCCL = append(s.NCCL, lines...)
	}
	var atFault map[int]bool
	s.Collectives, atFault = readRecorders(ranks)
	if len(atFault) > 0 {
		behind = nil // The recorders know more than the counts do.
	}
	suspicions := weigh(ranks, behind)
	for number := range atFault {
		suspicions[number] = min(suspicions[number], outcome.Behind)
	}
	index := map[string]int{}
	for _, r := range slices.SortedFunc(slices.Values(ranks), func(a, b Rank) int { return a.Number - b.Number }) {
		place := r.Scene
		if place.Spot.File != "" {
			place.Kernel = "" // each rank may read a file of its own
		}
		key := fmt.Sprint(r.Exit, r.Problem, behind[r.Number], suspicions[r.Number], r.error(), place, place.Spot.Wait)
		i, known := index[key]
		if !known {
			i, index[key] = len(s.Groups), len(s.Groups)
			s.Groups = append(s.Groups, Group{Scene: r.Scene, Processes: r.Processes, suspicion: suspicions[r.Number]})
		}
		g := &s.Groups[i]
		g.Ranks, g.members = append(g.Ranks, r.Number), append(g.members, r)
		if g.Kernel != r.Scene.Kernel {
			g.Kernel = ""
		}
	}
	slices.SortStableFunc(s.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.suspicion, b.suspicion), len(a.Ranks)-len(b.Ranks), furtherOn(a.Path, b.Path))
	})
	for i := range s.Groups {
		g := &s.Groups[i]
		g.doing = g.predicate(s.Groups[:min(len(s.Groups), maxGroups)])
		g.Text = where(g.members) + " " + g.doing
	}
	s.Doubt = s.doubt()
	return s
}

// weigh returns each rank's suspicion, by its number.
//
// A rank that launches a GPU's work may block at any line, so the counts outrank the stacks.
// But if most ranks are behind and only wait, it is the others that made a call too many.
func weigh(ranks []Rank, behind map[int]bool) map[int]outcome.Suspicion {
	suspicions := map[int]outcome.Suspicion{}
	late, lateAndBusy := 0, 0
	for _, r := range ranks {
		suspicions[r.Number] = r.suspicion()
		if behind[r.Number] {
			late++
			if r.suspicion() <= outcome.Left {
				lateAndBusy++
			}
		}
	}
	for number, suspicion := range suspicions {
		// Of the ranks that are behind, some may only be waiting for the busy ones.
		if behind[number] && (lateAndBusy > 0 && suspicion <= outcome.Left || lateAndBusy == 0 && 2*late <= len(ranks)) {
			suspicions[number] = min(suspicion, outcome.Behind)
		}
	}
	return suspicions
}

func (s Stacks) doubt() string {
	var suspects []Rank
	likeliest := outcome.Likeliest(s.Groups, func(g Group) outcome.Suspicion { return g.suspicion })
	for _, g := range likeliest {
		suspects = append(suspects, g.members...)
	}
	switch {
	case len(likeliest) > 1 && len(likeliest) < len(s.Groups):
		return "The evidence fits " + where(suspects) + ", and gorun cannot tell which is at fault."
	case len(likeliest) > 0 || len(s.Groups) == 0 || s.Groups[0].suspicion != outcome.Waiting:
		return ""
	case len(s.Groups) == 1 && len(s.Groups[0].Ranks) == 1:
		return ""
	case len(s.Groups) == 1 || len(s.Groups[0].Ranks) == len(s.Groups[1].Ranks):
		if s.Groups[0].members[0].Record.Traced {
			return "All of them wait, and gorun cannot tell which is at fault."
		}
		return "All of them wait, and gorun cannot tell which is at fault. With PyTorch, --trace-collectives can."
	}
	return ""
}

// Sightings returns what each running rank is doing, by its ID.
func (s Stacks) Sightings() map[int]outcome.Sighting {
	seen := map[int]outcome.Sighting{}
	for _, g := range s.Groups {
		sighting := outcome.Sighting{Suspicion: g.suspicion, Doing: g.doing, Place: g.Spot.String(), Unwinding: g.Exiting || g.Handling}
		if len(g.Path) > 0 {
			sighting.File, sighting.Function = g.Path[0].File, g.Path[0].Function
		}
		if g.Kernel != "" {
			sighting.Line = g.Spot.Line
		}
		if g.suspicion == outcome.Behind {
			sighting.Evidence = slices.Concat(s.NCCL, s.Collectives)
		}
		for _, r := range g.members {
			if r.Exit == "" {
				seen[r.ID] = sighting
			}
		}
	}
	return seen
}

// parting returns the frames at which two stacks part, seen from the outside.
func parting(a, b []pystack.Frame) (fromA, fromB pystack.Frame) {
	for i, j := len(a)-1, len(b)-1; i >= 0 && j >= 0; i, j = i-1, j-1 {
		if a[i] != b[j] {
			return a[i], b[j]
		}
	}
	return fromA, fromB
}

// furtherOn orders the stack that is at a later line first. A rank that skipped a
// collective waits in the next one.
func furtherOn(a, b []pystack.Frame) int {
	fromA, fromB := parting(a, b)
	return fromB.Line - fromA.Line
}
