package e2e

import (
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// The counts are those of a bare Open MPI 4.1.4.
func TestOversubscribedRanksAreDealtOutInTurn(t *testing.T) {
	eachMPI(t, []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5}, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		sum := compile(t, c, mpi)
		for _, options := range []string{"--oversubscribe", "--map-by slot:OVERSUBSCRIBE"} {
			r := withEnv(c, mpiEnv(t, mpi))("--mpi-args="+options, "-np", "7", "-H", "a:2,b:1", sum).Wait()
			r.Want(0).WantStdout("rank 3 of 7, 3 of 4 on a, sum 28", "rank 6 of 7, 2 of 3 on b, sum 28")
		}
	})
}

func TestMachinefileNamesEachHostsInterface(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.AddNetwork("ib0", "10.88.0.0/24", c.All()...)
	sum, gorun := compile(t, c, cluster.MPICH5), withEnv(c, mpiEnv(t, cluster.MPICH5), "--verbose", "--hostfile", "machines")
	for lines, want := range map[string]string{
		"a:2 ifhn=ib0\nb:1 ifhn=ib0\n":             "b: network ib0",
		"a:2 ifhn=10.88.0.2\nb:1 ifhn=10.88.0.3\n": "b: network ib0",
		"a:2 ifhn=a\nb:1 ifhn=b\n":                 "b: network eth0",
		"a:2 ifhn=ib0\nb:1\n":                      "there is none for b",
		"a:2 binding=user:0,1\nb:1 binding=core\n": "ignoring binding=",
	} {
		c.Head.WriteFile("machines", lines, 0o644)
		wantSum(t, gorun(sum).Wait().WantStderr(want))
	}
}
