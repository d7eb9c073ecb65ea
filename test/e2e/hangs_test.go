package e2e

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// In hangingJob, rank 2 blocks on the FIFO "data". The others wait for it in what
// looks like a collective: a call into C that reads a FIFO of their own. With an
// argument, rank 0 has a thread that logs.
const hangingJob = `import os, sys, threading, time
class comm: Allreduce = open
def load_batch(): open("data")
def log():
    while True: print("alive", flush=True); time.sleep(0.05)
rank = int(os.environ["RANK"])
if rank == 0 and sys.argv[1:]: threading.Thread(target=log, daemon=True).start()
if rank == 2: load_batch()
else: comm.Allreduce("peers")
while True: time.sleep(0.01)
`

const (
	hangingRank  = "rank 2 on b is in load_batch (train.py:3), sleeping in open\n"
	waitingRanks = "ranks 0-1,3 on a,b wait in Allreduce (train.py:9)\n"
)

func clusterWithHang(t *testing.T) (c *cluster.Cluster, python string) {
	c = newCluster(t, "a", "b")
	c.Head.WriteFile("train.py", hangingJob, 0o644)
	c.Head.Sh("mkfifo data peers")
	return c, cluster.Program(t, "python3")
}

func TestHangIsNoticedOnceThoughARankLogs(t *testing.T) {
	c, python := clusterWithHang(t)
	job := c.StartGorun("-H", "a:2,b:2", "--hang-notice", "2", "sh", "-c", python+" train.py log; :")
	job.Await(hangingRank + "    " + waitingRanks)
	job.AwaitCount("alive", strings.Count(job.Stdout(), "alive")+60)
	c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", "exec sleep 600 3<>data 4<>peers"}})
	job.Await("the job has moved again")
	job.Signal(syscall.SIGTERM)
	if r := job.Wait().Want(143); strings.Count(r.Stderr, "the job has stood still for") != 1 {
		t.Errorf("want one notice: %s", r)
	}
}

func TestStacksGoIntoTheSummaryAndTheReport(t *testing.T) {
	c, python := clusterWithHang(t)
	c.Gorun("-H", "a:2,b:2", "--stall-timeout", "8", "--report", "report.json", python, "train.py").Want(124).
		WantStderr("Where they were:\n    "+hangingRank, "      <module> ("+cluster.Home+"/train.py:8)\n    "+waitingRanks)
	if report := c.Head.ReadFile("report.json"); !strings.Contains(report, strings.TrimSpace(hangingRank)) {
		t.Errorf("the report lacks the stacks:\n%s", report)
	}
	c.AssertClean()
}

func TestStacksSayWhyTheyHaveNoFrames(t *testing.T) {
	c := newCluster(t, "a")
	// Rank 0 clears its dumpable flag, which bars its own user from its memory.
	c.Gorun("-H", "a:3", "--stall-timeout", "6", "sh", "-c", `case $RANK in
		0) exec "$0" -c 'import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); time.sleep(600)';;
		1) sleep 600;;
		esac`, cluster.Program(t, "python3")).Want(124).
		WantStderr("rank 0 on a is in python3, sleeping (no frames: the system forbids reading it",
			"rank 1 on a is in sleep, sleeping", "(no frames: not a Python program)", "rank 2 on a exited with status 0")
}

func TestHealthyJobRaisesNoAlarm(t *testing.T) {
	c, python := clusterWithHang(t)
	c.Gorun("-H", "a,b", "--hang-notice", "3", python, "-c", `import os, time
def save_checkpoint(): time.sleep(5)
for _ in range(100): time.sleep(0.05)
save_checkpoint()`).Want(0).WantNo("stood still")
}

func TestStuckLoaderIsNoticedInRealFrameworks(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.Sh("mkfifo release")
	for _, f := range []struct{ framework, tools, wait string }{
		{"torch", "torch/bin", "forward"}, {"horovod", "horovod/bin", "step"}, {"mpi4py", "horovod/bin", "Allreduce"},
	} {
		job := c.Head.Start(cluster.Cmd{
			Args:  []string{"gorun", "-H", "a,b", "--hang-notice", "3", "nice", "python", cluster.Source + "/test/hangs/job.py", f.framework, ".", "hangs", "loader:1"},
			Env:   []string{"PATH=" + cluster.Tool(t, f.tools) + ":" + cluster.Path},
			Limit: trainingLimit,
		})
		job.Await(", sleeping in read of " + cluster.Home + "/release\n    rank 0 on a waits in " + f.wait + " (job.py:")
		c.Head.Sh("printf x > release")
		job.Wait().Want(0).WantStdout("still alive").WantStderr("\n    rank 1 on b ", "and its child process is in load_batch (job.py:")
	}
}

func TestJobVerbsSeeInsideRanks(t *testing.T) {
	c, python := clusterWithHang(t)
	job := c.StartGorun("-H", "a:2,b:2", python, "train.py", "log")
	job.Await("alive")
	// The shares reach 100% once the ranks' start has left top's window.
	top := c.StartGorun("job", "top")
	top.Await("Straggler: rank 2 on b spends 100% of the time in load_batch (train.py:3)")
	top.Await("They wait 100% of the time, most of all in Allreduce (train.py:9)")
	c.Gorun("job", "stacks").Want(0).WantStdout(hangingRank+waitingRanks, "rank 0 on a, for a group of 3", "      log ("+cluster.Home+"/train.py:5)\n")
	status := c.Gorun("job", "status").Want(0)
	if !regexp.MustCompile(`(?m)^0 +a +\d+ .* ago: alive\n1 .*\n2 +b +\d+ +sleeping +0% +[1-9]\d* MiB +none$`).MatchString(status.Stdout) {
		t.Errorf("got %s", status)
	}
	job.Signal(syscall.SIGTERM)
	job.Wait().Want(143)
}
