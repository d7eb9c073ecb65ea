package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// onBoth runs a command line on the hosts a and b, with more flags on a, and returns all that
// the ranks print.
func onBoth(c *cluster.Cluster, flags, onA string, command ...string) string {
	a, b := torchrun(c.Host("a"), flags+" "+onA, command...), torchrun(c.Host("b"), flags, command...)
	return a.Wait().Want(0).Stdout + b.Wait().Want(0).Stdout
}

var showMaster = []string{"--no-python", "sh", "-c", "echo $MASTER_ADDR $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME"}

func TestTorchrunsRanksGetATestedNetwork(t *testing.T) {
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
	for _, h := range c.Workers {
		h.AddDockerBridge()
		h.ResolveToLoopback()
	}
	c.Host("b").RenameInterface("ens5f1")
	const two = "torchrun --nnodes 2 "
	trained := onBoth(c, "PYTHON_EXEC="+cluster.Tool(t, "torch/bin/python")+" "+two+c10dOnA, "", testdata+"frameworks/with_ddp.py")
	wantEqual(t, "the ranks' output", trained, "rank 0 of 2: mean 1.5\nrank 1 of 2: mean 1.5\n")
	wantEqual(t, "the user's choice", onBoth(c, "NCCL_SOCKET_IFNAME=^docker "+two+c10dOnA, "", showMaster...), "a eth0 ^docker\na ens5f1 ^docker\n")

	// As a Kubernetes Service's does, this address leads to a, and at one port alone.
	c.Host("b").Root(`nft 'table ip service { chain output { type nat hook output priority -100; ip daddr 10.77.9.9 tcp dport 29400 dnat to 10.77.0.2; }; }'`)
	const forwarded = two + "--rdzv-backend c10d --rdzv-endpoint 10.77.9.9"
	wantEqual(t, "behind a service", onBoth(c, forwarded, "--rdzv-conf is_host=1", showMaster...), "10.77.0.2 eth0 eth0\n10.77.0.2 ens5f1 ens5f1\n")
	torchrun(c.Host("a"), forwarded+" --rdzv-conf read_timeout=1 x.py").Wait().Want(1).WantStderr("--rdzv-conf is_host=1")

	// A firewall that lets only chosen ports through does not stop the job.
	c.Host("b").Firewall("ip saddr 10.77.0.2 tcp flags & (syn|ack) == syn reject with tcp reset")
	wantEqual(t, "behind a firewall", onBoth(c, two+c10dOnA, "", showMaster...), "a\na\n")
}

func TestTorchrunsMasterHasANameUnderIPv6(t *testing.T) {
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}, IPv6: true})
	address := c.Host("a").Addr.String()
	flags := "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint [" + address + "]:29400"
	wantEqual(t, "with a name", onBoth(c, flags, "", showMaster...), strings.Repeat("a eth0 eth0\n", 2))
	c.Host("b").WriteFile("/etc/hosts", "::1 localhost\n"+c.Host("b").Addr.String()+" a b\n", 0o644)
	wantEqual(t, "with a name that misleads b", onBoth(c, flags, "", showMaster...), strings.Repeat(address+" eth0 eth0\n", 2))
}

func TestTorchrunTellsCopiesAndUsersApart(t *testing.T) {
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
	c.StartSlurm()
	a, b := c.Host("a"), c.Host("b")
	const job = "torchrun --nnodes 2 " + c10dOnA + "--no-python "
	asOther := func(h *cluster.Host, command string) cluster.Result {
		return h.Start(cluster.Cmd{Args: strings.Fields("env " + command), User: cluster.OtherUser, Dir: "/"}).Wait()
	}

	first := torchrun(a, job+"true")
	first.Await("waiting for")
	torchrun(a, job+"true").Wait().Want(1).WantStderr("another torchrun on a is already in the job")
	asOther(a, "CUDA_VISIBLE_DEVICES=1 "+job+"true").Want(1).WantStderr("it is another user's")
	torchrun(a, "CUDA_VISIBLE_DEVICES=1 "+job+"true").Wait().Want(0)
	first.Wait().Want(0)

	// In a scheduler's job, the hosts need no home in common for that.
	first = torchrun(a, "SLURM_JOB_ID=1 "+job+"true")
	asOther(b, "SLURM_JOB_ID=2 "+job+"true").Want(1).WantStderr("it is another user's")
	torchrun(b, job+"true").Wait().Want(1).WantStderr("no MUNGE credential")
	torchrun(b, "SLURM_JOB_ID=1 "+job+"true").Wait().Want(0)
	first.Wait().Want(0)

	// The ranks last until both second copies have been refused.
	r := a.Start(cluster.Cmd{Args: strings.Fields("srun -N2 --ntasks-per-node=2 --overcommit " + job + cluster.Puppet)})
	r.AwaitCount("--ntasks-per-node=1", 2)
	r.AwaitPuppets(2)
	c.Tell("exit 0", 0, 1)
	r.Wait().Want(1)
}

func TestAutoCountsAnotherAcceleratorByPyTorch(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a"}, GorunEverywhere: true})
	c.Host("a").Fake(map[string]string{"/dev/accel/accel0": "fake"})
	c.Head.Sh(`mkdir lib; printf 'class accelerator:\n  device_count = lambda: 3\n' >lib/torch.py; echo 'print(0)' >t.py`)
	wantRanks(t, c.Gorun("-H", "a", "-x", "PYTHONPATH="+cluster.Home+"/lib", "--nproc-per-node", "auto", "t.py").Want(0), "0", "0", "0")
}
