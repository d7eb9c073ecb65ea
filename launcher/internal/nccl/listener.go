package nccl

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/lookup"
)

const defaultPort = 28028

// findListener returns the address at which NCCL listens in these processes. It is
// not valid if there is none.
//
// All of a user's jobs on a host share the port, and the kernel picks which one
// gets a connection. So there is an error unless every listener is ours.
func findListener(pids []int) (netip.AddrPort, error) {
	ours, ports := map[string]bool{}, map[uint16]bool{}
	for _, pid := range pids {
		dir := "/proc/" + strconv.Itoa(pid)
		fds, _ := os.ReadDir(dir + "/fd")
		for _, fd := range fds {
			target, _ := os.Readlink(dir + "/fd/" + fd.Name())
			if inode, isSocket := strings.CutPrefix(target, "socket:["); isSocket {
				ours[strings.TrimSuffix(inode, "]")] = true
			}
		}
		if len(ours) > 0 {
			ports[configuredPort(dir)] = true
		}
	}
	if len(ours) == 0 {
		return netip.AddrPort{}, nil
	}
	var found netip.AddrPort
	foreign := map[uint16]bool{}
	for inode, address := range listeners() {
		if !ours[inode] {
			foreign[address.Port()] = true
		} else if ports[address.Port()] {
			found = address
		}
	}
	switch ip := found.Addr(); {
	case found.IsValid() && foreign[found.Port()]:
		return netip.AddrPort{}, fmt.Errorf("another job shares its port %d; give each job its own NCCL_RAS_ADDR", found.Port())
	case ip == netip.IPv4Unspecified():
		found = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), found.Port())
	case ip == netip.IPv6Unspecified():
		found = netip.AddrPortFrom(netip.IPv6Loopback(), found.Port())
	}
	return found, nil
}

// configuredPort returns the port in a process's NCCL_RAS_ADDR, or the default.
func configuredPort(dir string) uint16 {
	environ, _ := os.ReadFile(dir + "/environ")
	address := lookup.Value(strings.Split(string(environ), "\x00"), "NCCL_RAS_ADDR")
	if port, err := strconv.ParseUint(address[strings.LastIndexByte(address, ':')+1:], 10, 16); err == nil {
		return uint16(port)
	}
	return defaultPort
}

// listeners returns this host's listening TCP sockets by inode.
func listeners() map[string]netip.AddrPort {
	const listening = "0A"
	found := map[string]netip.AddrPort{}
	for _, file := range []string{"/proc/self/net/tcp", "/proc/self/net/tcp6"} {
		table, _ := os.ReadFile(file)
		for line := range strings.Lines(string(table)) {
			f := strings.Fields(line)
			if len(f) < 10 || f[3] != listening {
				continue
			}
			// The address is in hexadecimal words of 32 bits, each in the processor's order.
			host, port, _ := strings.Cut(f[1], ":")
			raw, _ := hex.DecodeString(host)
			for i := 0; i+4 <= len(raw); i += 4 {
				binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
			}
			ip, _ := netip.AddrFromSlice(raw)
			n, _ := strconv.ParseUint(port, 16, 16)
			found[f[9]] = netip.AddrPortFrom(ip, uint16(n))
		}
	}
	return found
}
