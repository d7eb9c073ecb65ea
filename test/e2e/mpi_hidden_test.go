package e2e

import (
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// hide makes ./wrapper start an MPI's test program in a way that gorun cannot follow.
func hide(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
	t.Helper()
	c.Head.WriteFile("wrapper", "#!/bin/sh\nprogram=$(cat hidden)\nexec $program\n", 0o755)
	c.Head.WriteFile("hidden", compile(t, c, mpi), 0o644)
}

func newDockerHosts(t *testing.T) *cluster.Cluster {
	t.Helper()
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true, SystemMPI: true})
	for _, h := range c.All() {
		h.AddDockerBridge()
		h.ResolveToLoopback()
	}
	return c
}

func TestHiddenMPIAvoidsTheDockerBridgeInSlurm(t *testing.T) {
	c := newDockerHosts(t)
	c.StartSlurm()
	for _, row := range []struct {
		program, onPath cluster.MPI
		flags           string
	}{
		{cluster.OpenMPI4, cluster.OpenMPI4, ""},
		{cluster.OpenMPI5, cluster.OpenMPI5, ""},
		{cluster.OpenMPI4, cluster.MPICH5, "--srun-args=--mpi=pmix"},
		{cluster.MPICH3, cluster.OpenMPI4, ""},
		{cluster.MPICH5, cluster.MPICH5, ""},
	} {
		if row.flags != "" && cluster.SlurmRelease(t) < "22.05" {
			continue // That Slurm cannot be built with PMIx 4.
		}
		hide(t, c, row.program)
		wantSum(t, sbatch(c, "-N2 --ntasks-per-node=2", "gorun --timeout 40 -np 3 "+row.flags+" ./wrapper", mpiEnv(t, row.onPath)...).Wait())
	}
}

func TestHiddenMPIOfMPICHsKindIsOneJobUnderAnyLauncher(t *testing.T) {
	c := newDockerHosts(t)
	for _, mpi := range []cluster.MPI{cluster.MPICH3, cluster.MPICH5, cluster.IntelMPI} {
		hide(t, c, mpi)
		gorun := withEnv(c, append(mpi.Env(t), cluster.OpenMPI4.Path(t)), "--timeout", "40", "-H", "a:2,b:1")
		wantSum(t, gorun("--verbose", "./wrapper").Wait().WantStderr("backend mpirun"))
		wantSum(t, gorun("--gloo", "./wrapper").Wait())
	}
}

func TestHiddenOpenMPIFailsWhenGorunDoesWithoutMpirun(t *testing.T) {
	c := newDockerHosts(t)
	for _, mpi := range []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5} {
		hide(t, c, mpi)
		c.Head.WriteFile("broken/mpirun", "#!/bin/sh\ntest \"$1\" = --version && exec "+mpi.Mpirun(t)+" --version\nexit 1\n", 0o755)
		for _, r := range []cluster.Result{
			withEnv(c, []string{"PATH=" + cluster.Home + "/broken:" + cluster.Path})("-H", "a:2,b:1", "./wrapper").Wait(),
			withEnv(c, mpiEnv(t, mpi))("-H", "localhost,127.0.0.1", "./wrapper").Wait(),
		} {
			r.WantNo("rank 0 of 1").WantStderr("gorun-started-this-rank-without-mpirun")
			if r.Status == 0 {
				t.Errorf("the ranks were not one job, but %s", r)
			}
		}
	}
}

func TestAWrappersOpenMPIFailsUnderALauncherThatDoesNotFit(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("wrapper", "#!/bin/sh\ntest \"$1\" = skip || exec "+compile(t, c, cluster.OpenMPI5)+"\n", 0o755)
	gorun := withEnv(c, mpiEnv(t, cluster.MPICH5), "-H", "a:2,b:1")
	for _, flags := range [][]string{{"--gloo"}, {"--mpi", "--mpirun", cluster.MPICH5.Mpirun(t)}} {
		if r := gorun(append(flags, "./wrapper")...).Wait().WantNo("rank 0 of 1").WantStderr("cannot form one job"); r.Status == 0 {
			t.Errorf("the ranks were not one job, but %s", r)
		}
		gorun(append(flags, "./wrapper", "skip")...).Wait().Want(0)
	}
}

func TestAnElasticJobRefusesAnMPIProgram(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Gorun("--min-np", "2", "-H", "a,b", compile(t, c, cluster.MPICH5)).Want(1).WantStderr("separate jobs", "--max-restarts").WantNo("rank 0 of")
}
