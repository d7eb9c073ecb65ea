package e2e

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// A FIFO stands for a file on a server that hangs. With no reader it blocks in
// open, and with one that reads nothing it blocks in write.
func eachHungLog(t *testing.T, test func(*testing.T, *cluster.Cluster)) {
	t.Parallel()
	for _, call := range []string{"open", "write"} {
		t.Run(call, func(t *testing.T) {
			c := newCluster(t, "a")
			c.Head.Sh("mkdir -p logs/rank.0 && mkfifo logs/rank.0/stdout")
			if call == "write" {
				c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", "exec 3<>" + cluster.Home + "/logs/rank.0/stdout; echo holding; exec sleep 600"}, User: "root"}).Await("holding")
			}
			test(t, c)
			c.AssertClean()
		})
	}
}

func TestAHungLogFileGetsAWarningAndTheJobGoesOn(t *testing.T) {
	eachHungLog(t, func(t *testing.T, c *cluster.Cluster) {
		r := c.Gorun("--gloo", "-H", "a:2", "--output-filename", "logs", "seq", "300000").Want(0).WantStderr("warning", "logs")
		wantEqual(t, "lines on the console", strings.Count(r.Stdout, "\n"), 600_000)
	})
}

func TestAHungLogFileDoesNotKeepTermFromEndingGorun(t *testing.T) {
	eachHungLog(t, func(t *testing.T, c *cluster.Cluster) {
		job := c.StartGorun("-H", "a", "--output-filename", "logs", "sh", "-c",
			`trap 'touch saved; exit' TERM; seq 20000; yes & touch up; wait`)
		awaitFile(c, "up")
		job.Signal(syscall.SIGTERM)
		job.Wait().Want(killedBy(syscall.SIGTERM))
		wantEqual(t, "the checkpoint was saved", c.Head.Exists("saved"), true)
	})
}

func TestAHungReportGetsAWarningAndChangesNoStatus(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.Sh("mkfifo report.json")
	start := func(command ...string) *cluster.Process {
		return c.StartGorun(append([]string{"-H", "a", "--report", "report.json"}, command...)...)
	}
	succeeds, fails, stopped := start("true"), start("sh", "-c", "exit 7"), start(puppet)
	stopped.AwaitPuppets(1).Signal(syscall.SIGTERM)
	succeeds.Wait().Want(0).WantStderr("warning", "report.json")
	fails.Wait().Want(7).WantStderr("warning", "report.json", "rank 0 on a exited with status 7")
	stopped.Wait().Want(killedBy(syscall.SIGTERM))
	c.AssertClean()
}

func TestRanksThatAreSlowToStartAreWaitedFor(t *testing.T) {
	c := newCluster(t)
	const slow = cluster.Home + "/slow"
	c.Head.WriteFile(slow, "#!/bin/sh\necho started\n", 0o755)
	// strace holds up the program's execve for 8 s, as a stalled file system would.
	r := c.Head.Run(cluster.Program(t, "strace"), "-f", "--seccomp-bpf", "-o", "trace", "-P", slow,
		"-e", "trace=execve", "-e", "inject=execve:delay_enter=8000000",
		"gorun", "--gloo", "-np", "1", "--host-timeout", "4", slow)
	wantRanks(t, r.Want(0), "started")
	wantEqual(t, "delayed starts", strings.Count(c.Head.ReadFile("trace"), "DELAYED"), 1)
}

func TestStuckAgentsRanksAreEndedByItsGuard(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b:2", "--host-timeout", "4", "--grace", "1", puppet, ignoreTerm).AwaitPuppets(3)
	_, agent := c.Host("b").Agent()
	agent.Signal(syscall.SIGSTOP)
	wantSummary(t, job.Wait().Want(1), "lost a host: b ")
	c.AssertClean()
}

func TestAnotherJobsTemporaryFilesAreLeftAlone(t *testing.T) {
	c := newCluster(t, "a")
	theirs := []string{"/tmp/hydra_hwloc_xmlfile_x", "/dev/shm/mpich_shm_x", "/dev/shm/vader_segment.a.x.0"}
	for name, fail := range map[string]func(){
		"a rank fails":        func() { c.Tell("exit 1", 1) },
		"the agent is killed": func() { _, agent := c.Host("a").Agent(); agent.Signal(syscall.SIGKILL) },
	} {
		job := c.StartGorun("-H", "a:2", puppet).AwaitPuppets(2)
		c.Host("a").Sh(`touch "$@"`, theirs...)
		fail()
		job.Wait().Want(1)
		c.AssertClean(theirs...)
		for _, file := range theirs {
			wantEqual(t, name+": "+file+" is there", c.Host("a").Exists(file), true)
		}
	}
}

// The rank does what MPI_Init does, and is gone too soon for any periodic look.
func TestSharedMemoryGoesWhenARankExitsRightAfterMPIInit(t *testing.T) {
	const script = `exec 3>/dev/shm/mpich_shm_brief
for request in "init pmi_version=1 pmi_subversion=1" barrier_in; do
	echo "cmd=$request" >&"$PMI_FD" && read -r _ <&"$PMI_FD" || exit 1
done
exit 5`
	for name, flags := range map[string][]string{
		"gorun's PMI": {"--gloo"},
		"Hydra's":     {"--mpi", "--mpirun", cluster.MPICH5.Mpirun(t)},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "a")
			c.Gorun(append(flags, "-H", "a", "bash", "-c", script)...).Want(5)
			c.AssertClean()
		})
	}
}

func TestOnlyGorunsOwnDirectoryGoesFromAnOddTMPDIR(t *testing.T) {
	c, _ := onPower(t, summitNode, powerPrograms...)
	system := c.Head.ReadFile("lsf.json")
	for _, tmpdir := range []string{cluster.Home + "/data tmp", cluster.Home + "/data\ntmp"} {
		c.Head.Sh(`mkdir -p data "$1" && touch data/precious`, tmpdir)
		// The stand-in, like jsrun, works only under the TMPDIR that the job began with.
		c.Head.WriteFile("lsf.json", `{"tmpdir": `+strconv.Quote(tmpdir)+", "+system[1:], 0o644)
		// jsrun needs a file to lay its tasks out unevenly.
		r := withEnv(c, append([]string{"TMPDIR=" + tmpdir}, powerJob...))("--jsrun", "-H", "a:2,b:1", "hostname").Wait()
		wantRanks(t, r.Want(0), "a", "a", "b")
		wantLSFCall(t, c, cluster.Home+"/data")
		c.AssertClean()
		wantEqual(t, "the directory beside TMPDIR is there", c.Head.Exists("data/precious"), true)
		wantEqual(t, "what is left in TMPDIR", c.Head.Sh(`ls -A "$1"`, tmpdir), "")
	}
}
