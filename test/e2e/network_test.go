package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// networkOf runs a job whose ranks print their interface and the master's address.
func networkOf(c *cluster.Cluster, flags ...string) cluster.Result {
	return c.Gorun(append(flags, "sh", "-c", `echo $HOROVOD_GLOO_IFACE $MASTER_ADDR`)...)
}

func TestNetworkNeedsNoFlagOnAnUntidyCluster(t *testing.T) {
	c := newCluster(t, "a", "b")
	for _, h := range c.All() {
		h.AddDockerBridge()
		h.ResolveToLoopback()
	}
	c.Host("b").RenameInterface("ens5f1")
	c.Head.BlockInbound()

	wantRanks(t, networkOf(c, "-H", "a,b").Want(0), "eth0 10.77.0.2", "ens5f1 10.77.0.2")
	wantSameWeights(t, c.Gorun("-H", "b:2,a:1", "python3", examples+"train.py").Want(0), 3)
}

func TestNetworkOfTheRanksNeedNotBeTheLaunchers(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.AddNetwork("ib0", "10.88.0.0/24", c.Workers...)
	c.Host("b").Firewall("ip saddr 10.77.0.2 drop")

	wantRanks(t, networkOf(c, "-H", "a,b").Want(0), "ib0 10.88.0.2", "ib0 10.88.0.2")
	wantSameWeights(t, c.Gorun("-H", "a,b", "python3", examples+"train.py").Want(0), 2)
}

func TestNetworkThatOnlyLooksSharedIsPassedOver(t *testing.T) {
	c := newCluster(t, "a", "b")
	for _, h := range c.Workers {
		c.AddNetwork("island0", "10.99.0.0/24", h) // a switch each
	}
	r := networkOf(c, "--network-interface", "island0,eth0", "-H", "a,b").Want(0)
	wantRanks(t, r, "eth0 10.77.0.2", "eth0 10.77.0.2")
}

func TestNetworkWithOnlyIPv6(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, IPv6: true})
	c.Host("a").AddDockerBridge()
	c.Host("b").AddDockerBridge()
	const want = "eth0 a" // It is a name, as programs put it into URLs.

	wantRanks(t, networkOf(c, "-H", "a,b").Want(0), want, want)
	wantSameWeights(t, c.Gorun("-H", "a,b", "python3", examples+"train.py").Want(0), 2)
}

func TestNetworkOfOneMachineUnderSeveralNames(t *testing.T) {
	c := newCluster(t, "a")
	wantRanks(t, networkOf(c, "-H", "a,10.77.0.2").Want(0), "lo 127.0.0.1", "lo 127.0.0.1")
	// Beside another host, localhost needs an address that the other can use.
	wantRanks(t, networkOf(c, "-H", "localhost,a,127.0.0.1").Want(0), slices.Repeat([]string{"eth0 10.77.0.1"}, 3)...)
}

func TestNetworkInterfaceFlag(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.AddNetwork("ib0", "10.88.0.0/24", c.Host("a"), c.Host("b"))
	for _, h := range c.Workers {
		h.AddDockerBridge()
	}
	for _, filter := range []string{"ib0", "10.88.0.0/16", "mlx5,ib*"} {
		wantRanks(t, networkOf(c, "--network-interfaces", filter, "-H", "a,b").Want(0), "ib0 10.88.0.2", "ib0 10.88.0.2")
	}
	networkOf(c, "--network-interface", "ib0", "-H", "a,b,c").Want(1).WantNo("<stdout>").
		WantStderr("ib0 matches nothing that is up on c", "c has eth0 10.77.0.4/16")
	networkOf(c, "--network-interface", "docker0", "-H", "a,b").Want(1).WantNo("<stdout>").
		WantStderr("a cannot reach b", "172.17.0.1 (docker0)", "Leave the flag out")
	networkOf(c, "--network-interface", "10.88.0.0/40", "-H", "a,b").Want(2).WantStderr("10.88.0.0/40")
}

func TestNetworkKeepsTheUsersOwnSettings(t *testing.T) {
	c := newCluster(t, "a", "b")
	r := c.Gorun("-x", "NCCL_SOCKET_IFNAME=^docker", "-H", "a,b", "sh", "-c", `echo $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME`).Want(0)
	wantRanks(t, r, "^docker eth0", "^docker eth0")
}

func TestNetworkFailureSaysWhoCannotReachWhom(t *testing.T) {
	c := newCluster(t, cluster.Names(3)...)
	c.Host("n3").Firewall("ip saddr { 10.77.0.2, 10.77.0.3 } tcp flags & (syn|ack) == syn drop")

	networkOf(c, "-H", "n[1-3]").Want(1).WantNo("<stdout>").
		WantStderr("n[1-2] cannot reach n3", "10.77.0.4 (eth0): no answer", "Allow TCP")
	c.AssertClean()
}

func TestNetworkThatIsFastestWins(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.AddNetwork("ib0", "10.88.0.0/24", c.Workers...)
	c.AddNetwork("fast0", "10.99.0.0/24", c.Workers...)
	for i, h := range c.Workers { // each in a rack of its own
		h.Root(`ip addr flush dev fast0; ip addr add "10.99.$1.1/24" dev fast0; ip route add 10.99.0.0/16 dev fast0`, strconv.Itoa(i))
		h.FakeEthernet("eth0", 1000)
		h.FakeEthernet("fast0", 400_000)
		h.FakeInfiniBand("ib0")
	}
	for filter, want := range map[string]string{"*": "fast0 10.99.0.1", "fast0,eth0": "fast0 10.99.0.1", "eth0,fast0": "eth0 10.77.0.2", "[ei]*": "ib0 10.88.0.2"} {
		flags := []string{"-H", "a,b"}
		if filter != "*" {
			flags = append(flags, "--network-interface", filter)
		}
		wantRanks(t, networkOf(c, flags...).Want(0), want, want)
	}
}

func TestNetworkOfAJobOnThisMachineIsClosedToOthers(t *testing.T) {
	c := newCluster(t)
	c.Head.StopSSHD()
	r := c.Gorun("-np", "2", "ss", "--no-header", "--listening", "--tcp", "--udp", "--numeric").Want(0).WantStdout("127.0.0.1:")
	for _, line := range byRank(r.Stdout)[0] {
		if !strings.HasPrefix(strings.Fields(line)[4], "127.0.0.1:") {
			t.Errorf("gorun listens beyond loopback: %s", line)
		}
	}
}
