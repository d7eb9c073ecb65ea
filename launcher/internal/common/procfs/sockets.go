package procfs

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
)

// Listeners returns this host's listening TCP sockets by inode.
func Listeners() map[string]netip.AddrPort {
	const listening = "0A"
	found := map[string]netip.AddrPort{}
	for _, file := range []string{"self/net/tcp", "self/net/tcp6"} {
		for line := range strings.Lines(Root.ReadAll(file)) {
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
