package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const jobStore = ".local/state/gorun/jobs"

func jobOn(h *cluster.Host, args ...string) cluster.Result {
	return startJobOn(h, args...).Wait()
}

func startJobOn(h *cluster.Host, args ...string) *cluster.Process {
	return h.Start(cluster.Cmd{Args: append([]string{"gorun", "job"}, args...)})
}

type listedJob struct {
	ID, Name, State, Launcher string
	PID                       int
	Ranks                     []struct {
		Host string
		PID  int
	}
}

// awaitJob waits until the job's launcher has made its record and started the ranks.
func awaitJob(t *testing.T, c *cluster.Cluster, h *cluster.Host, name string) (job listedJob) {
	t.Helper()
	c.Eventually("job "+name, func() bool {
		return json.Unmarshal([]byte(jobOn(h, "status", name, "--json").Stdout), &job) == nil && job.State == "running"
	})
	return job
}

func jobCluster(t *testing.T) *cluster.Cluster {
	return newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
}

func TestJobSteersAForegroundJobFromAnotherMachine(t *testing.T) {
	c := jobCluster(t)
	b := c.Host("b")
	c.Head.StopSSHD() // so only the launcher's own port leads there
	c.Head.WriteFile("code", "echo first version", 0o644)
	job := c.StartGorun("--name", "bert", "-H", "a:2", cluster.Puppet, `trap "echo got USR1" USR1; . ./code`).AwaitPuppets(2)
	status := awaitJob(t, c, b, "bert")
	wantEqual(t, "the launcher and the ranks' hosts", []string{status.Launcher, status.Ranks[0].Host, status.Ranks[1].Host}, []string{"head", "a", "a"})
	wantEqual(t, "rank 1's process", c.Host("a").Sh(`tr '\0' '\n' </proc/$1/environ | grep -e ^RANK= -e ^GORUN_JOB_ID= | sort`, fmt.Sprint(status.Ranks[1].PID)),
		"GORUN_JOB_ID="+status.ID+"\nRANK=1")
	jobOn(b, "list").Want(0).WantStdout(status.ID, "bert", "running")
	jobOn(b, "logs", status.ID[:6]).Want(0).WantStdout("[1]<stdout>:first version\n")

	other := c.Head.Start(cluster.Cmd{User: cluster.OtherUser, Args: []string{"env", "HOME=" + cluster.Home, "gorun", "job", "stop", "bert"}})
	other.Wait().Want(1).WantNo(status.ID)

	attached := startJobOn(b, "attach")
	attached.AwaitCount("ready", 2)
	jobOn(b, "signal", "usr1").Want(0)
	job.AwaitCount("got USR1", 2)
	c.Head.WriteFile("code", "echo second version", 0o644)
	jobOn(b, "restart", "bert").Want(0)
	attached.AwaitCount("second version", 2)
	jobOn(b, "stop").Want(0)
	job.Wait().Want(killedBy(syscall.SIGTERM))
	attached.Wait().Want(killedBy(syscall.SIGTERM)).WantStderr("stopped by SIGTERM")
	c.AssertClean()
	jobOn(b, "logs", "bert").Want(0).WantStdout("[1]<stdout>:second version\n")
	jobOn(b, "remove", "bert").Want(0)
	wantEqual(t, "the job's files", b.Sh("ls "+jobStore), "")
}

func TestJobLogsInWhereThePortIsOutOfReach(t *testing.T) {
	c := jobCluster(t)
	a := c.Host("a")
	c.Gorun("--detach", "--name", "local", "-np", "1", cluster.Puppet).Want(0)
	job := awaitJob(t, c, a, "local")
	follower := startJobOn(a, "logs", "-f")
	follower.Await("ready")

	c.Head.StopSSHD()
	jobOn(a, "list").Want(0).WantStdout("unreachable")
	jobOn(a, "stop").Want(1).WantStderr("head", "loopback", "log in")
	jobOn(a, "logs").Want(0).WantStdout("ready").WantStderr("unreachable")
	c.Head.StartSSHD()

	c.Head.Sh(`kill -KILL "$1"`, fmt.Sprint(job.PID))
	wantEqual(t, "the follower's output", follower.Wait().Want(0).WantStderr("stale").Stdout, "[0]<stdout>:ready\n")
	jobOn(a, "list").Want(0).WantStdout("stale")
	jobOn(a, "wait", "local").Want(1).WantStderr("stale", "on head")
	c.AssertClean()
}

func TestDetachStartsOrFailsAsAForegroundJobWould(t *testing.T) {
	c := jobCluster(t)
	for _, args := range [][]string{{"-H", "a,b", "no-such-program"}, {"-H", "a", "-np", "2", "true"}, {"-H", "a", "--output-filename", "/usr/logs", "true"}} {
		want := c.Gorun(args...)
		got := c.Gorun(append([]string{"--detach"}, args...)...).Want(want.Status)
		wantEqual(t, "the output", []string{got.Stdout, got.Stderr}, []string{"", want.Stderr})
	}
	c.Gorun("--coordinator", "b", "-H", "a", "true").Want(2).WantStderr("not one of the job's hosts")
	jobOn(c.Head, "wait").Want(2).WantStderr("no jobs")

	c.Host("b").StopSSHD()
	starting := c.StartGorun("--detach", "--start-timeout", "80", "-H", "a,b", "true")
	starting.Await("waiting for b")
	starting.Signal(syscall.SIGINT)
	wantEqual(t, "an interrupted start's output", starting.Wait().Want(killedBy(syscall.SIGINT)).Stdout, "")
	c.AssertClean()

	// The shell waits for every holder of the pipe, descriptor 5 included.
	id := c.Head.Sh(`echo "$(gorun --detach -H a "$1" 5>&1)"`, cluster.Puppet)
	c.Gorun("--detach", "--name", "quick", "sh", "-c", "echo out; echo err >&2; exit 7").Want(0)
	jobOn(c.Head, "wait", "quick").Want(7).WantStderr("exited with status 7")
	wantEqual(t, "stdout", jobOn(c.Head, "logs", "quick").Want(0).WantStderr("[0]<stderr>:err\n", "first failure").Stdout, "[0]<stdout>:out\n")
	jobOn(c.Head, "restart", "quick").Want(1).WantStderr("has ended, with status 7")
	jobOn(c.Head, "status").Want(0).WantStdout(id, "running")
	jobOn(c.Head, "signal", id, "KILL").Want(2)
	jobOn(c.Head, "stop").Want(0)
	jobOn(c.Head, "logs", "-f").Want(2).WantStderr("which of 2 jobs", id, "quick")
	c.AssertClean()
}

func TestCoordinatorWithAHomeOfItsOwn(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
	const word = "caf\xe9 $HOME"
	started := c.Head.Start(cluster.Cmd{Env: []string{"MINE=typed"}, Args: []string{"gorun", "--coordinator", "a", "--name", "far", "--prefix", "",
		"-H", "localhost,a", "sh", "-c", `echo "$(hostname) $MINE $0"`, word}}).Wait().Want(0)
	jobOn(c.Head, "wait", strings.TrimSpace(started.Stdout)).Want(0)
	c.AssertClean()
	jobOn(c.Head, "logs", "far").Want(0).WantStdout("head typed "+word+"\n", "a typed "+word+"\n")

	c.Gorun("--coordinator", "a", "--name", "doomed", "--host-timeout", "5", "-H", "a,b", cluster.Puppet).Want(0)
	wantEqual(t, "the launcher's host", awaitJob(t, c, c.Head, "doomed").Launcher, "a")
	c.Host("a").Crash()
	c.AssertClean()
}

func TestJobWorksFromASlurmLoginNode(t *testing.T) {
	c := jobCluster(t)
	c.StartSlurm()
	batch := sbatch(c, "-N2", "gorun --name batch "+cluster.Puppet).AwaitPuppets(2)
	wantEqual(t, "the launcher's host", awaitJob(t, c, c.Head, "batch").Launcher, "a")
	jobOn(c.Head, "stacks").Want(0).WantStdout("rank 0 on a", "rank 1 on b")
	jobOn(c.Head, "stop").Want(0)
	batch.Wait().Want(killedBy(syscall.SIGTERM))

	batch = sbatch(c, "-N2", `gorun --detach --name killed `+cluster.Puppet+` && gorun job attach`).AwaitPuppets(2)
	c.Host("a").Sh(`kill -KILL "$1"`, fmt.Sprint(awaitJob(t, c, c.Head, "killed").PID))
	batch.Wait().Want(1)
	jobOn(c.Head, "list").Want(0).WantStdout("stale")
}

func TestAFailedBatchJobIsExplainedByItsSlurmID(t *testing.T) {
	c := jobCluster(t)
	c.StartSlurm() // That closes the nodes to SSH.
	c.Head.WriteFile("train.py", "import os\nif os.environ['RANK'] == '1':\n    raise ValueError('the loss is NaN')\n", 0o644)
	submit := func(args ...string) string {
		id := strings.TrimSpace(c.Head.Run(append([]string{"sbatch", "--parsable"}, args...)...).Want(0).Stdout)
		c.Eventually("job "+id+" to leave the queue", func() bool { return c.Head.Sh("squeue --noheader") == "" })
		return id
	}
	id := submit("-N2", "--wrap", "gorun -x TOKEN=hush python3 train.py")
	jobOn(c.Head, "status", id).Want(0).WantNo("hush").WantStdout("ended (1): rank 1 on b", "ValueError: the loss is NaN",
		`gorun -x TOKEN=(not kept) python3 train.py`, "Slurm job "+id, "slurm-"+id+".out")
	jobOn(c.Head, "logs", id, "--rank", "1", "--tail", "1").Want(0).WantStderr("[1]<stderr>:ValueError: the loss is NaN")

	array := submit("--array=3-4", "--wrap", `gorun sh -c "exit $SLURM_ARRAY_TASK_ID"`)
	jobOn(c.Head, "wait", array+"_3").Want(3)
	jobOn(c.Head, "wait", array+"_4").Want(4)
	jobOn(c.Head, "status", array).Want(2).WantStderr("is an array")
	jobOn(c.Head, "list", "--state", "failed").Want(0).WantStdout(" "+id+" ", array+"_3", array+"_4")
}

func TestABadHomeStopsNoForegroundJob(t *testing.T) {
	c := newCluster(t)
	c.Head.MountTmpfs("/srv/readonly", "ro")
	c.Head.MountTmpfs("/srv/full", "size=4k")
	c.Head.Sh("head -c 4096 /dev/zero >/srv/full/filler")
	in := func(home string, args ...string) cluster.Result {
		return c.Head.Start(cluster.Cmd{Env: []string{"HOME=" + home}, Args: append([]string{"gorun"}, args...)}).Wait()
	}
	for _, home := range []string{"/srv/readonly", "/srv/full", "/no/such/home", ""} {
		wantEqual(t, "stderr", in(home, "--gloo", "echo", "hi").Want(0).WantStdout("hi").Stderr, "")
		in(home, "--detach", "touch", "ran").Want(1).WantStderr("XDG_STATE_HOME")
	}
	wantEqual(t, "a refused job ran", c.Head.Exists("ran"), false)

	mountFrozen(t, c.Head, cluster.Home+"/hung")
	c.Head.Start(cluster.Cmd{Env: []string{"XDG_STATE_HOME=" + cluster.Home + "/hung"}, Args: []string{"gorun", "echo", "hi"}}).Wait().Want(0).WantStdout("hi")
}

func TestADetachedJobOutlastsAFullHome(t *testing.T) {
	c := newCluster(t)
	c.Head.MountTmpfs("/srv/small", "size=64k")
	const env = "XDG_STATE_HOME=/srv/small"
	c.Head.Run("env", env, "gorun", "--detach", "sh", "-c", "seq 100000; exit 5").Want(0)
	c.Head.Run("env", env, "gorun", "job", "wait").Want(5)
	c.Head.Run("env", env, "gorun", "job", "status").Want(0).WantStdout("ended (5)")
	r := c.Head.Run("env", env, "gorun", "job", "logs").Want(0)
	wantEqual(t, "the loss is noted", strings.Contains(r.Stderr, "no space left") ||
		strings.Contains(c.Head.Run("env", env, "gorun", "job", "status").Stdout, "could not be kept"), true)
}

func TestASecondRunKeepsTheFirstsLogsAndVerdict(t *testing.T) {
	c := newCluster(t)
	for status := range 3 {
		c.Gorun("--output-filename", "logs", "sh", "-c", `echo "$0"; exit "$0"`, fmt.Sprint(status)).Want(status)
	}
	for status, dir := range []string{"logs/run.0/", "logs/run.1/", "logs/"} {
		wantEqual(t, dir, c.Head.ReadFile(dir+"rank.0/stdout"), fmt.Sprintf("[0]<stdout>:%d\n", status))
		c.Head.Run("cat", dir+"gorun-verdict.json", dir+"gorun-messages.txt").Want(0).
			WantStdout(fmt.Sprintf(`"exit_code": %d`, status), fmt.Sprint("has ended with status ", status))
	}
	c.Head.Run("cat", "logs/gorun-messages.txt").WantStdout("rank 0 on localhost exited with status 2")
}
