package main

import (
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// farStart counts round trips, which are what a user of real hosts waits for.
func farStart(b *bench) {
	b.writeProject()
	b.Head.Delay(100 * time.Millisecond)
	j := nothing(2, 1)
	j.env = pathWith(cluster.Tool(b.t, "mpich5/bin"))
	plain, synced, mpi := gorun("--gloo"), gorun("--gloo", "--sync"), gorun("--mpi")
	b.printf(" ssh reaches one of the hosts\n")
	times := b.race(j, ssh, plain, inProject(synced, func() {}), mpi)
	b.ratioGoal(times, plain.name, "ssh", 1.4)
	b.ratioGoal(times, synced.name, "ssh", 1.6)
	b.ratioGoal(times, mpi.name, "ssh", 1.8)
}
