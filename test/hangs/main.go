// Hangs measures how well gorun sees inside jobs, with real PyTorch, Horovod and
// mpi4py on this machine. Each argument is one measurement:
//
//	go run ./test/hangs -seed 1 hangs reports straggler checkpoints scale cost
package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/gorun/gorun/test/cluster"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of all random choices")
	count = flag.Int("hangs", 100, "how many hangs to plant")
	only  = flag.String("framework", "", "use only torch, horovod or mpi4py")
	kinds = flag.String("kinds", "", "plant only the reports whose names match this `pattern`")
	keep  = flag.String("keep", "", "keep the output of each report in this `directory`")
)

var measurements = map[string]func(*bench){
	"hangs":       (*bench).hangs,
	"reports":     (*bench).reports,
	"straggler":   (*bench).straggler,
	"checkpoints": (*bench).checkpoints,
	"scale":       (*bench).scale,
	"cost":        (*bench).cost,
}

func main() {
	flag.Parse()
	if flag.NArg() == 0 || slices.ContainsFunc(flag.Args(), func(name string) bool { return measurements[name] == nil }) {
		flag.Usage()
		fmt.Fprintf(os.Stderr, "The measurements are %q.\n", slices.Sorted(maps.Keys(measurements)))
		os.Exit(2)
	}
	status := 0
	for _, name := range flag.Args() {
		err := cluster.Script(func(t cluster.T) {
			b := &bench{t: t, gorun: cluster.Binary(t), rng: rand.New(rand.NewPCG(*seed, 0)), frameworks: []string{"torch", "horovod", "mpi4py"}}
			if *only != "" {
				b.frameworks = []string{*only}
			}
			measurements[name](b)
		})
		if err != nil {
			fmt.Printf("%s failed: %v\n", name, err)
			status = 1
		}
	}
	os.Exit(status)
}
