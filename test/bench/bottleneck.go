package main

import (
	"fmt"
	"os"
)

// bottleneck counts what a first launch sends over the launcher's link, when only that link is slow.
func bottleneck(b *bench) {
	const megabytes, files, megabitsPerSecond = 100, 50, 200
	b.Head.Sh(`mkdir project; for i in $(seq "$1"); do head -c "$2" /dev/urandom >project/weights$i; done`,
		fmt.Sprint(files), fmt.Sprint(megabytes*1_000_000/files))
	const digest = "cat weights* | cksum"
	j := job{hosts: len(b.Workers), slots: 1, argv: []string{"sh", "-c", digest}, line: b.Head.Sh("cd project; " + digest), count: 1}
	b.Head.Throttle(megabitsPerSecond)
	afresh := func() {
		for _, h := range b.Workers {
			b.check(os.RemoveAll(h.Path(snapshots)))
		}
	}
	b.printf("  the launcher sends at %d Mbit/s\n", megabitsPerSecond)
	for _, l := range b.entrants(gorun("--sync")) {
		l = inProject(l, afresh)
		l.first = true
		first := b.runOnce(l, j)
		b.printf("  %s, with the agent to copy too: %.1f MB crossed the link, in %.1f s\n", l.name, first.sent, first.seconds)
		if !l.rival {
			l.first = false
			again := b.runOnce(l, j)
			b.printf("  %s, the files alone: %.1f MB crossed the link, in %.1f s\n", l.name, again.sent, again.seconds)
			b.goal("times that the files crossed it", again.sent/megabytes, 1.2)
		}
	}
}
