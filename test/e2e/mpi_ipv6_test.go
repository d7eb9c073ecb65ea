package e2e

import (
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestMPIWithOnlyIPv6RunsOrSaysWhyNot(t *testing.T) {
	eachMPI(t, cluster.MPIs(), cluster.Config{IPv6: true}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		sum, gorun := compile(t, c, mpi), withEnv(c, mpiEnv(t, mpi), "-H", "a:2,b:1")
		switch mpi {
		case cluster.OpenMPI4, cluster.OpenMPI5:
			wantSum(t, gorun(sum).Wait().WantNo("<stderr>"))
			literals := "[" + c.Host("a").Addr.String() + "]:2,[" + c.Host("b").Addr.String() + "]"
			wantSum(t, withEnv(c, mpiEnv(t, mpi))("-H", literals, sum).Wait())
		case cluster.MPICH3:
			for _, backend := range []string{"--mpi", "--gloo"} {
				gorun(backend, sum).Wait().Want(1).WantStderr("needs IPv4, which the job's network lacks on a,b", "a later MPICH").WantNo("first failure")
			}
		default:
			gorun(sum).Wait().Want(1).WantStderr("needs IPv4, which the job's network lacks on a,b", "Give --gloo")
			wantSum(t, gorun("--gloo", sum).Wait())
			wantRanks(t, gorun("hostname").Wait().Want(0), "a", "a", "b")
		}
	})
}
