package launcher

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// followMachinefile carries out the keys that a machinefile of MPICH's kind adds to
// its hosts, or says why not.
func (p *planner) followMachinefile(ctx context.Context, hosts []hostfile.Host) error {
	var named, unnamed []string
	for _, host := range hosts {
		if host.Interface != "" {
			named = append(named, host.Interface)
		} else if host.Slots > 0 {
			unnamed = append(unnamed, host.Name)
		}
	}
	if slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return h.Binding != "" }) {
		p.warn("ignoring binding= in the hostfile; --bind or --binding-args binds the ranks of all hosts")
	}
	switch {
	case named == nil:
	case len(p.options.Interfaces) > 0:
		p.warn("ignoring ifhn= in the hostfile: --network-interface names the network")
	case unnamed != nil:
		p.warn("ignoring ifhn= in the hostfile, as there is none for %s; gorun chooses one network for all hosts", hostfile.Fold(unnamed))
	default:
		interfaces := withAddresses(ctx, named)
		if _, err := netprobe.ParseFilter(interfaces); err != nil {
			return fmt.Errorf("ifhn= in the hostfile: %w", err)
		}
		p.options.Interfaces, p.spec.Interfaces = interfaces, interfaces
	}
	return nil
}

// withAddresses returns each value of ifhn= once. A value may be an interface's name
// or a host's, so one that resolves is replaced by its addresses.
func withAddresses(ctx context.Context, values []string) (terms []string) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	seen := map[string]bool{}
	for _, value := range values {
		if seen[value] {
			continue
		}
		seen[value] = true
		var addresses []string
		if _, err := net.InterfaceByName(value); err != nil {
			addresses, _ = net.DefaultResolver.LookupHost(ctx, value) // it then names an interface of the hosts
		}
		if len(addresses) == 0 {
			addresses = []string{value}
		}
		terms = append(terms, addresses...)
	}
	return terms
}
