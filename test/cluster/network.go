package cluster

import (
	"fmt"
	"net/netip"
	"strings"
)

// AddNetwork joins the hosts to one more switch, by an interface of that name,
// and returns their addresses in the subnet. No host name resolves to these.
func (c *Cluster) AddNetwork(iface, subnet string, hosts ...*Host) map[*Host]netip.Addr {
	c.t.Helper()
	prefix, err := netip.ParsePrefix(subnet)
	c.check(err)
	return c.connect(iface, prefix, hosts)
}

func (c *Cluster) connect(iface string, subnet netip.Prefix, hosts []*Host) map[*Host]netip.Addr {
	c.t.Helper()
	bridge := fmt.Sprint("br", c.networks)
	c.networks++
	addrs := map[*Host]netip.Addr{}
	batch := fmt.Sprintf("link add %s type bridge mcast_snooping 0\nlink set %[1]s addrgenmode none up\n", bridge)
	for _, h := range hosts {
		addr := subnet.Addr()
		for range h.number {
			addr = addr.Next()
		}
		addrs[h] = addr
		h.bridges = append(h.bridges, bridge)
		batch += fmt.Sprintf("link add %s type veth peer name %s netns %d\n", h.port(bridge), iface, h.init.Pid)
		batch += fmt.Sprintf("link set %s addrgenmode none master %s up\n", h.port(bridge), bridge)
	}
	c.check(c.fabric.ip(batch))
	c.check(c.each(func(h *Host) error {
		addr, ok := addrs[h]
		if !ok {
			return nil
		}
		options := ""
		if addr.Is6() {
			options = "nodad" // or the address is unusable for a second
		}
		return h.ip(fmt.Sprintf("link set lo up\naddr add %s/%d dev %s %s\nlink set %[3]s up\n", addr, subnet.Bits(), iface, options))
	}))
	return addrs
}

// port names the fabric's end of the host's link to a bridge.
func (h *Host) port(bridge string) string {
	return fmt.Sprintf("%s-%d", bridge, h.number)
}

func (h *Host) ip(batch string) error {
	return h.Do(func() error { return runTool(batch, "ip", "-batch", "-") })
}

// Cut silently drops all of the host's traffic, until [Host.Restore].
func (h *Host) Cut() {
	h.c.t.Helper()
	for _, bridge := range h.bridges {
		h.c.check(h.c.fabric.ip("link set " + h.port(bridge) + " nomaster\n"))
	}
}

// Restore undoes [Host.Cut].
func (h *Host) Restore() {
	h.c.t.Helper()
	for _, bridge := range h.bridges {
		h.c.check(h.c.fabric.ip("link set " + h.port(bridge) + " master " + bridge + "\n"))
	}
}

// RenameInterface gives the host's eth0 another name.
func (h *Host) RenameInterface(name string) {
	h.c.t.Helper()
	// Taking a link down drops its IPv6 addresses unless told otherwise.
	h.Root("echo 1 >/proc/sys/net/ipv6/conf/eth0/keep_addr_on_down")
	h.c.check(h.ip(fmt.Sprintf("link set eth0 down\nlink set eth0 name %s\nlink set %[1]s up\n", name)))
}

// AddDockerBridge gives the host a docker0 that is up, leads nowhere, and has
// the same address as on every other host.
func (h *Host) AddDockerBridge() {
	h.c.t.Helper()
	h.c.check(h.ip(`link add docker0 type bridge
addr add 172.17.0.1/16 dev docker0
link add veth0 type veth peer name veth1
link set veth0 master docker0 up
link set veth1 up
link set docker0 up
`))
}

// ResolveToLoopback makes the host's own name mean 127.0.1.1 there, as Debian's
// installer does.
func (h *Host) ResolveToLoopback() {
	h.c.t.Helper()
	line := func(addr string) string { return "\n" + addr + " " + h.Name + "\n" }
	hosts := strings.Replace(h.ReadFile("/etc/hosts"), line(h.Addr.String()), line("127.0.1.1"), 1)
	h.WriteFile("/etc/hosts", hosts, 0o644)
}

// BlockInbound silently drops other hosts' attempts to connect to this one.
func (h *Host) BlockInbound() {
	h.c.t.Helper()
	h.Firewall(`iifname != "lo" tcp flags & (syn|ack) == syn drop`)
}

// Firewall adds an nftables rule for the host's incoming packets, such as
// "ip saddr 10.77.0.2 drop".
func (h *Host) Firewall(rule string) {
	h.c.t.Helper()
	Program(h.c.t, "nft")
	rules := "table inet test {\nchain input {\ntype filter hook input priority 0\n" + rule + "\n}\n}\n"
	h.c.check(h.Do(func() error { return runTool(rules, "nft", "-f", "-") }))
}
