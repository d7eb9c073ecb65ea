package e2e

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// awaitFile waits until a rank, or some other program, has made a file in the home.
func awaitFile(c *cluster.Cluster, name string) {
	c.Eventually("the file "+name, func() bool { return c.Head.Exists(name) })
}

// running reports whether any of the user's processes has that argument.
func running(c *cluster.Cluster, arg string) bool {
	return slices.ContainsFunc(c.Processes(), func(p cluster.Proc) bool { return p.Args[0] != "gorun" && slices.Contains(p.Args, arg) })
}

func gorunArgs(args ...string) []string { return append([]string{"gorun"}, args...) }

func TestAStuckConsoleCostsNoGraceAndNoLog(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]struct {
		flags  []string
		status int
	}{
		"time-out":     {[]string{"--timeout", "8"}, 124},
		"TERM":         {nil, killedBy(syscall.SIGTERM)},
		"a rank fails": {nil, 3},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "a")
			// The checkpoint prints more than any pipe holds, and outlasts gorun's wait for a reader.
			c.Head.WriteFile("train", outputAwait+`[ $RANK = 0 ] || { await fail; exit 3; }
				trap 'sleep 6; echo; seq 200000; echo saved; touch saved; exit' TERM
				yes & touch up; wait`, 0o644)
			job := c.Head.Start(cluster.Cmd{Stdout: cluster.NewStuckPipe(t).Writer, Args: slices.Concat(gorunArgs(stop.flags...),
				[]string{"-H", "a:2", "--output-filename", "logs", "sh", "-c", "sh train; exit $?"})})
			awaitFile(c, "up")
			switch name {
			case "TERM":
				job.Signal(syscall.SIGTERM)
			case "a rank fails":
				c.Head.WriteFile("fail", "", 0o644)
				// Nobody has asked gorun to end, so it may wait for its reader.
				awaitFile(c, "saved")
				job.Signal(syscall.SIGTERM)
			}
			job.Wait().Want(stop.status)
			wantEqual(t, "the checkpoint was saved", c.Head.Exists("saved"), true)
			wantEqual(t, "the log's end", c.Head.Sh("tail -n 2 logs/rank.0/stdout"), "[0]<stdout>:200000\n[0]<stdout>:saved")
			c.AssertClean()
		})
	}
}

func TestAStuckConsoleDoesNotKeepTermFromEndingGorun(t *testing.T) {
	c := newCluster(t, "a")
	for _, row := range []struct{ stuck, script string }{
		{"stderr", "touch up; sleep 600"},
		{"stderr", "echo words >&2; touch up; sleep 600"},
		{"stdout", "printf unfinished; touch up; sleep 600"},
		{"both", "printf unfinished; printf unfinished >&2; touch up; sleep 600"},
	} {
		cmd, pipe := cluster.Cmd{Args: gorunArgs("--gloo", "-H", "a", "sh", "-c", row.script)}, cluster.NewStuckPipe(t)
		if row.stuck != "stdout" {
			cmd.Stderr = pipe.Writer
		}
		if row.stuck != "stderr" {
			cmd.Stdout = pipe.Writer
		}
		job := c.Head.Start(cmd)
		awaitFile(c, "up")
		job.Signal(syscall.SIGTERM)
		job.Wait().Want(killedBy(syscall.SIGTERM))
		c.Head.Sh("rm up")
		c.AssertClean()
	}
}

func TestOutputThatNeverReachedAStuckConsoleIsNoSuccess(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("brief", "printf result; touch up", 0o644)
	job := c.Head.Start(cluster.Cmd{Args: gorunArgs("-H", "a", "sh", "brief"), Stdout: cluster.NewStuckPipe(t).Writer})
	c.Eventually("the rank to end", func() bool { return c.Head.Exists("up") && !running(c, "brief") })
	job.Signal(syscall.SIGTERM)
	if r := job.Wait(); r.Status == 0 {
		t.Errorf("the result was lost, but %s", r)
	}
	c.AssertClean()
}

func TestATrickleOfReadingDoesNotKeepTheTimeLimitFromEndingGorun(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: cluster.Names(10), GorunEverywhere: true})
	pipe := cluster.NewStuckPipe(t)
	// What the ranks have printed by then would take this reader longer than a test waits.
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			if _, err := io.CopyN(io.Discard, pipe.Reader, 10_000); err != nil {
				return
			}
		}
	}()
	c.Head.Start(cluster.Cmd{Args: gorunArgs("-H", "n[1-10]", "--timeout", "8", "yes", strings.Repeat("x", 999)), Stdout: pipe.Writer}).Wait().Want(124)
	c.AssertClean()
}

func TestAFailedWriteIsNeverASuccess(t *testing.T) {
	c := newCluster(t, "a")
	for _, line := range []string{
		"gorun -np 1 printf x",
		"gorun -H a printf x",
		`gorun -H a printf '\r50%%'`,
		"gorun --dry-run -np 1 true",
		"gorun doctor",
	} {
		c.Head.Run("sh", "-c", line+" >/dev/full").Want(1).WantStderr("no space left")
	}
	c.Head.Run("sh", "-c", `gorun --gloo -np 1 sh -c 'printf x >&2' 2>/dev/full`).Want(1)
	c.AssertClean()
}

func TestAPauseOutsideTheRanksIsNoStall(t *testing.T) {
	t.Parallel()
	const pause = 6 * time.Second // past the limit
	flags := gorunArgs("-H", "a:2", "--stall-timeout", "4", "sh", "-c")

	t.Run("gorun is suspended", func(t *testing.T) {
		c := newCluster(t, "a")
		job := c.Head.Start(cluster.Cmd{Args: append(slices.Clip(flags), "until [ -e done ]; do echo step; sleep 0.2; done")})
		job.Await("step")
		job.Signal(syscall.SIGSTOP)
		time.Sleep(pause)
		steps := strings.Count(job.Stdout(), "step")
		job.Signal(syscall.SIGCONT)
		job.AwaitCount("step", steps+80)
		c.Head.WriteFile("done", "", 0o644)
		job.Wait().Want(0)
	})
	t.Run("the reader pauses on an unfinished line", func(t *testing.T) {
		c := newCluster(t, "a")
		pipe := cluster.NewStuckPipe(t)
		job := c.Head.Start(cluster.Cmd{Stdout: pipe.Writer,
			Args: append(slices.Clip(flags), `[ $RANK = 1 ] || { printf result; touch up; exit; }
				until [ -e done ]; do echo step >&2; sleep 0.2; done`)})
		awaitFile(c, "up")
		time.Sleep(pause)
		console := pipe.Resume()
		c.Head.WriteFile("done", "", 0o644)
		job.Wait().Want(0)
		wantEqual(t, "the console", string(console()), "[0]<stdout>:result\n")
	})
}

func TestWhatMpirunPrintsToAStuckConsoleIsNotAllHeld(t *testing.T) {
	const size = 60_000_000
	c := newCluster(t, "a")
	pipe := cluster.NewStuckPipe(t)
	job := c.Head.Start(cluster.Cmd{Args: gorunArgs("--mpi", "--mpirun", c.NoisyMpirun(size), "-H", "a", puppet), Stderr: pipe.Writer}).AwaitPuppets(1)
	c.Head.WriteFile("flood", "", 0o644)
	// gorun may make mpirun wait, or drop its lines. Nothing announces the first.
	taken := c.Head.Run("timeout", "10", "sh", "-c", outputAwait+"await flooded").Status == 0
	console := pipe.Resume()
	awaitFile(c, "flooded")
	c.Tell("exit 0", 0)
	job.Wait().Want(0)
	if printed := bytes.Count(console(), []byte("x")); taken && printed > size*9/10 {
		t.Errorf("gorun held %d bytes for a reader that was not reading", printed)
	}
}

func TestLargeInputArrivesWholeAndIsNotReadFarAhead(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.Sh("head -c 64000000 /dev/urandom >input")
	input, err := os.Open(c.Head.Path("input"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = input.Close() }()
	job := c.Head.Start(cluster.Cmd{Stdin: input,
		Args: gorunArgs("-H", "a", "sh", "-c", outputAwait+"sleep 2; echo idle; await read; cmp - input")})
	job.Await("idle")
	// The two processes share the file's offset.
	if ahead, err := input.Seek(0, io.SeekCurrent); err != nil || ahead > 32<<20 {
		t.Errorf("gorun read %d bytes for a rank that had read none: %v", ahead, err)
	}
	c.Head.WriteFile("read", "", 0o644)
	job.Wait().Want(0)
}
