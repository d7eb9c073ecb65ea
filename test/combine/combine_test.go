package combine

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/test/cluster"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of all random choices")
	cases  = flag.Int("cases", 0, "run this many random combinations, in place of those that cover every pair")
	with   = flag.String("with", "", "give every case these values, as in sync=on,event=fail; without -cases, run the one that has no others")
	atOnce = flag.Int("at-once", 6, "how many cases run at once, each on its own hosts")
)

func generator() *rand.Rand { return rand.New(rand.NewPCG(*seed, 0)) }

func TestCombinations(t *testing.T) {
	given, err := parse(*with)
	if err != nil {
		t.Fatalf("-with: %v", err)
	}
	var all []combination
	switch {
	case *cases > 0:
		all = random(generator(), *cases, given)
	case len(given) > 0:
		all = []combination{given.completed(defaults)}
	default:
		all = covering(generator())
	}
	cluster.NeedRoot(t)

	// In this order, a site can nearly always serve the next case too.
	slices.SortStableFunc(all, func(a, b combination) int { return strings.Compare(a["homes"], b["homes"]) })
	sites := make(chan *site, max(*atOnce, 1))
	for range cap(sites) {
		sites <- new(site)
	}
	var running errgroup.Group
	for _, c := range all {
		s := <-sites
		running.Go(func() error {
			t.Run(c.String(), func(t *testing.T) {
				s.prepare(t, c)
				try(t, s, c)
			})
			sites <- s
			return nil
		})
	}
	_ = running.Wait()
	for range cap(sites) {
		(<-sites).close(t)
	}
}

// try plays one case from its start to its end.
func try(t *testing.T, s *site, c combination) {
	j := newJob(t, s, c, "main")
	if reasons := c.refusals(); len(reasons) > 0 {
		j.start()
		j.checkRefused(reasons)
		s.AssertClean(cluster.AllocationHolder)
		return
	}
	if c.on("requeue") {
		j.runUntilRequeued()
	}
	j.start()
	var twin *job
	if c.on("twin") {
		twin = newJob(t, s, c, "twin")
		twin.start()
		twin.awaitFirstWorld()
	}
	j.awaitFirstWorld()
	j.awaitPreloading()
	s.edit("rank.py")
	j.check(events[c["event"]](j))
	if twin != nil {
		twin.check(twin.finish())
	}
	s.AssertClean(cluster.AllocationHolder)
	j.checkLogs()
	if twin != nil {
		twin.checkLogs()
	}
}
