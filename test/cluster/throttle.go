package cluster

import "fmt"

// Throttle limits what the host sends on the first network, in Mbit/s.
func (h *Host) Throttle(rate int) {
	h.c.t.Helper()
	h.Root(`"$1" qdisc replace dev "$2" root tbf rate "$3" burst 64kb latency 20ms`, Program(h.c.t, "tc"), h.Ethernet(), fmt.Sprint(rate, "mbit"))
}
