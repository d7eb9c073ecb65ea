// Package netprobe owns the choice of the network that a job's ranks talk over.
//
// Each agent runs a Responder and reports its addresses. The launcher has the
// agents dial one another (Check) and picks one proven address for each host
// (Choose, Join). Neither host names nor the launcher's own addresses play a part in that.
package netprobe

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// Info is what a host tells the launcher about its network.
type Info struct {
	// Machine is equal for hosts that share a loopback interface.
	Machine string
	// Hostname is what the host calls itself.
	Hostname string
	// Addresses are in the kernel's order, without those no peer could dial.
	Addresses []Address
	// Fabric says that the host has an InfiniBand, RoCE or Slingshot device.
	Fabric bool
	// Port and Token are those of the host's Responder.
	Port  int
	Token []byte
}

// Address is one address of an interface that is up.
type Address struct {
	Interface string
	// CIDR is the address with its subnet's length, as in "10.0.0.7/24".
	CIDR string
	// Speed is the link's, in Mbit/s, or zero if unknown.
	Speed int
	Link  Link
	// Unwanted says that the host's settings keep NCCL off the interface.
	Unwanted bool
}

// Link says how likely an interface is to be the cluster's network. A lower value is likelier.
type Link int

// These are the kinds of link.
const (
	Hardware Link = iota // a card, or a bond, VLAN or bridge over one
	Virtual              // such as a container's end of a veth pair
	Inward               // a bridge for containers, a tunnel, or without carrier
)

const (
	sysNet = "/sys/class/net"
	// hdrSpeed is that of HDR InfiniBand. A driver reports no speed for a link
	// that is faster than any it knows, which older ones do from HDR on.
	hdrSpeed = 200_000
)

// Describe lists this host's addresses, for a job in which nobody dials them.
func Describe() (Info, error) {
	addresses, err := localAddresses()
	hostname, _ := os.Hostname()
	return Info{Machine: machine(addresses), Hostname: hostname, Addresses: addresses, Fabric: hasFabric()}, err
}

func localAddresses() ([]Address, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	var all []Address
	for _, iface := range interfaces {
		if iface.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, err := iface.Addrs()
		if err != nil {
			return nil, fmt.Errorf("list the addresses of %s: %w", iface.Name, err)
		}
		var speed int
		link := Virtual
		if dir := filepath.Join(sysNet, iface.Name); iface.Flags&net.FlagLoopback == 0 && len(addrs) > 0 {
			speed, link = speedOf(dir), linkOf(iface.Flags, dir)
		}
		for _, addr := range addrs {
			// A link-local IPv6 address needs a zone, which differs from dialler to dialler.
			prefix, err := netip.ParsePrefix(addr.String())
			if err != nil || prefix.Addr().Is6() && prefix.Addr().IsLinkLocalUnicast() {
				continue
			}
			all = append(all, Address{Interface: iface.Name, CIDR: prefix.String(), Speed: speed, Link: link})
		}
	}
	return all, nil
}

func linkOf(flags net.Flags, sysDir string) Link {
	switch {
	case flags&net.FlagRunning == 0, flags&net.FlagPointToPoint != 0:
		return Inward
	case overHardware(sysDir):
		return Hardware
	case lookup.Exists(filepath.Join(sysDir, "bridge")):
		return Inward
	}
	return Virtual
}

func overHardware(sysDir string) bool {
	return lookup.Exists(filepath.Join(sysDir, "device")) || isInfiniBand(sysDir) || slices.ContainsFunc(lower(sysDir), overHardware)
}

// speedOf returns a link's speed, or else that of the fastest link under it.
func speedOf(sysDir string) int {
	if speed, _ := strconv.Atoi(procfs.Text(os.DirFS(sysDir), "speed")); speed > 0 {
		return speed
	}
	speed := 0
	for _, dir := range lower(sysDir) {
		speed = max(speed, speedOf(dir))
	}
	if speed == 0 && isInfiniBand(sysDir) {
		return hdrSpeed
	}
	return speed
}

func isInfiniBand(sysDir string) bool { return procfs.Text(os.DirFS(sysDir), "type") == "32" } // ARPHRD_INFINIBAND

// lower returns the links that a bond, a VLAN or a bridge is made of.
func lower(sysDir string) (dirs []string) {
	entries, _ := os.ReadDir(sysDir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "lower_") {
			dirs = append(dirs, filepath.Join(sysDir, entry.Name()))
		}
	}
	return dirs
}

// machine names this network namespace of this running kernel. Virtual machines
// restored from one snapshot agree on both, so their addresses tell them apart.
func machine(addresses []Address) string {
	parts := []string{procfs.BootID(), procfs.Root.Link("self/ns/net")}
	for _, address := range addresses {
		parts = append(parts, address.CIDR)
	}
	return strings.Join(parts, " ")
}

func hasFabric() bool {
	infiniband, _ := os.ReadDir("/sys/class/infiniband")
	slingshot, _ := os.ReadDir("/sys/class/cxi")
	return len(infiniband)+len(slingshot) > 0
}
