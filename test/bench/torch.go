package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// These rows time a real PyTorch job on two hosts: its first step, and its first
// step after a failure.

const dyingTorch = cluster.Source + "/test/bench/testdata/dying_torch.py"

// torchRuns is large because the times fall into two groups. A rank that is ready before
// rank 0 listens is refused, and PyTorch then sleeps for about half a second.
const torchRuns = 21

// A torchJob is one way to start that program.
type torchJob struct {
	name  string
	start func() []*cluster.Process
}

// torchEnv puts PyTorch and an Open MPI on PATH.
func (b *bench) torchEnv() []string {
	b.Head.Sh(`mkdir mpi && ln -s "$1" mpi/mpirun`, cluster.OpenMPI4.Mpirun(b.t))
	return pathWith(cluster.Tool(b.t, "torch/bin") + ":" + cluster.Home + "/mpi")
}

func (b *bench) underGorun(name string, env []string, flags ...string) torchJob {
	return torchJob{name, func() []*cluster.Process {
		args := slices.Concat([]string{"gorun", "-H", "n1,n2"}, flags, []string{"python", dyingTorch})
		return []*cluster.Process{b.Head.Start(cluster.Cmd{Args: args, Env: env, Limit: runLimit})}
	}}
}

// onEachHost starts a command on both hosts at once, with no login to pay for.
func (b *bench) onEachHost(name string, env []string, args ...string) torchJob {
	return torchJob{name, func() (all []*cluster.Process) {
		for rank, h := range b.Workers {
			all = append(all, h.Start(cluster.Cmd{Args: args, Env: append(slices.Clip(env), fmt.Sprint("RANK=", rank)), Limit: runLimit}))
		}
		return all
	}}
}

func (b *bench) underTorchrun(env []string) torchJob {
	// With the store that they share by default, restarted ranks read their peers' old addresses.
	return b.onEachHost("torchrun", append(slices.Clip(env), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"),
		"python", "-m", "torch.distributed.run", "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400", "--max-restarts=99", dyingTorch)
}

func (b *bench) chosen(jobs ...torchJob) []torchJob {
	return slices.DeleteFunc(jobs, func(j torchJob) bool { return !b.includes(launcher{name: j.name}) })
}

func (b *bench) printTimes(name string, sorted []float64) float64 {
	b.printf("  %-16s median %.3f s, %.3f-%.3f in %d runs\n", name, median(sorted), sorted[0], sorted[len(sorted)-1], len(sorted))
	return median(sorted)
}

func torchFirstStep(b *bench) {
	env := b.torchEnv()
	alone := slices.Concat(env, []string{"WORLD_SIZE=2", "MASTER_ADDR=n1", "MASTER_PORT=29500"})
	jobs := b.chosen(b.underGorun("gorun", env), b.onEachHost("Python", alone, "python", dyingTorch), b.underTorchrun(env))
	times := make([][]float64, len(jobs))
	for round := range min(b.repeats, torchRuns) + 1 {
		for i, j := range jobs {
			if first, _ := b.firstSteps(j, 0); round > 0 { // the first round fills the caches
				times[i] = append(times[i], first)
			}
		}
	}
	medians := map[string]float64{}
	for i, j := range jobs {
		medians[j.name] = b.printTimes(j.name, slices.Sorted(slices.Values(times[i])))
	}
	b.ratioGoal(medians, "gorun", "Python", 1.1)
}

func torchRecovery(b *bench) {
	env, restarts := b.torchEnv(), min(b.repeats, torchRuns)
	limit := fmt.Sprint("--max-restarts=", restarts)
	medians := map[string]float64{}
	for _, j := range b.chosen(b.underGorun("gorun", env, limit), b.underGorun("gorun --preload", env, limit, "--preload", "torch"), b.underTorchrun(env)) {
		_, gaps := b.firstSteps(j, restarts)
		medians[j.name] = b.printTimes(j.name, gaps)
	}
	b.ratioGoal(medians, "gorun", "torchrun", 0.5)
	b.ratioGoal(medians, "gorun --preload", "torchrun", 0.15)
}

// firstSteps returns the seconds from the job's start to its first step, and the
// sorted ones from each death of a rank to the next first step.
func (b *bench) firstSteps(j torchJob, restarts int) (first float64, gaps []float64) {
	b.Head.Sh("rm -f die; : >steps; : >deaths")
	lines := func(file string) []string { return strings.Fields(b.Head.ReadFile(file)) }
	began, processes := time.Now(), j.start()
	for n := 0; ; n++ {
		for waiting := time.Now(); len(lines("steps")) <= n; time.Sleep(100 * time.Millisecond) {
			if !processes[0].Running() || time.Since(waiting) > 2*time.Minute {
				b.t.Fatalf("%s took no step: %s", j.name, processes[0])
			}
		}
		if stepped := b.firstNumber(lines("steps")[n]); n == 0 {
			first = stepped - float64(began.UnixMicro())/1e6
		} else {
			gaps = append(gaps, stepped-b.firstNumber(lines("deaths")[n-1]))
		}
		if n == restarts {
			break
		}
		// Real failures are minutes apart, so the next imports have ended by then.
		time.Sleep(time.Duration((3 + first) * float64(time.Second)))
		b.Head.Sh("touch die")
	}
	for _, p := range processes {
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range processes {
		p.Wait()
	}
	slices.Sort(gaps)
	return first, gaps
}
