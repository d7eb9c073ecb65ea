package e2e

// These scenarios run programs that have no use for the Open MPI on PATH.

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestCurrentPyTorchTrainsOnTheUntidySiteBesideOpenMPI(t *testing.T) {
	config := untidy("a", "b")
	config.SystemMPI, config.VenvBase = true, cluster.Tool(t, "torch/bin/python")
	c := newClusterWith(t, config)
	c.Head.WriteFile(cluster.UntidyWork+"/train.py", `import os, runpy, sys, torch
names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
print("place", *(os.environ["OMPI_COMM_WORLD_" + name] for name in names), "in", sys.prefix, "through", os.environ["MASTER_ADDR"])
runpy.run_path("`+examples+`torch_ddp.py", run_name="__main__")
`, 0o644)
	gorun := withEnv(c, nil, "--verbose", "-np", "3", "-H", "a:2,b:2")
	where := " in " + cluster.UntidyVenv + " through " + c.Host("a").IBAddr.String()
	places := []string{"place 0 3 0 2" + where, "place 1 3 1 2" + where, "place 2 3 0 1" + where}

	r := gorun("python3", "train.py", "--steps", "5").Wait().Want(0).WantStderr("backend built-in", "imports PyTorch")
	weights := wantSameWeights(t, r.WantStdout(places...).WantNo("warning:"), 3)
	r = gorun("--mpi", "python3", "train.py", "--steps", "5").Wait().Want(0).WantStderr("backend mpirun")
	wantEqual(t, "weights through mpirun", wantSameWeights(t, r.WantStdout(places...), 3), weights)
	c.AssertClean("torchinductor") // PyTorch's own cache
}

func TestJAXFindsItsPeersWithNoArguments(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SystemMPI: true})
	const script = `import jax
from jax.experimental import multihost_utils
jax.distributed.initialize()
print("process", jax.process_index(), "of", jax.process_count(), "sum", multihost_utils.process_allgather(jax.process_index() + 1).sum())`
	r := withEnv(c, nil)("--verbose", "-H", "a,b", cluster.Tool(t, "jax/bin/python"), "-c", script).Wait().Want(0)
	r.WantStderr("backend built-in").WantStdout("[0]<stdout>:process 0 of 2 sum 3", "[1]<stdout>:process 1 of 2 sum 3")
	c.AssertClean()
}

func TestMpirunsSettingsForRanksAreNotLostWithIt(t *testing.T) {
	c := newClusterWith(t, cluster.Config{SystemMPI: true})
	c.Head.WriteFile("torch.py", "", 0o644)
	c.Head.WriteFile(".openmpi/mca-params.conf", "-x NCCL_DEBUG=WARN\nhwloc_base_binding_policy = core\n", 0o644)
	r := c.Gorun("python3", "-c", `import os, torch; print(os.environ["NCCL_DEBUG"], "PMIX_RANK" in os.environ)`)
	wantRanks(t, r.Want(0).WantStderr("hwloc_base_binding_policy", "--mpi"), "WARN False")
	wantEqual(t, "warnings", strings.Count(r.Stderr, "warning"), 1)
}
