package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestBlameDoesNotDependOnTheReader(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("train.py", `
import os, socket, sys, time
if os.environ["RANK"] == "0":
    peer, _ = socket.create_server(("", int(os.environ["MASTER_PORT"]))).accept()
    sys.stderr.write(("x" * 99 + "\n") * 3000)
    peer.sendall(b"ready")
    while True:
        peer.sendall(b"gradients")
while (peer := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))):
    time.sleep(0.05)
peer.recv(1)
peer.close()
open("closed", "w")
time.sleep(0.5)
os._exit(7)
`, 0o644)
	args := gorunArgs("-H", "a,b", "python3", "train.py")
	const blamed = "first failure: rank 1 on b exited with status 7"
	wantSummary(t, c.Head.Run(args...).Want(7), blamed)

	c.Head.Sh("rm closed")
	pipe := cluster.NewStuckPipe(t)
	job := c.Head.Start(cluster.Cmd{Args: args, Stdout: pipe.Writer, Stderr: pipe.Writer})
	c.Eventually("both ranks to end", func() bool { return c.Head.Exists("closed") && !running(c, "train.py") })
	console := pipe.Resume()
	r := job.Wait()
	r.Stderr = string(console())
	wantSummary(t, r.Want(7), blamed)
	wantEqual(t, "rank 0's lines", strings.Count(r.Stderr, "[0]<stderr>:xxx"), 3000)
}

func TestBlameGoesToARankThatReadACutFile(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b", puppet, ignoreTerm).AwaitPuppets(2)
	c.Tell("until [ -e died ]; do sleep 0.05; done; sleep 1; echo RuntimeError: no answer >&2; exit 1", 0)
	c.Tell(`python3 -c 'import pickle; pickle.load(open("/dev/null", "rb"))'; touch died; exit 3`, 1)
	wantSummary(t, job.Wait().Want(3).WantNo("network"), "first failure: rank 1 on b exited with status 3", "EOFError")
}

// abortLookalikes are the lines in which MPI libraries report an MPI_Abort.
var abortLookalikes = []string{"  Errorcode: 42", "with errorcode 42.", "Abort(42) on node 0", "application called MPI_Abort(MPI_COMM_WORLD, 42)"}

func wantPrintingToChangeNoStatus(t *testing.T, c *cluster.Cluster, launcher ...string) {
	t.Helper()
	printing := slices.Concat(launcher, []string{"-np", "1", "sh", "-c", `printf '%s\n' "$@" >&2; eval "$0"`})
	for ending, status := range map[string]int{"exit 1": 1, "kill -KILL $$": 137, "exit 0": 0} {
		c.Head.Run(slices.Concat(printing, []string{ending}, abortLookalikes)...).Want(status).WantNo("called MPI_Abort with")
	}
}

func TestBlameTakesNoStatusFromWhatARankPrinted(t *testing.T) {
	c := newCluster(t)
	wantPrintingToChangeNoStatus(t, c, "gorun", "--gloo")
	for _, mpi := range []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5, cluster.MPICH5} {
		wantPrintingToChangeNoStatus(t, c, "gorun", "--mpi", "--mpirun", mpi.Mpirun(t))
	}
}

func TestBlameUnderSrunThatHadToCopyGorun(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
	c.StartSlurm()
	launcher := []string{"salloc", "--quiet", "-N2", "gorun", "--srun-args=--mpi=pmi2", "--host-timeout", "5", "--grace", "1"}
	wantPrintingToChangeNoStatus(t, c, launcher...)

	job := c.Head.Start(cluster.Cmd{Args: append(launcher, "--report", "report.json", puppet)}).AwaitPuppets(2)
	c.Host("b").Crash()
	wantSummary(t, job.Wait().Want(1).WantNo("MPI_Abort"), "lost a host: b ")
	wantEqual(t, "outcome", readReport(t, c).Outcome, "host lost")
}

func TestBlameSparesAHostThatDropsAfterItsRanksHaveFinished(t *testing.T) {
	t.Parallel()
	for _, mpi := range []cluster.MPI{"", cluster.OpenMPI4, cluster.MPICH5} {
		flags := []string{"--gloo"}
		if mpi != "" {
			flags = []string{"--mpi", "--mpirun", mpi.Mpirun(t)}
		}
		t.Run(flags[0]+string(mpi), func(t *testing.T) {
			c := newCluster(t, "a", "b")
			job := c.StartGorun(append(flags, "-H", "a,b", "--max-restarts", "1", "--start-timeout", "20", puppet)...).AwaitPuppets(2)
			// The line gets its newline when the rank ends.
			c.Tell("printf finished; exit 0", 1)
			job.Await("finished\n")
			c.Tell("sleep 2; echo working", 0)
			job.Await("working")
			c.Host("b").Crash()
			c.Tell("sleep 3; echo finished; exit 0", 0) // long enough for mpirun to notice
			wantRanks(t, job.Wait().Want(0), "ready\nworking\nfinished", "ready\nfinished")
			c.AssertClean()
		})
	}
}

func TestBlameNamesAHostThatDropsDuringTheDoctorsNetworkProbe(t *testing.T) {
	c := newCluster(t, "first", "victim", "third")
	// The victim's probe waits for this host, which gives the test time to see it.
	c.Host("first").Firewall(`ip saddr ` + c.Host("victim").Addr.String() + ` tcp dport != 22 tcp flags & (syn|ack) == syn counter drop`)
	doctor := c.StartGorun("doctor", "-H", "first,victim,third")
	c.Eventually("the probe", func() bool { return !strings.Contains(c.Host("first").Root("nft list ruleset"), "packets 0 ") })
	c.Host("victim").Crash()
	doctor.Wait().Want(1).WantNo("panic", "goroutine").WantStdout("on victim\n", "A job would fail")
	c.AssertClean()
}
