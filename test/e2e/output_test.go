package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

func TestOutputHasHorovodrunsPrefixesAndFiles(t *testing.T) {
	c := newCluster(t, "a", "b")
	script := `echo out $RANK; echo err $RANK >&2`

	r := c.Gorun("-H", "a:6,b:5", "--output-filename", "logs", "sh", "-c", script).Want(0)
	r.WantStdout("[0]<stdout>:out 0\n", "[10]<stdout>:out 10\n").WantStderr("[7]<stderr>:err 7\n")
	wantEqual(t, "lines on stdout", strings.Count(r.Stdout, "\n"), 11)
	wantEqual(t, "rank 7's stdout", c.Head.ReadFile("logs/rank.07/stdout"), "[7]<stdout>:out 7\n")
	wantEqual(t, "rank 10's stderr", c.Head.ReadFile("logs/rank.10/stderr"), "[10]<stderr>:err 10\n")

	r = c.Gorun("-np", "1", "-prefix-timestamp", "--output-filename", "logs", "sh", "-c", script).Want(0)
	if _, err := time.Parse(time.ANSIC+"[0]<stdout>:out 0\n", r.Stdout); err != nil {
		t.Error(err)
	}
	wantEqual(t, "the only rank's stdout", c.Head.ReadFile("logs/rank.0/stdout"), r.Stdout)
}

func TestOutputTakesAPrefixAndAChoiceOfRanks(t *testing.T) {
	c := newCluster(t, "a", "b")
	r := c.Gorun("-H", "a:2,b:2", "--prefix", "{host}/{local_rank} {rank}: ", "--show-ranks", "3",
		"--output-filename", "logs", "echo", "hi").Want(0)
	wantEqual(t, "the console", r.Stdout, "b/1 3: hi\n")
	wantEqual(t, "a hidden rank's log", c.Head.ReadFile("logs/rank.0/stdout"), "a/0 0: hi\n")
	wantEqual(t, "no prefix", c.Gorun("-np", "2", "--prefix", "", "echo", "hi").Want(0).Stdout, "hi\nhi\n")

	c.Gorun("-np", "2", "--show-ranks", "0", "sh", "-c", `[ $RANK = 0 ] || { echo "hidden $((6*7))" >&2; exit 3; }`).
		Want(3).WantStderr("hidden 42")

	for flag, value := range map[string]string{"--prefix": "{node}", "--show-ranks": "3-1", "--output-filename": "/usr/logs"} {
		c.Gorun("-np", "1", flag, value, "touch", "started").Want(2).WantStderr(flag, value)
	}
	wantEqual(t, "a rank started", c.Head.Exists("started"), false)
}

func TestOutputKeepsAwkwardLinesWhole(t *testing.T) {
	c := newCluster(t, "a", "b")
	// Both streams write at once, in pieces that the pipes cut further.
	c.Head.WriteFile("print.sh", `lines() {
	for i in 1 2 3 4 5; do head -c 200000 /dev/zero | tr '\0' "$RANK"; printf '\377\000\r\n'; done
	printf 'no newline'
}
lines >&2 & lines; wait`, 0o644)
	out := c.Head.Run("sh", "-c", "gorun --gloo -H a:4,b:4 sh print.sh 2>&1").Want(0).Stdout

	got := map[string]string{}
	for line := range strings.Lines(withoutWaits(out)) {
		prefix, text, _ := strings.Cut(line, ":")
		got[prefix] += text
	}
	wantEqual(t, "kinds of prefix", len(got), 16)
	for rank := range 8 {
		want := strings.Repeat(strings.Repeat(fmt.Sprint(rank), 200_000)+"\xff\x00\r\n", 5) + "no newline\n"
		for _, stream := range []string{"stdout", "stderr"} {
			if prefix := fmt.Sprintf("[%d]<%s>", rank, stream); got[prefix] != want {
				t.Errorf("%s has %d bytes that are not its own %d", prefix, len(got[prefix]), len(want))
			}
		}
	}
}

// outputAwait is shell for a rank that waits until the test makes a file.
const outputAwait = `await() { until [ -e "$1" ]; do sleep 0.05; done; }; `

func TestOutputMovesProgressBarsLive(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b", "sh", "-c", outputAwait+`if [ $RANK = 0 ]
		then printf '\r10%%'; await second; printf '\r20%%'; await last; echo
		else await first; printf '30%%\r'; await last; fi`)
	for _, step := range [][2]string{{"10%", "first"}, {"30%", "second"}, {"20%", "last"}} {
		job.Await(step[0])
		c.Head.WriteFile(step[1], "", 0o644)
	}
	wantEqual(t, "the console", job.Wait().Want(0).Stdout, "[0]<stdout>:\r[0]<stdout>:10%\n[1]<stdout>:30%\r\n[0]<stdout>:20%\n")
}

// outputStuck starts gorun with nobody reading its stdout, and waits until it has printed.
func outputStuck(t *testing.T, c *cluster.Cluster, args ...string) (*cluster.Process, io.Reader) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	job := c.Head.Start(cluster.Cmd{Args: append([]string{"gorun"}, args...), Stdout: writer})
	_ = writer.Close()
	buffered := bufio.NewReader(reader)
	if _, err := buffered.Peek(1); err != nil {
		t.Fatalf("%v: %s", err, job.Wait())
	}
	return job, buffered
}

func TestOutputToASlowReaderSlowsTheRanks(t *testing.T) {
	c := newCluster(t, "a", "b")
	line := strings.Repeat("x", 999)
	job, console := outputStuck(t, c, "-H", "head,a,b", "--host-timeout", "3", "--stall-timeout", "3",
		"sh", "-c", "yes "+line+" | head -n 50000; touch done.$RANK")
	time.Sleep(5 * time.Second) // past both time-outs
	wantEqual(t, "ranks that got rid of 50 MB", c.Head.Sh("echo done.*"), "done.*")

	whole := 0
	for lines := bufio.NewScanner(console); lines.Scan(); {
		if strings.TrimLeft(lines.Text(), "[012]") == "<stdout>:"+line {
			whole++
		}
	}
	job.Wait().Want(0)
	wantEqual(t, "whole lines", whole, 150_000)
}

func TestOutputThatIsStuckDoesNotHoldUpAStop(t *testing.T) {
	c := newCluster(t, "a")
	job, _ := outputStuck(t, c, "-H", "head,a", "yes")
	job.Signal(syscall.SIGTERM)
	job.Wait().Want(128 + int(syscall.SIGTERM))
	c.AssertClean()
}

func TestOutputIntoHeadEndsTheJob(t *testing.T) {
	c := newCluster(t, "a", "b")
	r := c.Head.Run("sh", "-c", `{ gorun --gloo -H head,a,b sh -c '[ $RANK = 1 ] && exec yes; sleep 600'; echo $? >status; } | head -n 2`).Want(0)
	wantEqual(t, "stdout", r.Stdout, "[1]<stdout>:y\n[1]<stdout>:y\n")
	wantEqual(t, "stderr", withoutWaits(r.Stderr), "")
	wantEqual(t, "gorun's status", c.Head.ReadFile("status"), "141\n")
	c.AssertClean()
}

func TestOutputToAFullDisk(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.MountTmpfs("/srv/small", "size=64k")
	r := c.Gorun("-H", "a:2", "--output-filename", "/srv/small/logs", "seq", "50000").Want(0)
	wantEqual(t, "lines on the console", strings.Count(r.Stdout, "\n"), 100_000)
	wantEqual(t, "warnings", strings.Count(r.Stderr, "no space left"), 1)

	// With no other copy of the output, losing the console is a failure.
	c.Head.Run("sh", "-c", "gorun -H a echo result >/dev/full").Want(1).WantStderr("no space left")
	c.AssertClean()
}

func TestOutputOfEarlierAttemptsIsKept(t *testing.T) {
	c := newCluster(t, "a")
	c.Gorun("-H", "a", "--max-restarts", "1", "--output-filename", "logs",
		"sh", "-c", `printf "try $GORUN_RESTART_COUNT"; [ $GORUN_RESTART_COUNT = 1 ]`).Want(0)
	wantEqual(t, "the first attempt", c.Head.ReadFile("logs/attempt.0/rank.0/stdout"), "[0]<stdout>:try 0\n")
	wantEqual(t, "the last attempt", c.Head.ReadFile("logs/rank.0/stdout"), "[0]<stdout>:try 1\n")
}
