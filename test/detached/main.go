// Detached starts jobs with --detach on test hosts, kills the terminal or the machine
// where each was typed at a random moment, and checks that no line of its output is
// lost or doubled. It needs root. A job's choices follow from the seed and its number:
//
//	go run ./test/detached -jobs 100 -seed 1
//	go run ./test/detached -seed 1 -first 37 -jobs 1
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/test/cluster"
)

func main() {
	jobs := flag.Int("jobs", 100, "how many jobs to run")
	first := flag.Int("first", 1, "the number of the first job")
	seed := flag.Uint64("seed", 1, "the seed of all random choices")
	parallel := flag.Int("parallel", 4, "how many jobs run at once, each on its own hosts")
	flag.Parse()

	var failed, lines atomic.Int64
	var group errgroup.Group
	group.SetLimit(max(*parallel, 1))
	for number := *first; number < *first+*jobs; number++ {
		group.Go(func() error {
			rng := rand.New(rand.NewPCG(*seed, uint64(number)))
			tr := trial{rng: rng, blow: blows[rng.IntN(len(blows))], early: rng.IntN(3) == 0, restart: rng.IntN(3) == 0}
			if err := cluster.Script(func(t cluster.T) { lines.Add(int64(tr.run(t))) }); err != nil {
				failed.Add(1)
				fmt.Printf("job %d (%s) failed: %v\n", number, tr.blow, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	fmt.Printf("seed %d: %d passed, with %d lines; %d failed\n", *seed, int64(*jobs)-failed.Load(), lines.Load(), failed.Load())
	if failed.Load() > 0 {
		os.Exit(1)
	}
}
