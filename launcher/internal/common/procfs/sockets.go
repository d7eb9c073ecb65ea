package procfs

import (
	"encoding/binary"
	"encoding/hex"
	"iter"
	"net/netip"
	"strconv"
	"strings"
)

// tcpSockets yields the fields of each line of the kernel's tables of TCP sockets.
func tcpSockets() iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for _, file := range []string{"self/net/tcp", "self/net/tcp6"} {
			for line := range strings.Lines(Root.ReadAll(file)) {
				if f := strings.Fields(line); len(f) >= 10 && !yield(f) {
					return
				}
			}
		}
	}
}

// parseAddress reads hexadecimal words of 32 bits, each in the processor's order, and a port.
func parseAddress(field string) netip.AddrPort {
	host, port, _ := strings.Cut(field, ":")
	raw, _ := hex.DecodeString(host)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	ip, _ := netip.AddrFromSlice(raw)
	n, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(ip, uint16(n))
}

// Listeners returns this host's listening TCP sockets by inode.
func Listeners() map[string]netip.AddrPort {
	const listening = "0A"
	found := map[string]netip.AddrPort{}
	for f := range tcpSockets() {
		if f[3] == listening {
			found[f[9]] = parseAddress(f[1])
		}
	}
	return found
}

// SocketOwner returns the user whose TCP socket at local is connected to remote, if this host
// has one.
func SocketOwner(local, remote netip.AddrPort) (user int, found bool) {
	is := func(field string, want netip.AddrPort) bool {
		got := parseAddress(field)
		return got.Port() == want.Port() && got.Addr().Unmap() == want.Addr().Unmap().WithZone("")
	}
	for f := range tcpSockets() {
		if is(f[1], local) && is(f[2], remote) {
			user, err := strconv.Atoi(f[7])
			return user, err == nil
		}
	}
	return 0, false
}
