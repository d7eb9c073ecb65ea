package cluster

import (
	"cmp"
	"fmt"
)

// An untidy cluster differs from a plain one as real sites do:
//
//   - The home, work and temporary directories have spaces and accents.
//   - The user's commands on the head start in [UntidyWork], with a venv
//     activated on top of whatever PATH they are given.
//   - Open MPI and NCCL have config files that choose interfaces.
//   - No two hosts call an interface by the same name, and all have a docker0.
//   - The workers have a 1 Gb Ethernet, and an InfiniBand that reports no speed.
//   - The workers have two NUMA nodes and four GPUs, on nodes 1, 1, 0 and 0.
//
// Speeds, InfiniBand, NUMA nodes and GPUs exist only in /sys, /proc and /dev.
const (
	UntidyHome = "/home/Zoë Núñez" // the same directory as [Home]
	UntidyWork = UntidyHome + "/my projét"
	UntidyVenv = UntidyHome + "/my vénv"
	UntidyLib  = UntidyVenv + "/lib" // the user's LD_LIBRARY_PATH
	UntidyTmp  = "/var/tmp/scratch été"
)

var untidyEnv = []string{"VIRTUAL_ENV=" + UntidyVenv, "LD_LIBRARY_PATH=" + UntidyLib, "TMPDIR=" + UntidyTmp}

// Ethernet returns the name of the host's interface on the first network.
func (h *Host) Ethernet() string {
	if !h.c.config.Untidy || h == h.c.Head {
		return "eth0"
	}
	return fmt.Sprintf("enp%ds0", h.number)
}

func (c *Cluster) homeOf(user string) string {
	if c.config.Untidy && user == User {
		return UntidyHome
	}
	return "/home/" + user
}

func (c *Cluster) makeUntidy() {
	c.t.Helper()
	python := cmp.Or(c.config.VenvBase, Program(c.t, "python3"))
	for _, h := range c.All() {
		h.Root(`mkdir -p "$2" && mount --bind "$1" "$2" && mkdir -m 1777 "$3"`, Home, UntidyHome, UntidyTmp)
		h.WriteFile("/etc/nccl.conf", "# Set by the site.\nNCCL_SOCKET_IFNAME=^docker,lo,veth\n", 0o644)
		h.AddDockerBridge()
		if h == c.Head || c.config.PrivateHomes {
			h.WriteFile(".openmpi/mca-params.conf", "btl_tcp_if_exclude = lo,docker0\n", 0o644)
			h.Sh(`mkdir "$1" && "$2" -m venv --without-pip --system-site-packages "$3"`, UntidyWork, python, UntidyVenv)
		}
	}
	for h, addr := range c.AddNetwork("ib", "10.78.0.0/16", c.Workers...) {
		h.IBAddr = addr
		ib := fmt.Sprintf("ibp%ds0", h.number)
		h.RenameInterface(h.Ethernet())
		c.check(h.ip(fmt.Sprintf("link set ib down\nlink set ib name %s\nlink set %[1]s up\n", ib)))
		h.FakeEthernet(h.Ethernet(), 1000)
		h.FakeInfiniBand(ib)
		h.FakeNUMA()
		h.FakeNVIDIA(1, 1, 0, 0)
	}
	c.active = true
}
