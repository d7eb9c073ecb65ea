package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// idleTime is how long a waiting job's CPU use is watched.
const idleTime = 18 * time.Second

// A footprint is what one job cost, from start to end.
type footprint struct {
	start, teardown         float64 // seconds
	launcherMB              float64 // resident, at its peak
	agentMB, hostMB         float64 // the largest agent, and the same with its guard
	launcherIdle, agentIdle float64 // percent of a core; the agent's is the mean
}

func scale(b *bench, l launcher) {
	b.warmUp(l, nothing(1, 1))
	b.printf("  %5s %7s %10s %11s %8s %10s %10s %7s\n",
		"hosts", "start s", "teardown s", "launcher MB", "agent MB", "with guard", "launcher %", "agent %")
	tenth, whole := b.footprints(l, len(b.Workers)/10), b.footprints(l, len(b.Workers))
	b.goalOf(l, "growth of start-up time", whole.start/tenth.start, 10)
	b.goalOf(l, "growth of the launcher's memory", whole.launcherMB/tenth.launcherMB, 10)
	b.goalOf(l, "the launcher's MB", whole.launcherMB, 100)
	b.goalOf(l, "an agent's MB", whole.agentMB, 20)
	b.goalOf(l, "the idle launcher's percent of a core", whole.launcherIdle, 1)
	b.goalOf(l, "seconds of teardown", whole.teardown, 1)
}

// footprints prints and returns the medians of a few jobs. Only the first idles.
func (b *bench) footprints(l launcher, hosts int) footprint {
	runs := []footprint{b.footprint(l, hosts, idleTime)}
	for len(runs) < min(b.repeats, 3) {
		runs = append(runs, b.footprint(l, hosts, 0))
	}
	f := runs[0]
	f.start = median(column(runs, func(f footprint) float64 { return f.start }))
	f.teardown = median(column(runs, func(f footprint) float64 { return f.teardown }))
	b.printf("  %5d %7.2f %10.3f %11.1f %8.1f %10.1f %10.2f %7.3f\n",
		hosts, f.start, f.teardown, f.launcherMB, f.agentMB, f.hostMB, f.launcherIdle, f.agentIdle)
	return f
}

// footprint runs ranks that wait for a lock, and then print the time and exit.
func (b *bench) footprint(l launcher, hosts int, idle time.Duration) (f footprint) {
	const gateFile = cluster.Shared + "/gate"
	gate, err := os.Create(b.Head.Path(gateFile))
	b.check(err)
	defer func() { _ = gate.Close() }()
	b.check(syscall.Flock(int(gate.Fd()), syscall.LOCK_EX))

	j := job{hosts: hosts, slots: 8}
	j.argv = []string{"sh", "-c", "echo waiting; exec flock --shared --no-fork " + gateFile + " date +left=%s.%N"}
	cmd := command([]string{"sh", "-c", `ulimit -Sn 1024 && exec "$@"`, "sh"}, l.command(b, j).Args)
	began := time.Now()
	p := b.start(l, cmd)
	p.AwaitCount("waiting", j.ranks())
	f.start = time.Since(began).Seconds()

	launcher := fmt.Sprint("/proc/", p.Pid())
	var agents []string
	for _, h := range b.Workers[:hosts] {
		total := 0.0
		for _, proc := range h.Processes() {
			if slices.Contains(proc.Args, "_agent") {
				dir := h.Path(fmt.Sprint("/proc/", proc.Pid))
				peak := b.peakMegabytes(dir)
				agents, total, f.agentMB = append(agents, dir), total+peak, max(f.agentMB, peak)
			}
		}
		if total == 0 {
			b.t.Fatalf("found no agent on %s", h.Name)
		}
		f.hostMB = max(f.hostMB, total)
	}
	if idle > 0 {
		launcherBefore, agentsBefore := b.cpuSeconds(launcher), b.cpuSeconds(agents...)
		time.Sleep(idle)
		f.launcherIdle = 100 * (b.cpuSeconds(launcher) - launcherBefore) / idle.Seconds()
		f.agentIdle = 100 * (b.cpuSeconds(agents...) - agentsBefore) / idle.Seconds() / float64(hosts)
	}
	f.launcherMB = b.peakMegabytes(launcher)

	b.check(syscall.Flock(int(gate.Fd()), syscall.LOCK_UN))
	r := p.Wait().Want(0)
	ended := float64(time.Now().UnixMicro()) / 1e6
	exits := column(strings.Split(r.Stdout, "left=")[1:], b.firstNumber)
	if len(exits) != j.ranks() {
		b.t.Fatalf("%d ranks of %d reached their end; %s", len(exits), j.ranks(), r)
	}
	f.teardown = ended - exits[len(exits)-1]
	b.AssertClean()
	return f
}

func (b *bench) peakMegabytes(procDir string) float64 {
	status, err := os.ReadFile(procDir + "/status")
	b.check(err)
	_, kilobytes, _ := strings.Cut(string(status), "VmHWM:")
	return b.firstNumber(kilobytes) * 1024 / 1e6
}

// cpuSeconds adds up the processes' threads. Their stat files would be too coarse.
func (b *bench) cpuSeconds(procDirs ...string) (total float64) {
	for _, dir := range procDirs {
		threads, err := filepath.Glob(dir + "/task/*/schedstat")
		if err != nil || len(threads) == 0 {
			b.t.Fatalf("the kernel has no schedstat under %s", dir)
		}
		for _, name := range threads {
			text, err := os.ReadFile(name)
			b.check(err)
			total += b.firstNumber(string(text)) / 1e9
		}
	}
	return total
}

func (b *bench) firstNumber(text string) float64 {
	number, err := strconv.ParseFloat(strings.Fields(text + " none")[0], 64)
	b.check(err)
	return number
}
