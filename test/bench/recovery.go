package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// These rows measure recovery: a PyTorch job's restart, and finding a slow host.

const dyingTorch = cluster.Source + "/test/bench/testdata/dying_torch.py"

func torchRecovery(b *bench) {
	restarts, bin := min(b.repeats, 5), cluster.Tool(b.t, "torch/bin")
	b.Head.Sh(`mkdir mpi && ln -s "$1" mpi/mpirun`, cluster.OpenMPI4.Mpirun(b.t))
	env, limit := pathWith(bin+":"+cluster.Home+"/mpi"), fmt.Sprint("--max-restarts=", restarts)
	withGorun := func(flags ...string) func() []*cluster.Process {
		return func() []*cluster.Process {
			args := slices.Concat([]string{"gorun", "-H", "n1,n2", limit}, flags, []string{"python", dyingTorch})
			return []*cluster.Process{b.Head.Start(cluster.Cmd{Args: args, Env: env, Limit: runLimit})}
		}
	}
	withTorchrun := func() (agents []*cluster.Process) {
		for _, h := range b.Workers {
			agents = append(agents, h.Start(cluster.Cmd{Env: env, Limit: runLimit, Args: []string{
				"python", "-m", "torch.distributed.run", "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400", "--max-restarts=99", dyingTorch}}))
		}
		return agents
	}
	medians := map[string]float64{}
	for _, entrant := range []struct {
		name  string
		start func() []*cluster.Process
	}{{"gorun", withGorun()}, {"gorun --preload", withGorun("--preload", "torch")}, {"torchrun", withTorchrun}} {
		if b.includes(launcher{name: entrant.name}) {
			gaps := b.recoveries(entrant.start, restarts)
			medians[entrant.name] = median(gaps)
			b.printf("  %-16s median %.3f s, %.3f-%.3f in %d restarts\n", entrant.name, median(gaps), gaps[0], gaps[restarts-1], restarts)
		}
	}
	b.ratioGoal(medians, "gorun", "torchrun", 0.5)
	b.ratioGoal(medians, "gorun --preload", "torchrun", 0.15)
}

// recoveries returns the sorted times from a rank's death to the next first step.
func (b *bench) recoveries(start func() []*cluster.Process, restarts int) (gaps []float64) {
	b.Head.Sh("rm -f die; : >steps; : >deaths")
	lines := func(file string) []string { return strings.Fields(b.Head.ReadFile(file)) }
	began, processes := time.Now(), start()
	var firstStart time.Duration
	for n := 0; ; n++ {
		for len(lines("steps")) <= n {
			if time.Sleep(100 * time.Millisecond); !processes[0].Running() {
				b.t.Fatalf("the job ended: %s", processes[0])
			}
		}
		if n == 0 {
			firstStart = time.Since(began)
		} else {
			gaps = append(gaps, b.firstNumber(lines("steps")[n])-b.firstNumber(lines("deaths")[n-1]))
		}
		if n == restarts {
			break
		}
		// Real failures are minutes apart, so the next imports have ended by then.
		time.Sleep(3*time.Second + firstStart)
		b.Head.Sh("touch die")
	}
	for _, p := range processes {
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range processes {
		p.Wait()
	}
	slices.Sort(gaps)
	return gaps
}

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
