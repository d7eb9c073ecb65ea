package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/test/cluster"
)

// placementGPUs gives a host an nvidia-smi that lists n GPUs.
func placementGPUs(h *cluster.Host, n int) {
	script := "#!/bin/sh\n"
	for i := range n {
		script += fmt.Sprintf("echo 'GPU %d: NVIDIA A100 (UUID: GPU-%[1]d)'\n", i)
	}
	h.WriteFile("/usr/local/bin/nvidia-smi", script, 0o755)
}

// placementOf runs a job whose ranks print their host and their GPUs.
func placementOf(c *cluster.Cluster, flags ...string) cluster.Result {
	return c.Gorun(append(flags, "sh", "-c", `echo $(hostname) ${CUDA_VISIBLE_DEVICES-all}`)...)
}

func TestPlacementExclude(t *testing.T) {
	c := newCluster(t, cluster.Names(4)...)
	c.Host("n2").Crash() // so that contacting it would fail the job

	wantRanks(t, placementOf(c, "-H", "n[1-4]", "--exclude", "n[2-3]").Want(0), "n1 all", "n4 all")
	wantRanks(t, placementOf(c, "-np", "3", "-H", "n[1-4]:2", "--exclude", "n1", "--exclude", "n2").Want(0), "n3 all", "n3 all", "n4 all")
	placementOf(c, "-np", "4", "-H", "n[1-4]", "--exclude", "n2").Want(2).WantStderr("3 slots")
	placementOf(c, "-H", "n[1-2]", "--exclude", "n1,n2").Want(2).WantStderr("--exclude")
	placementOf(c, "-H", "n1", "--exclude", "n9").Want(0).WantStderr("n9")
}

func TestPlacementShowsEachRankAllOfItsHostsChosenGPUs(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("hosts", "a slots=2 gpus=1,3\nb slots=1\n", 0o644)

	wantRanks(t, placementOf(c, "--hostfile", "hosts").Want(0), "a 1,3", "a 1,3", "b all")
	wantRanks(t, placementOf(c, "--hostfile", "hosts", "--gpus", "4-6").Want(0), "a 1,3", "a 1,3", "b 4,5,6")
	wantRanks(t, placementOf(c, "-np", "2", "--gpus", "2,0").Want(0), "head 2,0", "head 2,0")
	placementOf(c, "--gpus", "1,x").Want(2).WantStderr("--gpus", `"x"`)
}

func TestPlacementCountsEachHostsGPUs(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	placementGPUs(c.Host("a"), 1)
	placementGPUs(c.Host("b"), 2)
	perGPU := func(flags ...string) cluster.Result {
		return placementOf(c, append(flags, "--slots-per-host", "gpu")...)
	}

	wantRanks(t, perGPU("-H", "a,b").Want(0), "a all", "b all", "b all")
	wantRanks(t, perGPU("-H", "b,a", "-np", "1").Want(0), "b all")
	wantRanks(t, perGPU("-H", "a,b", "--gpus", "0").Want(0), "a 0", "b 0")
	perGPU("-H", "a,b", "-np", "4").WantStderr("3 slots").WantNo("<stdout>")
	perGPU("-H", "c").WantStderr("GPU").WantNo("<stdout>")

	local := c.Head.Run("env", "CUDA_VISIBLE_DEVICES=5,7", "gorun", "--slots-per-host", "gpu", "printenv", "CUDA_VISIBLE_DEVICES")
	wantRanks(t, local.Want(0), "5,7", "5,7")
}

func TestPlacementBindsRanksToCPUs(t *testing.T) {
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(0, &mask); err != nil || mask.Count() < 2 {
		cluster.Missing(t, "a second CPU")
	}
	c := newCluster(t, "a", "b")
	show := []string{"python3", "-c", "import os; print(sorted(os.sched_getaffinity(0)))"}
	cpusOf := func(r cluster.Result, ranks ...int) (cpus []int) {
		for _, rank := range ranks {
			var own []int
			if err := json.Unmarshal([]byte(byRank(r.Stdout)[rank][0]), &own); err != nil {
				t.Fatal(err, r)
			}
			cpus = append(cpus, own...)
		}
		slices.Sort(cpus)
		return cpus
	}
	all := cpusOf(c.Gorun(append([]string{"-H", "a:2"}, show...)...).Want(0), 1)
	wantEqual(t, "CPUs of an unbound rank", len(all), mask.Count())

	r := c.Gorun(append([]string{"-H", "a:2,b:1", "--bind", "cores"}, show...)...).Want(0)
	wantEqual(t, "a's CPUs, each used once", cpusOf(r, 0, 1), all)
	wantEqual(t, "b's CPUs", cpusOf(r, 2), all)

	r = c.Gorun(append([]string{"-H", "a:2", "--bind", "numa"}, show...)...).Want(0)
	wantEqual(t, "a's NUMA nodes", slices.Compact(cpusOf(r, 0, 1)), all)

	last := all[len(all)-1]
	r = c.Head.Run(append([]string{"taskset", "-c", strconv.Itoa(last), "gorun", "-np", "2", "--bind", "cores"}, show...)...).Want(0)
	wantEqual(t, "two ranks within a mask of one CPU", cpusOf(r, 0, 1), []int{last, last})

	c.Gorun("--bind", "sockets", "true").Want(2).WantStderr("cores", "numa")
}

func TestPlacementTFConfig(t *testing.T) {
	c := newCluster(t, "a", "b")
	wantRanks(t, c.Gorun("sh", "-c", "echo ${TF_CONFIG-unset}").Want(0), "unset")

	// Each rank listens where the cluster says that it does, and calls all the others.
	r := c.Gorun("-H", "a:2,b:1", "--tf-config", "python3", testdata+"tf_config.py").Want(0)
	var hosts []string
	for rank := range 3 {
		var config struct {
			Cluster struct{ Worker []string }
			Task    struct {
				Type  string
				Index int
			}
		}
		if err := json.Unmarshal([]byte(byRank(r.Stdout)[rank][0]), &config); err != nil {
			t.Fatal(err, r)
		}
		wantEqual(t, "task", fmt.Sprint(config.Task), fmt.Sprintf("{worker %d}", rank))
		host, _, _ := net.SplitHostPort(config.Cluster.Worker[rank])
		hosts = append(hosts, host)
	}
	wantEqual(t, "workers", hosts, []string{"10.77.0.2", "10.77.0.2", "10.77.0.3"})
}
