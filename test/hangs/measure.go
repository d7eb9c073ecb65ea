package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// hangs plants hangs in jobs of 2 to 4 ranks, and asks once for the stacks of each.
func (b *bench) hangs() {
	const perJob, settle = 12, 700 * time.Millisecond
	kinds := []string{"skipped", "loader", "gil", "stopped", "read"}
	planted, right := 0, 0
	for n := 0; planted < *count; n++ {
		framework, np := b.frameworks[n%len(b.frameworks)], 2+n/len(b.frameworks)%3
		var orders []string
		for range min(perJob, *count-planted) {
			orders = append(orders, fmt.Sprint(kinds[b.rng.IntN(len(kinds))], ":", b.rng.IntN(np)))
		}
		j := b.start(framework, np, nil, append([]string{"hangs"}, orders...)...)
		for _, order := range orders {
			kind, victim, _ := strings.Cut(order, ":")
			line := marked("hang: " + kind)
			if kind == "skipped" {
				line = marked("hang: skipped " + framework)
			}
			pids := j.arrivals()
			time.Sleep(settle)
			answer, _ := j.stacks()
			first, _, _ := strings.Cut(answer, "\n")
			planted++
			if strings.HasPrefix(first, "rank "+victim+" ") && strings.Contains(first, line) {
				right++
				fmt.Printf("%-7s %d ranks %-9s %s\n", framework, np, order, first)
			} else {
				fmt.Printf("%-7s %d ranks %-9s WRONG, want %s:\n%s\n", framework, np, order, line, answer)
			}
			if rank, _ := strconv.Atoi(victim); kind == "stopped" {
				b.check(syscall.Kill(pids[rank], syscall.SIGCONT))
			} else {
				b.check(os.WriteFile(filepath.Join(j.dir, "release"), []byte{0}, 0))
			}
		}
		j.wait()
	}
	fmt.Printf("hangs: the right rank and line came first in %d of %d (seed %d)\n", right, planted, *seed)
	if right*100 < planted*95 {
		b.t.Fatalf("that is under 95%%")
	}
}

// straggler times how long "gorun job top" takes to name a rank that is 30% slower.
// It must name none in a job without one.
func (b *bench) straggler() {
	const np, limit = 3, 10 * time.Second
	wrong := 0
	for _, framework := range b.frameworks {
		for _, slow := range []int{b.rng.IntN(np), -1} {
			j := b.start(framework, np, nil, "slow", strconv.Itoa(slow))
			j.arrivals()
			named, took := j.firstStraggler(limit)
			j.stop()
			fmt.Printf("straggler: %s, slow rank %d: after %.1f s, %q\n", framework, slow, took.Seconds(), named)
			right := strings.HasPrefix(named, fmt.Sprintf("Straggler: rank %d ", slow)) && strings.Contains(named, marked("slow"))
			if slow >= 0 && !right || slow < 0 && named != "" {
				wrong++
			}
		}
	}
	if wrong > 0 {
		b.t.Fatalf("%d answers were wrong or late", wrong)
	}
}

func (j *job) firstStraggler(limit time.Duration) (line string, took time.Duration) {
	top := j.command("job", "top")
	screen, err := top.StdoutPipe()
	j.check(err)
	began := time.Now()
	j.check(top.Start())
	defer func() { _, _ = top.Process.Kill(), top.Wait() }()
	defer time.AfterFunc(limit, func() { _ = top.Process.Kill() }).Stop()
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "Straggler") {
			return lines.Text(), time.Since(began)
		}
	}
	if time.Since(began) < limit {
		j.t.Fatalf("gorun job top ended early")
	}
	return "", limit
}

// checkpoints runs healthy jobs whose rank 0 writes, evaluates and saves, each for
// four times as long as the notice waits.
func (b *bench) checkpoints() {
	for _, framework := range b.frameworks {
		said := b.start(framework, 3, []string{"--hang-notice", "3s"}, "checkpoints", "12").wait()
		if strings.Contains(said, "stood still") {
			b.t.Fatalf("%s: a false alarm:\n%s", framework, said)
		}
		fmt.Printf("checkpoints: %s: no alarm\n", framework)
	}
}

const sleeper = `
import os, time
os.write(1, b"arrived %s %d\n" % (os.environb[b"RANK"], os.getpid()))
def wait(n): return wait(n - 1) if n else time.sleep(3600)
wait(30)`

// scale times the stacks of 1,000 Python processes, each 32 frames deep.
func (b *bench) scale() {
	j := b.start("", 1000, []string{"--gloo", "--start-timeout", "5m", "/usr/bin/python3", "-Sc", sleeper})
	j.arrivals()
	for range 5 {
		time.Sleep(time.Second)
		answer, took := j.stacks()
		first, _, _ := strings.Cut(answer, "\n")
		fmt.Printf("scale: %.2f s: %s\n", took.Seconds(), first)
	}
}

// cost measures the CPU time that gorun's own processes use, with watching and without.
// The ranks stand still, which is when gorun looks most often.
func (b *bench) cost() {
	const warmUp, period = 6 * time.Second, 45 * time.Second
	for _, np := range []int{1, 8} {
		var jobs [2]*job
		var rank [2]int
		var used [2]time.Duration
		for i, notice := range []string{"0", "1m"} {
			jobs[i] = b.start("", np, []string{"--gloo", "--hang-notice", notice, "/usr/bin/python3", "-Sc", sleeper})
			rank[i] = jobs[i].arrivals()[0]
		}
		for _, wait := range []time.Duration{warmUp, period} {
			time.Sleep(wait)
			for i, j := range jobs {
				used[i] = j.ancestorsCPU(rank[i]) - used[i]
			}
		}
		jobs[0].stop()
		jobs[1].stop()
		fmt.Printf("cost: %d ranks: %.2f%% of one core without watching, %.2f%% with\n", np, 100*used[0].Seconds()/period.Seconds(), 100*used[1].Seconds()/period.Seconds())
	}
}

// ancestorsCPU adds up the CPU time of the processes from a rank's parent to the launcher.
func (j *job) ancestorsCPU(pid int) (total time.Duration) {
	for pid != j.cmd.Process.Pid {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		j.check(err)
		_, parent, _ := strings.Cut(string(status), "PPid:")
		_, err = fmt.Sscan(parent, &pid)
		j.check(err)
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, file := range threads {
			var used time.Duration
			data, _ := os.ReadFile(file) // a thread may have ended
			_, _ = fmt.Sscan(string(data), &used)
			total += used
		}
	}
	return total
}
