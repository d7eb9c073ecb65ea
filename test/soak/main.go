// Soak runs many jobs on test hosts, each with a random layout, backend and fault, and
// checks that every one ends, with the right status, leaving nothing behind.
// It needs root. A job's choices follow from the seed and its number:
//
//	go run ./test/soak -jobs 500 -seed 1
//	go run ./test/soak -seed 1 -first 137 -jobs 1
package main

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/test/cluster"
)

func main() {
	jobs := flag.Int("jobs", 500, "how many jobs to run")
	first := flag.Int("first", 1, "the number of the first job")
	seed := flag.Uint64("seed", 1, "the seed of all random choices")
	parallel := flag.Int("parallel", 4, "how many jobs run at once, each on its own hosts")
	only := flag.String("fault", "", "use only the fault of this name")
	onlyBackend := flag.String("backend", "", "use only the backend of this name")
	flag.Parse()
	names := slices.Sorted(maps.Keys(faults))
	if *only != "" {
		names = slices.DeleteFunc(names, func(name string) bool { return name != *only })
	}
	if len(names) == 0 || *onlyBackend != "" && !slices.Contains(backends, *onlyBackend) || *jobs < 1 || *parallel < 1 || flag.NArg() > 0 {
		flag.Usage()
		fmt.Fprintf(os.Stderr, "The faults are %q.\nThe backends are %q.\n", slices.Sorted(maps.Keys(faults)), slices.Compact(backends))
		os.Exit(2)
	}

	var (
		mu          sync.Mutex
		ran, failed = map[string]int{}, map[string]int{}
		group       errgroup.Group
		began       = time.Now()
	)
	group.SetLimit(*parallel)
	for number := *first; number < *first+*jobs; number++ {
		group.Go(func() error {
			rng := rand.New(rand.NewPCG(*seed, uint64(number)))
			fault, backend := pick(rng, names...), cmp.Or(*onlyBackend, pick(rng, backends...))
			err := cluster.Script(func(t cluster.T) { newJob(t, rng, backend).run(faults[fault]) })
			mu.Lock()
			defer mu.Unlock()
			ran[fault]++
			ran[backend]++
			if err != nil {
				failed[fault]++
				failed[backend]++
				fmt.Printf("job %d (%s; %s) failed: %v\n", number, fault, backend, err)
			} else if number%50 == 0 {
				fmt.Printf("job %d after %v\n", number, time.Since(began).Round(time.Second))
			}
			return err
		})
	}
	err := group.Wait()

	fmt.Printf("%-32s %5s %6s\n", "fault", "jobs", "failed")
	failures := 0
	for _, name := range names {
		fmt.Printf("%-32s %5d %6d\n", name, ran[name], failed[name])
		failures += failed[name]
	}
	for _, name := range slices.Compact(backends) {
		fmt.Printf("%-32s %5d %6d\n", "backend: "+name, ran[name], failed[name])
	}
	fmt.Printf("seed %d, %v\n", *seed, time.Since(began).Round(time.Second))
	fmt.Printf("%d passed, %d failed\n", *jobs-failures, failures)
	if err != nil {
		os.Exit(1)
	}
}

func pick[V any](rng *rand.Rand, choices ...V) V {
	return choices[rng.IntN(len(choices))]
}
