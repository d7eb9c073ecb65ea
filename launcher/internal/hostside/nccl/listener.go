package nccl

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

const defaultPort = 28028

// findListener returns the address at which NCCL listens in these processes. It is
// not valid if there is none. It may be 0.0.0.0 or ::, which a dial takes for loopback.
//
// All of a user's jobs on a host share the port, and the kernel picks which one
// gets a connection. So there is an error unless every listener is ours.
func findListener(pids []int) (netip.AddrPort, error) {
	ours, ports := map[string]bool{}, map[uint16]bool{}
	for _, pid := range pids {
		dir := procfs.Process(pid)
		for _, target := range dir.OpenFiles() {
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
	for inode, address := range procfs.Listeners() {
		if !ours[inode] {
			foreign[address.Port()] = true
		} else if ports[address.Port()] {
			found = address
		}
	}
	if found.IsValid() && foreign[found.Port()] {
		return netip.AddrPort{}, fmt.Errorf("another job shares its port %d; give each job its own NCCL_RAS_ADDR", found.Port())
	}
	return found, nil
}

// configuredPort returns the port in a process's NCCL_RAS_ADDR, or the default.
func configuredPort(dir procfs.Dir) uint16 {
	address := lookup.Value(dir.Environ(), "NCCL_RAS_ADDR")
	if port, err := strconv.ParseUint(address[strings.LastIndexByte(address, ':')+1:], 10, 16); err == nil {
		return uint16(port)
	}
	return defaultPort
}
