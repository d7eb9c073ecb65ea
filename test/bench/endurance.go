package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/gorun/gorun/test/cluster"
)

// These rows follow one job through restarts, resets and a stuck console.

const (
	worker = cluster.Source + "/test/bench/testdata/worker.bash"
	// changes is how many restarts or resets the launcher's memory is watched for.
	changes = 200
)

// eachGorun takes a measurement of gorun, and then of the one given by -against.
func eachGorun(measure func(*bench, launcher)) func(*bench) {
	return func(b *bench) {
		for _, l := range b.entrants(gorun()) {
			b.printf("  %s\n", l.name)
			measure(b, l)
		}
	}
}

// startWorkers starts a job of workers. Each call of fail makes one of them fail.
func (b *bench) startWorkers(l launcher, role string, flags ...string) (p *cluster.Process, fail func()) {
	const fifo = cluster.Shared + "/orders"
	b.Head.Sh(`rm -f "$1" && mkfifo "$1"`, fifo)
	orders, err := os.OpenFile(b.Head.Path(fifo), os.O_RDWR, 0)
	b.check(err)
	b.t.Cleanup(func() { _ = orders.Close() })
	return b.start(l, command([]string{"gorun", "--gloo"}, flags, []string{worker, role})), func() {
		_, err := orders.WriteString("!")
		b.check(err)
	}
}

func (b *bench) stop(p *cluster.Process) cluster.Result {
	p.Signal(syscall.SIGTERM)
	r := p.Wait().Want(128 + int(syscall.SIGTERM))
	b.AssertClean()
	return r
}

func (b *bench) logins() (total int) {
	for _, h := range b.Workers {
		total += strings.Count(h.SSHDLog(), "Accepted publickey")
	}
	return total
}

func restartTime(b *bench, l launcher) {
	restarts := min(b.repeats, 9)
	for _, slots := range []int{1, 4} {
		j := job{hosts: len(b.Workers), slots: slots}
		p, fail := b.startWorkers(l, "timed", append(j.hostArgs("-H"), "--max-restarts", fmt.Sprint(restarts))...)
		p.AwaitCount(":started 0 ", j.ranks())
		logins := b.logins()
		for attempt := 1; attempt <= restarts; attempt++ {
			fail()
			p.AwaitCount(fmt.Sprintf(":started %d ", attempt), j.ranks())
		}
		logins = b.logins() - logins
		r := b.stop(p)
		last := func(event string, attempt int) float64 {
			times := column(strings.Split(r.Stdout, fmt.Sprintf(":%s %d ", event, attempt))[1:], b.firstNumber)
			if len(times) != j.ranks() {
				b.t.Fatalf("%d ranks of %d %s in attempt %d; %s", len(times), j.ranks(), event, attempt, r)
			}
			return times[len(times)-1]
		}
		var gaps []float64
		for attempt := range restarts {
			gaps = append(gaps, last("started", attempt+1)-last("exited", attempt))
		}
		slices.Sort(gaps)
		b.printf("    %d hosts x %d: median %.3f s, %.3f-%.3f in %d restarts\n", j.hosts, slots, median(gaps), gaps[0], gaps[restarts-1], restarts)
		b.goalOf(l, "seconds from the last exit to the last start", median(gaps), 0.3)
		b.goalOf(l, "new logins", float64(logins), 0)
	}
}

// watchMemory calls change with 1 and up, and prints the launcher's peak memory on the way.
// The first quarter lets the heap reach its working size.
func (b *bench) watchMemory(l launcher, p *cluster.Process, change func(n int)) {
	var peaks []float64
	for n := 1; n <= changes; n++ {
		change(n)
		if n%(changes/4) == 0 {
			peaks = append(peaks, b.peakMegabytes(fmt.Sprint("/proc/", p.Pid())))
			b.printf("    after %3d: %.1f MB\n", n, peaks[len(peaks)-1])
		}
	}
	b.goalOf(l, "growth of the launcher's memory", peaks[len(peaks)-1]/peaks[0], 1.2)
	b.stop(p)
}

func restartMemory(b *bench, l launcher) {
	p, fail := b.startWorkers(l, "storing", "-H", "n1:4,n2:4", "--max-restarts", fmt.Sprint(changes))
	p.Await("stored")
	b.watchMemory(l, p, func(n int) {
		fail()
		p.AwaitCount("stored", n+1)
	})
}

// resetMemory keeps one host, and swaps the other two for each other.
func resetMemory(b *bench, l launcher) {
	const slots = 8
	list := func(n int) {
		b.Head.Sh(`printf 'n1:1\n%s\n' "$1" >next && mv next hosts`, fmt.Sprintf("n%d:%d", 2+n%2, slots))
	}
	list(0)
	p, _ := b.startWorkers(l, "elastic", "-np", fmt.Sprint(1+slots), "--min-np", "1", "--max-np", "99", "--host-discovery-script", "cat hosts")
	p.AwaitCount(":joined", 1+slots)
	b.watchMemory(l, p, func(n int) {
		list(n)
		p.AwaitCount(":joined", 1+slots*(n+1))
	})
}

func noisyMpirun(b *bench, l launcher) {
	b.Head.Sh("rm -f flood flooded")
	cmd := command([]string{"gorun", "--mpi", "--mpirun", b.NoisyMpirun(60e6), "-H", "n1", cluster.Puppet})
	cmd.Stderr = cluster.NewStuckPipe(b.t).Writer
	p := b.start(l, cmd).AwaitPuppets(1)
	// A launcher may bound its memory by making mpirun wait, so this wait has a limit.
	b.Head.Run("timeout", "10", "sh", "-c", "touch flood; until [ -e flooded ]; do sleep 0.05; done; sleep 1")
	peak := b.peakMegabytes(fmt.Sprint("/proc/", p.Pid()))
	b.printf("    %.1f MB\n", peak)
	b.goalOf(l, "the launcher's MB", peak, 60)
	p.Signal(syscall.SIGKILL)
	b.AssertClean()
}
