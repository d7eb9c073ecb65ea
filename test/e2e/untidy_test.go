package e2e

import (
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func untidy(hosts ...string) cluster.Config { return cluster.Config{Hosts: hosts, Untidy: true} }

func TestUntidySiteKeepsTheVenvAndTheDirectories(t *testing.T) {
	c := newClusterWith(t, untidy("a", "b"))
	r := c.Gorun("--gloo", "-H", "a,b", "python3", "-c", `import os, sys, tempfile; print(sys.prefix, os.getcwd(), tempfile.gettempdir(), sep="|")`)
	want := cluster.UntidyVenv + "|" + cluster.UntidyWork + "|" + cluster.UntidyTmp
	wantRanks(t, r.Want(0), want, want)
	c.AssertClean()
}

func TestUntidySiteWarnsOfAVenvThatAHostLacks(t *testing.T) {
	c := newClusterWith(t, untidy("a", "b"))
	c.Head.WriteFile(cluster.UntidyWork+"/run.sh", "#!/bin/sh\nexec python3 -V\n", 0o755)
	c.Gorun("-H", "a,b", "python3", "-V").Want(0).WantNo("same environment")
	c.Host("b").MountTmpfs(cluster.UntidyVenv, "size=64k")
	const warning = "b: python3 is /usr/bin/python3 there, but " + cluster.UntidyVenv + "/bin/python3"
	for _, args := range [][]string{{"-H", "a,b", "python3", "-V"}, {"-H", "b", "./run.sh"}} {
		sshUnwrapped(c.Gorun(args...).Want(0)).WantStderr(warning)
	}
}

func TestUntidyContract(t *testing.T) {
	t.Parallel()
	hosts := []string{"-H", "a:2,b:1"}
	mpirun := func(mpi cluster.MPI) backend {
		return backend{env: mpi.Env(t), flags: append([]string{"--mpi", "--mpirun", mpi.Mpirun(t)}, hosts...)}
	}
	for name, b := range map[string]backend{
		"built-in": {flags: append([]string{"--gloo"}, hosts...)},
		"Open MPI": mpirun(cluster.OpenMPI4),
		"Hydra":    mpirun(cluster.MPICH5),
		"srun": {
			config:  cluster.Config{GorunEverywhere: true},
			prepare: func(_ *testing.T, c *cluster.Cluster) { c.StartSlurm() },
			wrapper: []string{"salloc", "--quiet", "-N2", "--ntasks-per-node=2"},
			flags:   []string{"--srun-args", "--mpi=pmi2", "-np", "3"},
		},
		"jsrun": {
			config: lsfConfig(), env: powerJob, flags: hosts,
			prepare: func(t *testing.T, c *cluster.Cluster) {
				installLSF(t, c, summitNode, powerPrograms...)
				// jsrun works only with the TMPDIR that LSF gave the job.
				c.Head.WriteFile("lsf.json", `{"tmpdir": "`+cluster.UntidyTmp+`", `+c.Head.ReadFile("lsf.json")[1:], 0o644)
			},
		},
	} {
		b.config.Untidy = true
		t.Run(name, func(t *testing.T) { testContract(t, b) })
	}
}
