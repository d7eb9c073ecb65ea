package e2e

import (
	"slices"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestNCCLTakesTheInterfaceThatWasMeant(t *testing.T) {
	c := newCluster(t, "a", "b")
	for _, h := range c.Workers {
		c.AddNetwork("eth10", "10.99.0.0/24", h) // leads nowhere, and comes first
	}
	c.AddNetwork("eth1", "10.88.0.0/24", c.Workers...)
	probe := []string{"-H", "a,b", "python3", testdata + "nccl_interface.py", cluster.Tool(t, "nccl/lib/libnccl.so.2")}
	want := func(each string, flags ...string) cluster.Result {
		t.Helper()
		r := c.Gorun(slices.Concat(flags, probe)...).Want(0)
		wantRanks(t, r, each, each)
		return r
	}
	const first, second = "eth0 10.77.0.2 eth0", "eth1 10.88.0.2 eth1"

	want(first)
	want(second, "--network-interface", "eth1")
	want(second, "-x", "NCCL_SOCKET_IFNAME==eth1")
	want("none 10.77.0.2 eth0", "-x", "NCCL_SOCKET_IFNAME=ib").WantStderr("a,b: NCCL_SOCKET_IFNAME=ib matches no interface")
	want("eth10 10.77.0.2 eth0", "-x", "NCCL_SOCKET_IFNAME=eth10").WantStderr("a,b", "keeps NCCL off eth0")
	r := c.Gorun("--network-interface", "eth0,eth10,eth1", "-H", "a,b", "printenv", "NCCL_SOCKET_IFNAME")
	wantRanks(t, r.Want(0), "=eth0,eth1", "=eth0,eth1")

	for _, h := range c.Workers {
		h.WriteFile("/etc/nccl.conf", "NCCL_SOCKET_IFNAME==eth1\n", 0o644)
	}
	want(second, "--verbose").WantStderr("a: NCCL follows NCCL_SOCKET_IFNAME==eth1 in /etc/nccl.conf", "b: for rank 1 gorun set", "GLOO_SOCKET_IFNAME=eth1")
	want(first, "--network-interface", "eth0")
	c.Head.WriteFile(".nccl.conf", "NCCL_SOCKET_IFNAME=eth0\n", 0o644)
	want(first)
	c.Head.WriteFile("from Windows", "\ufeffNCCL_SOCKET_IFNAME==eth1\r\n", 0o644)
	want(second, "-x", "NCCL_CONF_FILE=from Windows")

	wantRanks(t, c.Gorun("--tcp", "printenv", "NCCL_IB_DISABLE", "NCCL_NET").Want(0), "1\nSocket")
}
