package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

func slowHost(b *bench) {
	hosts := fmt.Sprintf("n[1-%d]", len(b.Workers))
	examine := func() (output string, seconds float64) {
		began := time.Now()
		r := b.Head.Start(cluster.Cmd{Args: []string{"gorun", "doctor", "--bandwidth", "-H", hosts}, Limit: runLimit}).Wait().Want(0)
		return r.WantStdout(" over TCP").Stdout, time.Since(began).Seconds()
	}
	const slow = "the network is slow"
	accused := 0
	for range b.repeats {
		if output, _ := examine(); strings.Contains(output, slow) {
			accused++
		}
	}
	b.goal(fmt.Sprintf("healthy runs, of %d, that accuse a host", b.repeats), float64(accused), 0)
	b.Host("n17").Throttle(100)
	output, seconds := examine()
	if strings.Count(output, slow) != 1 || !strings.Contains(output, "bandwidth on n17\n") {
		b.t.Fatalf("want n17 alone to be named, but got\n%s", output)
	}
	b.goal("seconds to name a host that sends 100 Mbit/s", seconds, 10)
}
