//go:build frameworks

// These scenarios would take CI past its time limit. test/frameworks runs them.

package e2e

import (
	"slices"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestFrameworkJAXUnderMpirun(t *testing.T) {
	eachMPI(t, []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5, cluster.MPICH5}, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		wantOneJob(withEnv(c, slices.Concat(deadProxy, mpi.Env(t)), "--mpi", "--mpirun", mpi.Mpirun(t), "-H", "a,b")(framework(t, "jax", "jax")...))
	})
}

// Other tests train with DDP in CI, over SSH and in Slurm.
func TestFrameworkDDP(t *testing.T) {
	overSSHAndSlurm(t, func(t *testing.T, start starter, _ bool) { wantOneJob(start(framework(t, "torch", "ddp")...)) })
}

func TestFrameworkAccelerate(t *testing.T) {
	overSSHAndSlurm(t, func(t *testing.T, start starter, _ bool) {
		wantOneJob(start(framework(t, "lightning", "accelerate")...))
	})
}

func TestFrameworkTensorFlow(t *testing.T) {
	overSSHAndSlurm(t, func(t *testing.T, start starter, _ bool) {
		wantOneJob(start(framework(t, "tensorflow", "tensorflow")...))
	})
}

func TestFrameworkLightning(t *testing.T) {
	overSSHAndSlurm(t, func(t *testing.T, start starter, _ bool) {
		wantOneJob(start(framework(t, "lightning", "lightning", "2")...))
		start(framework(t, "lightning", "lightning", "1")...).Wait().Want(1).WantStderr("ValueError: You set", "num_nodes=1").WantNo("mean")
	})
}
