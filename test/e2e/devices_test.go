package e2e

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// GPUs and NUMA nodes are faked here, so these tests see what ranks are told.

func echo(words string) []string { return []string{"sh", "-c", "echo " + words} }

func TestRanksAreBoundBesideTheirGPUs(t *testing.T) {
	if runtime.NumCPU() < 2 {
		cluster.Missing(t, "a second CPU")
	}
	c := newCluster(t, "nvidia", "amd")
	c.Host("nvidia").FakeNVIDIA(1, 1, 0, 0)
	c.Host("amd").FakeAMD(1, 0)
	for _, h := range c.Workers {
		h.FakeNUMA()
	}
	show := echo(`$(cd /sys/devices/system/cpu/cpu$(taskset -cp $$ | sed 's/.*[ ,-]//') && echo node*) $CUDA_DEVICE_ORDER`)
	run := func(flags ...string) cluster.Result { return c.Gorun(append(flags, show...)...).Want(0) }
	const zero, one = "node0 PCI_BUS_ID", "node1 PCI_BUS_ID"
	for _, unit := range []string{"numa", "cores"} {
		wantRanks(t, run("--bind", unit, "-H", "nvidia:4,amd:2"), one, one, zero, zero, "node1", "node0")
	}
	wantRanks(t, run("--bind", "numa", "--gpus", "2,3,0", "-H", "nvidia:3"), zero, zero, one)
	wantRanks(t, run("--bind", "numa", "--gpus", "GPU-1,GPU-2", "-H", "nvidia:2"), "node1", "node0")
	r := run("--bind", "numa", "-x", "CUDA_DEVICE_ORDER=FASTEST_FIRST", "-H", "nvidia:2").WantStderr("beside their GPUs")
	wantRanks(t, r, "node0 FASTEST_FIRST", "node1 FASTEST_FIRST")
}

func TestGPUsThatRanksSee(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Host("a").FakeNVIDIA(0, 0, 0, 0)
	c.Head.FakeAMD(0, 0, 0, 0, 0, 0, 0, 0)
	run := func(env string, flags ...string) cluster.Result {
		return withEnv(c, strings.Fields(env), flags...)(echo("${CUDA_VISIBLE_DEVICES-all} $HIP_VISIBLE_DEVICES")...).Wait()
	}

	wantRanks(t, run("HIP_VISIBLE_DEVICES=0,1,2,3", "--gpus", "1,3").Want(0).WantNo("outside"), "1,3 1,3")
	wantRanks(t, run("CUDA_VISIBLE_DEVICES=4,5,6,7", "--gpus", "0,1").Want(0).WantStderr("GPU 0,1, outside CUDA_VISIBLE_DEVICES=4,5,6,7"), "0,1")
	run("ROCR_VISIBLE_DEVICES=4,5", "--gpus", "0,1").Want(0).WantNo("outside")
	run("ROCR_VISIBLE_DEVICES=4,5", "--gpus", "4").Want(0).WantStderr("HIP numbers from 0")
	order := echo("${CUDA_DEVICE_ORDER-unset}")
	wantRanks(t, c.Gorun(append([]string{"--gpus", "1", "-H", "a,b"}, order...)...).Want(0), "PCI_BUS_ID", "unset")
	wantRanks(t, c.Gorun(append([]string{"--gpus", "1", "-H", "a", "-x", "CUDA_DEVICE_ORDER=FASTEST_FIRST"}, order...)...).Want(0), "FASTEST_FIRST")
	wantRanks(t, run("", "--gpus", "MIG-x,MIG-y", "-H", "a:2").Want(0), "MIG-x", "MIG-y")
	wantRanks(t, run("CUDA_VISIBLE_DEVICES=MIG-x,MIG-y", "-np", "2").Want(0), "MIG-x", "MIG-y")
	wantRanks(t, run("", "--tf-config", "-H", "a:2,b:2").Want(0), "0,1", "2,3", "all", "all")

	r := run("CUDA_VISIBLE_DEVICES=2,3 NVIDIA_VISIBLE_DEVICES=all", "-H", "localhost,a,b").Want(0).WantStderr("a,b: CUDA_VISIBLE_DEVICES=2,3", "--gpus")
	wantRanks(t, r, "2,3", "all", "all")
	wantEqual(t, "lines about it", strings.Count(r.Stderr, "_VISIBLE_DEVICES"), 1)
	run("CUDA_VISIBLE_DEVICES=2,3", "-x", "CUDA_VISIBLE_DEVICES", "-H", "localhost,a").Want(0).WantNo("--gpus")

	r = c.Gorun("-H", "localhost:2,10.77.0.1:2", "printenv", "LOCAL_RANK").Want(0).WantStderr("10.77.0.1,localhost are one machine")
	wantRanks(t, r, "0", "1", "0", "1")
}

func TestGPUsFlagStaysInsideTheAllocation(t *testing.T) {
	c := newSlurm(t, "a", "b")
	const job = "-N2 --gres=gpu:2"
	wantRanks(t, sbatch(c, job, "gorun -np 2 --slots-per-host 1 --gpus 1 printenv CUDA_VISIBLE_DEVICES").Wait().Want(0), "1", "1")
	sshUnwrapped(sbatch(c, job, "gorun --gpus 1,2 hostname").Wait().Want(1)).WantNo("<stdout>").
		WantStderr("a,b", "GPU 2, outside CUDA_VISIBLE_DEVICES=0,1", "Slurm job")
	sbatch(c, job, "gorun doctor --gpus 1,2 hostname").Wait().Want(1).WantStdout("error: gpus on a,b")
}

func TestThreadsAndLimits(t *testing.T) {
	c := newCluster(t, "a", "b")
	share := strconv.Itoa(max(1, runtime.NumCPU()/2))
	threads := func(flags ...string) cluster.Result {
		return c.Gorun(slices.Concat(flags, []string{"-H", "a:2,b"}, echo("${OMP_NUM_THREADS-unset}"))...).Want(0)
	}
	wantRanks(t, threads(), share, share, "unset")
	wantRanks(t, threads("-x", "OMP_NUM_THREADS=7"), "7", "7", "7")
	wantRanks(t, threads("--unset", "OMP_NUM_THREADS"), "unset", "unset", "unset")

	// Only locked memory changes, although Go raises its own limit on open files.
	for _, backend := range [][]string{{"--gloo"}, {"--mpi", "--mpirun", cluster.MPICH5.Mpirun(t)}} {
		limited := []string{"prlimit", "--memlock=65536:1048576", "--nofile=777:4000", "--core=0:4096", "gorun", "-np", "1"}
		r := c.Head.Run(slices.Concat(limited, backend, echo("$(ulimit -Sl) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Sc)"))...)
		wantRanks(t, r.Want(0), fmt.Sprint(1024, 777, 4000, 0))
	}
}
