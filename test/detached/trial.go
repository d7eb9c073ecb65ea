package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"

	"github.com/gorun/gorun/test/cluster"
)

// A blow is what happens to the place where a job was typed.
type blow string

const (
	terminalClosed blow = "terminal closed"
	terminalKilled blow = "terminal killed"
	machineCrashed blow = "machine crashed"
	machineCutOff  blow = "machine cut off"
)

var blows = []blow{terminalClosed, terminalKilled, machineCrashed, machineCutOff}

// A trial is one job, on hosts of its own.
type trial struct {
	rng  *rand.Rand
	blow blow
	// early strikes while the job is starting. restart has its ranks started again afterwards.
	early, restart bool
}

// counter prints numbered lines to both streams until the file "finish" exists or it
// gets TERM. It leaves the last number in a file, which the output is held against.
const counter = `trap 'stop=1' TERM; me=$GORUN_RESTART_COUNT.$RANK; i=0
while [ $i = 0 ] || [ ! "$stop" -a ! -e finish ]; do
	for _ in 1 2 3 4 5 6 7 8 9 10; do i=$((i+1)); echo $me $i; echo $me $i >&2; done
	: >up.$me; sleep 0.05 2>/dev/null & wait
done
echo $i >count.$me; exit 0`

// run returns the number of lines that the job printed.
func (tr trial) run(t cluster.T) int {
	c := cluster.New(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	slots, observer := 1+tr.rng.IntN(2), c.Workers[tr.rng.IntN(2)]
	args := []string{"gorun", "--detach", "--name", "trial", "--prefix", "", "-H", fmt.Sprintf("a:%d,b:%[1]d", slots)}
	if tr.blow == machineCrashed || tr.blow == machineCutOff || tr.rng.IntN(2) == 0 {
		args = append(args, "--coordinator", c.Workers[tr.rng.IntN(2)].Name)
	}
	count := func(pattern string) int {
		names, _ := filepath.Glob(observer.Path(pattern))
		return len(names)
	}
	awaitRanks := func(attempt int) {
		c.Eventually("the ranks to print", func() bool { return count(fmt.Sprintf("up.%d.*", attempt)) == 2*slots })
	}
	job := func(args ...string) []string { return append([]string{"gorun", "job"}, args...) }

	strike := tr.typeIn(t, c, append(args, "sh", "-c", counter))
	c.Eventually("the job's record", func() bool { return count(".local/state/gorun/jobs/*.json") == 1 })
	follower := observer.Start(cluster.Cmd{Args: job("attach", "trial")})
	if tr.early {
		tr.pause(30 * time.Millisecond)
	} else {
		awaitRanks(0)
		tr.pause(500 * time.Millisecond)
	}
	strike()
	awaitRanks(0)
	tr.pause(200 * time.Millisecond)
	attempts := 1
	if tr.restart {
		observer.Run(job("restart")...).Want(0)
		awaitRanks(1)
		attempts++
	}
	observer.Sh(": >finish")
	live := follower.Wait().Want(0)
	kept := observer.Run(job("logs")...).Want(0)

	total := 0
	for attempt := range attempts {
		for rank := range 2 * slots {
			me := fmt.Sprint(attempt, ".", rank)
			last, _ := strconv.Atoi(strings.TrimSpace(observer.ReadFile("count." + me)))
			for _, output := range []string{live.Stdout, live.Stderr, kept.Stdout, kept.Stderr} {
				if err := checkLines(output, me, last); err != nil {
					t.Fatalf("%v\nattached: %s\nafterwards: %s", err, live, kept)
				}
			}
			total += 2 * last
		}
	}
	if tr.blow == machineCutOff {
		c.Head.Crash() // its own gorun may still be waiting for news
	}
	c.AssertClean()
	return total
}

// typeIn runs a command in a terminal on the head, and then attaches to the job there.
func (tr trial) typeIn(t cluster.T, c *cluster.Cluster, args []string) (strike func()) {
	keyboard, tty, err := pty.Open()
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = keyboard.Close() })
	// The terminal is not read, so what is attached to it soon blocks.
	shell := c.Head.Start(cluster.Cmd{Args: slices.Concat([]string{"sh", "-c", `"$@" && gorun job attach`, "sh"}, args),
		Stdin: tty, Stdout: tty, Stderr: tty, Terminal: true})
	_ = tty.Close()
	return map[blow]func(){
		terminalClosed: func() { _ = keyboard.Close() },
		terminalKilled: func() { _ = syscall.Kill(-shell.Pid(), syscall.SIGKILL) },
		machineCrashed: c.Head.Crash,
		machineCutOff:  c.Head.Cut,
	}[tr.blow]
}

func (tr trial) pause(most time.Duration) { time.Sleep(time.Duration(tr.rng.Int64N(int64(most)))) }

// checkLines wants one process's lines in output to count from 1 to last.
func checkLines(output, me string, last int) error {
	seen := 0
	for line := range strings.Lines(output) {
		if number, ok := strings.CutPrefix(line, me+" "); ok {
			seen++
			if number != fmt.Sprintln(seen) {
				return fmt.Errorf("line %d of %s is %q", seen, me, line)
			}
		}
	}
	if seen != last || last == 0 {
		return fmt.Errorf("%s printed %d lines, and %d arrived", me, last, seen)
	}
	return nil
}
