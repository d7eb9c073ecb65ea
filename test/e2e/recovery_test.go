package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// report spells out the format that users' scripts read.
type report struct {
	Version  int    `json:"version"`
	Outcome  string `json:"outcome"`
	ExitCode int    `json:"exit_code"`
	Plan     struct {
		Backend string `json:"backend"`
		Ranks   int    `json:"ranks"`
	} `json:"plan"`
	FirstFailure *firstFailure `json:"first_failure"`
	Attempts     []struct {
		Outcome string `json:"outcome"`
		Ranks   []struct {
			Host       string    `json:"host"`
			Status     string    `json:"status"`
			Started    time.Time `json:"started"`
			Ended      time.Time `json:"ended"`
			PeakMemory int64     `json:"peak_memory_bytes"`
		} `json:"ranks"`
	} `json:"attempts"`
}

type firstFailure struct {
	Rank       int    `json:"rank"`
	Host       string `json:"host"`
	ExitCode   int    `json:"exit_code"`
	Signal     string `json:"signal"`
	StderrTail string `json:"stderr_tail"`
}

func readReport(t *testing.T, c *cluster.Cluster) (r report) {
	t.Helper()
	if err := json.Unmarshal([]byte(c.Head.ReadFile("report.json")), &r); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "the report's version", r.Version, 1)
	return r
}

func TestRestartsCountUpAndThenGiveUp(t *testing.T) {
	c := newCluster(t, "a", "b")
	script := `echo $GORUN_RESTART_COUNT $TORCHELASTIC_RESTART_COUNT; "$0" >/dev/null; test $RANK = 0 || test $GORUN_RESTART_COUNT = 2 || exit 6`
	job := []string{"-H", "a,b", "--report", "report.json", "sh", "-c", script, buildWorker(t, c)}
	wantRanks(t, c.Gorun(append([]string{"--max-restarts", "5"}, job...)...).Want(0), "0 0\n1 1\n2 2", "0 0\n1 1\n2 2")
	r := readReport(t, c)
	wantEqual(t, "outcomes", []string{r.Attempts[0].Outcome, r.Attempts[2].Outcome, r.Outcome}, []string{"rank failed", "succeeded", "succeeded"})

	c.Gorun(append([]string{"--max-restarts", "1"}, job...)...).Want(6)
	wantEqual(t, "attempts", len(readReport(t, c).Attempts), 2)
	c.AssertClean()
}

func TestARequestedStopIsNeverRetried(t *testing.T) {
	c := newCluster(t, "a")
	job := c.StartGorun("-H", "a", "--max-restarts", "5", "--report", "report.json", puppet, reportTerm).AwaitPuppets(1)
	job.Signal(syscall.SIGTERM)
	wantRanks(t, job.Wait().Want(killedBy(syscall.SIGTERM)), "ready\nstopping")
	wantEqual(t, "outcome", readReport(t, c).Outcome, "interrupted")
}

func TestASpareReplacesAHostThatIsSilentOrNeverComesUp(t *testing.T) {
	c := newCluster(t, "a", "b", "down", "spare")
	c.Host("down").StopSSHD()
	job := c.StartGorun("-np", "2", "-H", "a,b,down,spare", "--max-restarts", "2", "--host-timeout", "5", "--start-timeout", "8", puppet, "hostname").AwaitPuppets(2)
	c.Host("b").Cut()
	job.AwaitPuppets(4)
	c.Tell("exit", 0, 1)
	wantRanks(t, job.Wait().Want(0), "a\nready\na\nready", "b\nready\nspare\nready")
	c.AssertClean()
}

func TestTimeLimitsSayWhatEachRankPrintedLast(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--timeout", "--stall-timeout"} {
		t.Run(flag, func(t *testing.T) {
			c := newCluster(t, "a", "b")
			r := c.Gorun("-H", "a:2,b", flag, "8s", "sh", "-c", `test $RANK = 0 || { echo step $RANK; sleep 600; }`).Want(124)
			wantSummary(t, r, flag, "rank 1 on a", "ago: step 1", "rank 2 on b", "ago: step 2")
			r.WantNo("rank 0 on a,").WantStderr("rank 0 on a exited with status 0")
			c.AssertClean()
		})
	}
}

func TestOneRankThatPrintsIsNoStall(t *testing.T) {
	c := newCluster(t, "a")
	c.Gorun("-H", "a:2", "--stall-timeout", "4", "sh", "-c", `for i in $(seq 30); do test $RANK = 0 && echo $i; sleep 0.2; done`).Want(0)
}

func TestTheReportOfAFailure(t *testing.T) {
	c := newCluster(t, "a", "b")
	const script = `
import os, sys, time
if os.environ["RANK"] == "1":
    ballast = b"x" * 100_000_000
    print("last words", file=sys.stderr)
    os.kill(os.getpid(), 9)
time.sleep(600)`
	wantSummary(t, c.Gorun("-H", "a,b", "--report", "report.json", "-x", "TOKEN=hush", "python3", "-c", script).Want(137), "out-of-memory killer")
	r := readReport(t, c)
	wantEqual(t, "first failure", r.FirstFailure, &firstFailure{1, "b", 137, "SIGKILL", "last words"})
	wantEqual(t, "plan", []any{r.Plan.Backend, r.Plan.Ranks}, []any{"built-in", 2})
	stopped, killed := r.Attempts[0].Ranks[0], r.Attempts[0].Ranks[1]
	wantEqual(t, "ranks", []string{stopped.Host, stopped.Status, killed.Host, killed.Status}, []string{"a", "stopped", "b", "failed"})
	if killed.PeakMemory < 100e6 || stopped.PeakMemory >= 100e6 || !killed.Started.Before(killed.Ended) {
		t.Errorf("implausible memory or times: %+v", r.Attempts[0])
	}
	wantEqual(t, "a variable's value shows", strings.Contains(c.Head.ReadFile("report.json"), "hush"), false)
}

func TestTheReportOfAJobThatNeverStarted(t *testing.T) {
	c := newCluster(t, "a")
	c.Gorun("-H", "a", "--report", "report.json", "no-such-program").Want(1)
	wantEqual(t, "outcome", readReport(t, c).Outcome, "not started")
	c.Gorun("-H", "a", "--report", "gone/report.json", "touch", "started").Want(2).WantStderr("--report")
	wantEqual(t, "a rank started", c.Head.Exists("started"), false)
}

func TestAPeerThatDiesOfABrokenConnectionIsNotBlamed(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b", "--report", "report.json", puppet).AwaitPuppets(2)
	// The culprit closes its sockets first, and is slow to unwind.
	c.Tell("echo ValueError: bad batch >&2; echo Connection reset by peer >closed; until test -e died; do sleep 0.01; done; sleep 0.2; exit 3", 1)
	c.Tell("until test -s closed; do sleep 0.01; done; cat closed >&2; touch died; exit 1", 0)
	wantSummary(t, job.Wait().Want(3), "first failure: rank 1 on b", "bad batch", "Also failed: rank 0")
}

func TestTheSummaryExplainsCommonEndings(t *testing.T) {
	c := newCluster(t, "a")
	for script, hint := range map[string]string{
		"import absent_module":                     "The Python on a lacks the module absent_module",
		"import ctypes; ctypes.CDLL('libgone.so')": "The shared library libgone.so is missing on a",
		"import socket; s = socket.create_server(('', 0)); socket.create_server(s.getsockname())": "A port that the rank wanted is in use on a",
	} {
		wantSummary(t, c.Gorun("-H", "a", "python3", "-c", script).Want(1), hint)
	}
}
