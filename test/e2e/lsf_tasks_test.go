package e2e

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// showCPUs prints the CPUs that a rank may use, as "0,1".
const showCPUs = `python3 -c 'import os; print(*sorted(os.sched_getaffinity(0)), sep=",")'`

func needTwoCPUs(t *testing.T) {
	if runtime.NumCPU() < 2 {
		cluster.Missing(t, "two CPUs")
	}
}

func TestUnderJsrunEachRankIsATaskOfItsOwn(t *testing.T) {
	needTwoCPUs(t)
	c, _ := onPower(t, powerNode{cores: 44, gpus: 2, smt: 4}, powerPrograms...)
	gorun := withEnv(c, slices.Concat(powerJob, mpiEnv(t, cluster.MPICH5)))
	const show = `echo $JSM_NAMESPACE_RANK $JSM_NAMESPACE_SIZE $JSM_NAMESPACE_LOCAL_RANK $JSM_NAMESPACE_LOCAL_SIZE \
		$OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_LOCAL_RANK $CUDA_VISIBLE_DEVICES; echo $OMP_PLACES; echo $OMP_NUM_THREADS; ` + showCPUs
	for _, flags := range []string{"--jsrun", "--gloo", "--mpi", "--gloo --bind cores", "--bind cores", "--bind cores -np 3", "--min-np 4"} {
		r := gorun(append(strings.Fields(flags), "sh", "-c", show)...).Wait().Want(0)
		ranks := byRank(r.Stdout)
		if len(ranks) < 3 {
			t.Fatalf("%s: too few ranks: %s", flags, r)
		}
		for rank, lines := range ranks {
			localSize := min(2, len(ranks)-rank/2*2)
			wantEqual(t, flags+": task variables", lines[0], fmt.Sprint(rank, len(ranks), rank%2, localSize, rank, rank%2, " 0,1"))
			cpus := strings.Split(lines[3], ",")
			places := strings.Split(strings.NewReplacer("{", "", "}", "").Replace(lines[1]), ",")
			wantEqual(t, flags+": OMP_PLACES", slices.Sorted(slices.Values(places)), slices.Sorted(slices.Values(cpus)))
			wantEqual(t, flags+": OMP_NUM_THREADS", lines[2], fmt.Sprint(len(cpus)))
			if neighbours := strings.Split(ranks[0][3], ","); rank == 1 && slices.Contains(neighbours, cpus[0]) {
				t.Errorf("%s: ranks 0 and 1 share CPUs: %s", flags, r)
			}
		}
	}

	r := gorun("--gloo", "-np", "2", "OMP_NUM_THREADS=7", "sh", "-c", "echo $OMP_NUM_THREADS ${PMIX_NAMESPACE-none}").Wait()
	wantRanks(t, r.Want(0), "7 none", "7 none")
	gorun("--bind", "cores", "--binding-args", "-n 2 -r 1 -a 2 -c 2", "true").Wait().Want(0).WantStderr("ignoring --bind")

	// MPICH 5 aborts if it finds both PMI's and PMIx's variables.
	sum := compile(t, c, cluster.MPICH5)
	wantSum(t, gorun("-np", "3", sum).Wait())
	wantSum(t, gorun("-np", "3", "--gloo", sum).Wait())
	c.AssertClean()
}

func TestUnderBlaunchEachRankIsATaskOfItsOwn(t *testing.T) {
	needTwoCPUs(t)
	c := newClusterWith(t, lsfConfig())
	installLSF(t, c, powerNode{gpus: 8}, "blaunch")
	gorun := func(env []string, args ...string) cluster.Result {
		env = append([]string{"LSB_JOBID=7", "CUDA_VISIBLE_DEVICES=2,3", "LSB_HOSTS=a a b"}, env...)
		return c.Host("a").Start(cluster.Cmd{Args: append([]string{"gorun"}, args...), Env: env}).Wait().Want(0)
	}
	const show = "echo $LSF_PM_TASKID $CUDA_VISIBLE_DEVICES"
	wantRanks(t, gorun([]string{"LSB_HOSTS=a a"}, "sh", "-c", show), "1 2,3", "2 2,3")
	wantEqual(t, "a job of one host ran blaunch", c.Head.Exists("lsf.log"), false)
	wantRanks(t, gorun(nil, "sh", "-c", show), "1 2,3", "2 2,3", "3 5,6")
	wantRanks(t, gorun(mpiEnv(t, cluster.OpenMPI5), "--mpi", "sh", "-c", show), "1 2,3", "2 2,3", "3 5,6")

	all := c.Head.Sh(showCPUs)
	cpus := strings.Split(all, ",")
	c.Head.WriteFile("affinity", fmt.Sprintf("a %[2]s\na %[1]s 0 1\nb %[1]s\n", cpus[0], cpus[1]), 0o644)
	affinity := []string{"LSB_AFFINITY_HOSTFILE=" + cluster.Home + "/affinity"}
	wantRanks(t, gorun(affinity, "sh", "-c", showCPUs), cpus[1], cpus[0], cpus[0])
	wantRanks(t, gorun(affinity, "--slots-per-host", "1", "sh", "-c", showCPUs), cpus[0]+","+cpus[1], cpus[0])
	c.Head.WriteFile("affinity", "a 60000\na 60001\nb many\n", 0o644)
	wantRanks(t, gorun(affinity, "sh", "-c", showCPUs).WantStderr("LSB_AFFINITY_HOSTFILE", "many"), all, all, all)
	c.Head.WriteFile("affinity", "a 60000\na 60001\n", 0o644)
	wantRanks(t, gorun(affinity, "sh", "-c", showCPUs), all, all, all)
	c.AssertClean()
}
