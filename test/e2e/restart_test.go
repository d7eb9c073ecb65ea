package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func logins(h *cluster.Host) int { return strings.Count(h.SSHDLog(), "Accepted publickey") }

func TestARestartMakesNoNewLogin(t *testing.T) {
	t.Parallel()
	for _, mpi := range []cluster.MPI{"", cluster.OpenMPI4, cluster.MPICH5} {
		flags := []string{"--gloo"}
		if mpi != "" {
			flags = []string{"--mpi", "--mpirun", mpi.Mpirun(t)}
		}
		t.Run(flags[0]+string(mpi), func(t *testing.T) {
			c := newCluster(t, "a", "b")
			job := c.StartGorun(append(flags, "-H", "a,b", "--max-restarts", "2", puppet, "echo $GORUN_RESTART_COUNT")...).AwaitPuppets(2)
			before := []int{logins(c.Host("a")), logins(c.Host("b"))}
			wantEqual(t, "a host saw no login", slices.Contains(before, 0), false)
			c.Tell("exit 1", 1)
			job.AwaitPuppets(4)
			c.Tell("kill -KILL $$", 0)
			job.AwaitPuppets(6)
			// The agents stay, but nothing of the earlier ranks does.
			c.Eventually("one daemon for each rank", func() bool { return strings.Count(strings.Join(c.Leftovers(), "\n"), ": sleep 86400") == 2 })
			c.Tell("exit 0", 0, 1)
			const attempts = "0\nready\n1\nready\n2\nready"
			wantRanks(t, job.Wait().Want(0), attempts, attempts)
			wantEqual(t, "logins", []int{logins(c.Host("a")), logins(c.Host("b"))}, before)
			c.AssertClean()
		})
	}
}

func TestARestartLogsInOnlyWhereTheAgentWasLost(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	job := c.StartGorun("-H", "a,b", "--max-restarts", "1", puppet).AwaitPuppets(2)
	_, agent := c.Host("b").Agent()
	agent.Signal(syscall.SIGKILL)
	job.AwaitPuppets(4)
	c.Tell("exit 0", 0, 1)
	job.Wait().Want(0)
	wantEqual(t, "logins to the host that kept its agent", logins(c.Host("a")), 1)
	c.AssertClean()
}

// wantRestartAfterTerm sends TERM to the agent of b, as a daemon that is short of memory might.
func wantRestartAfterTerm(t *testing.T, c *cluster.Cluster, job *cluster.Process) {
	t.Helper()
	job.AwaitPuppets(2)
	_, agent := c.Host("b").Agent()
	agent.Signal(syscall.SIGTERM)
	job.AwaitPuppets(4)
	c.Tell("exit 0", 0, 1)
	wantRanks(t, job.Wait().Want(0), "ready\nready", "ready\nready")
	c.AssertClean()
}

func TestARestartFollowsOneAgentsTermInSlurm(t *testing.T) {
	c := newSlurm(t, "a", "b")
	for _, way := range slurmWays {
		wantRestartAfterTerm(t, c, sbatch(c, "-N2", "exec gorun --max-restarts 1 "+way+" "+puppet))
	}
}

func TestARestartFollowsOneAgentsTermWithPBSVariables(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("nodes", "a\nb\n", 0o644)
	wantRestartAfterTerm(t, c, withEnv(c, []string{"PBS_JOBID=7.head", "PBS_NODEFILE=nodes"}, "--max-restarts", "1")(puppet))
}

func TestARanksChildrenAreSweptInSlurmWhenAgentAndGuardAreKilled(t *testing.T) {
	c := newSlurm(t, "a", "b")
	for _, way := range slurmWays {
		// The allocation outlasts gorun, so that Slurm's own clean-up hides nothing.
		job := sbatch(c, "-N2", outputAwait+"gorun "+way+` sh -c 'setsid sleep 86400 & echo ready; wait'; echo "status $?"; await checked; rm checked`).AwaitPuppets(2)
		c.Host("b").KillAgentAndGuard()
		job.Await("status ")
		c.Eventually("the ranks' children to be swept", func() bool { return !running(c, "86400") })
		c.Head.WriteFile("checked", "", 0o644)
		job.Wait().WantStdout("status 1\n").WantStderr("lost a host: b ")
		c.AssertClean()
	}
}

func TestMpirunsFilesAreSweptWhenAgentAndGuardAreKilled(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("--mpi", "--mpirun", cluster.OpenMPI4.Mpirun(t), "-H", "a,b", "sh", "-c", "echo ready; sleep 600").AwaitPuppets(2)
	wantEqual(t, "there are files to sweep", len(c.Host("b").TempFiles()) > 0, true)
	c.Host("b").KillAgentAndGuard()
	wantSummary(t, job.Wait().Want(1), "lost a host: b ")
	c.AssertClean()
}
