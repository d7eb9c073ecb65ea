package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
)

const (
	// rounds is how many of the latest rounds of samples count.
	rounds = 10
	// A straggler waits less than the others by leastGap of the time, and by more
	// standard errors than chance gives one rank in a million.
	leastGap    = 0.08
	leastErrors = 4.75
)

// Profile finds stragglers in a series of samples. Ranks that work in step all take
// the same time for a step, so the slow one is the one that never has to wait.
type Profile struct{ rounds [][]Rank }

// Add takes a round of samples.
func (p *Profile) Add(ranks []Rank) {
	p.rounds = append(p.rounds[max(0, len(p.rounds)+1-rounds):], ranks)
}

// A tally counts where one or several ranks were seen.
type tally struct {
	spots          map[inspect.Spot]int
	total, waiting int
}

func (t *tally) add(spots map[inspect.Spot]int) {
	if t.spots == nil {
		t.spots = map[inspect.Spot]int{}
	}
	for spot, n := range spots {
		t.spots[spot] += n
		t.total += n
		if spot.Wait.Outside() {
			t.waiting += n
		}
	}
}

func (t tally) share(n int) float64 { return float64(n) / float64(max(t.total, 1)) }
func (t tally) waits() float64      { return t.share(t.waiting) }

// most returns the spot with the highest score.
func (t tally) most(score func(inspect.Spot) float64) (best inspect.Spot) {
	if len(t.spots) == 0 {
		return best
	}
	return slices.MaxFunc(slices.Collect(maps.Keys(t.spots)), func(a, b inspect.Spot) int {
		return cmp.Or(cmp.Compare(score(a), score(b)), cmp.Compare(b.File, a.File), b.Line-a.Line, cmp.Compare(b.Name, a.Name))
	})
}

type profiled struct {
	Rank
	tally
}

// ranks returns the latest round's ranks with their tallies, least waiting first.
func (p *Profile) ranks() []profiled {
	if len(p.rounds) == 0 {
		return nil
	}
	var all []profiled
	index := map[int]int{}
	for i, r := range p.rounds[len(p.rounds)-1] {
		all, index[r.ID] = append(all, profiled{Rank: r}), i
	}
	for _, round := range p.rounds {
		for _, r := range round {
			if i, present := index[r.ID]; present && all[i].seen() {
				all[i].add(r.Spots)
			}
		}
	}
	slices.SortFunc(all, func(a, b profiled) int { return cmp.Or(cmp.Compare(a.waits(), b.waits()), a.Number-b.Number) })
	return all
}

// verdict names the stragglers among ranks, which are least waiting first.
func verdict(ranks []profiled) string {
	ranks = slices.DeleteFunc(slices.Clone(ranks), func(r profiled) bool { return r.total == 0 })
	if len(ranks) < 2 {
		return "No straggler: fewer than two ranks could be sampled."
	}
	typical := ranks[len(ranks)/2]
	var slow []Rank
	var theirs, others tally
	for _, r := range ranks {
		both := (r.waits() + typical.waits()) / 2
		chance := math.Sqrt(both * (1 - both) * (1/float64(r.total) + 1/float64(typical.total)))
		// Of ranks that wait less than is typical, only those near the least hold the job up.
		gap := typical.waits() - r.waits()
		if gap > max(leastGap, leastErrors*chance) && gap > r.waits()-ranks[0].waits() {
			slow = append(slow, r.Rank)
			theirs.add(r.spots)
		} else {
			others.add(r.spots)
		}
	}
	if others.waiting == 0 {
		return "No straggler: no rank has been seen to wait for another."
	} else if slow == nil {
		return fmt.Sprintf("No straggler: a typical rank waits %s of the time, and none clearly less.", percent(typical.waits()))
	}
	excess := func(s inspect.Spot) float64 { return theirs.share(theirs.spots[s]) - others.share(others.spots[s]) }
	busy := theirs.most(excess)
	idle := others.most(func(s inspect.Spot) float64 {
		if !s.Wait.Outside() {
			return math.Inf(-1)
		}
		return -excess(s)
	})
	return fmt.Sprintf("Straggler: %s %s %s of the time in %s, against %s for the others.\nThey wait %s of the time, most of all in %s.",
		where(slow), agree(len(slow), "spends", "spend"), percent(theirs.share(theirs.spots[busy])), busy, percent(others.share(others.spots[busy])),
		percent(others.waits()), idle)
}

// String is the verdict, and a table that starts with the rank that waits least.
func (p *Profile) String() string {
	ranks := p.ranks()
	rows := []string{"RANK\tHOST\tSTATE\tCPU\tMEMORY\tWAITS\tMOSTLY IN"}
	var ended []string
	for _, r := range ranks {
		switch {
		case r.Exit != "":
			ended = append(ended, fmt.Sprintf("%d\t%s\tended\t-\t-\t-\t%s", r.Number, r.Host, r.Exit))
		case r.Problem != "":
			rows = append(rows, fmt.Sprintf("%d\t%s\tunknown\t-\t-\t-\t%s", r.Number, r.Host, r.Problem))
		default:
			spot := r.most(func(s inspect.Spot) float64 { return float64(r.spots[s]) })
			rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s\t%s %s", r.Number, r.Host, r.Usage.State,
				percent(r.Usage.CPU), size(r.Usage.Memory), percent(r.waits()), spot, percent(r.share(r.spots[spot]))))
		}
	}
	return strings.Join([]string{verdict(ranks), "", table(append(rows, ended...))}, "\n")
}
