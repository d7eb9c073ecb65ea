package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// Stacks is all ranks' stacks as one answer.
type Stacks struct {
	// Groups start with the likeliest to hold the others up.
	Groups []Group `json:"groups"`
	// NCCL is what NCCL says of its collectives, a sentence each.
	NCCL []string `json:"nccl,omitempty"`
}

// Group is the ranks that are at one place.
type Group struct {
	Ranks []int `json:"ranks"`
	// Text is a sentence that names the ranks and the place.
	Text string `json:"text"`
	inspect.Scene
	// Processes are those of the first rank.
	Processes []inspect.Process `json:"processes,omitempty"`

	members []Rank
	// behind means that NCCL has seen these ranks launch less than others.
	behind bool
}

// Merge groups the ranks by place, and puts the odd ones first. addresses holds
// each host's, by which NCCL names it.
func Merge(ranks []Rank, status nccl.Status, addresses map[string][]string) Stacks {
	var s Stacks
	var behind map[int]bool
	s.NCCL, behind = readNCCL(status, ranks, addresses)
	index := map[string]int{}
	for _, r := range slices.SortedFunc(slices.Values(ranks), func(a, b Rank) int { return a.Number - b.Number }) {
		place := r.Scene
		if place.Spot.File != "" {
			place.Kernel = "" // each rank may read a file of its own
		}
		key := fmt.Sprint(r.Exit, r.Problem, behind[r.Number], place, place.Spot.Wait)
		i, known := index[key]
		if !known {
			i, index[key] = len(s.Groups), len(s.Groups)
			s.Groups = append(s.Groups, Group{Scene: r.Scene, Processes: r.Processes, behind: behind[r.Number]})
		}
		g := &s.Groups[i]
		g.Ranks, g.members = append(g.Ranks, r.Number), append(g.members, r)
		if g.Kernel != r.Scene.Kernel {
			g.Kernel = ""
		}
	}
	slices.SortStableFunc(s.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.suspicion(), b.suspicion()), len(a.Ranks)-len(b.Ranks), furtherOn(a.Path, b.Path))
	})
	for i := range s.Groups {
		s.Groups[i].Text = s.Groups[i].sentence(s.Groups[:min(len(s.Groups), maxGroups)])
	}
	return s
}

// A suspicion says how likely a group is to be the cause; the lowest is likeliest.
type suspicion int

const (
	stopped suspicion = iota
	unseen
	ownWork // it waits for no other rank
	exited
	behindInNCCL
	waiting // in a collective, or for a device
)

func (g Group) suspicion() suspicion {
	switch r := g.members[0]; {
	case r.Exit != "":
		return exited
	case r.Problem != "":
		return unseen
	case g.Stopped:
		return stopped
	case !g.decisive().Wait.Outside():
		return ownWork
	case g.behind:
		return behindInNCCL
	}
	return waiting
}

// decisive returns the spot that decides whether the group waits for other ranks.
func (g Group) decisive() inspect.Spot {
	if g.HelperIs != "" {
		return g.Helper
	}
	return g.Spot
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
