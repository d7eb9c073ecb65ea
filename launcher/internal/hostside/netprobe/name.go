package netprobe

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// lookupTimeout is short, as a job does without a name.
	lookupTimeout = 2 * time.Second
	maxNames      = 4
)

// Name returns a name by which every host finds the first one at address, if that is IPv6, and
// otherwise "". Programs put MASTER_ADDR into URLs, where an IPv6 address would need brackets.
func Name(ctx context.Context, hosts []Host, address string, check CheckFunc) string {
	addr, _ := netip.ParseAddr(address)
	if !addr.Is6() {
		return ""
	}
	if name := firstAgreed(ctx, hosts, addr, []string{hosts[0].Name, hosts[0].Info.Hostname}, check); name != "" {
		return name
	}
	lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	names, _ := net.DefaultResolver.LookupAddr(lookup, address)
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], ".")
	}
	return firstAgreed(ctx, hosts, addr, names[:min(len(names), maxNames)], check)
}

// firstAgreed returns the first of the names that leads every host to addr, or "".
func firstAgreed(ctx context.Context, hosts []Host, addr netip.Addr, names []string, check CheckFunc) string {
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" || strings.Contains(name, ":") })
	if len(names) == 0 {
		return ""
	}
	results := make([]Result, len(hosts))
	var calls sync.WaitGroup
	for i := range hosts {
		calls.Go(func() { results[i], _ = check(ctx, i, Request{Names: names, Timeout: lookupTimeout}) })
	}
	calls.Wait()
	for n, name := range names {
		agreed := true
		for i, result := range results {
			agreed = agreed && n < len(result.Resolved) && leadsTo(result.Resolved[n], addr, hosts[i].Info.Machine == hosts[0].Info.Machine)
		}
		if agreed {
			return name
		}
	}
	return ""
}

// leadsTo allows for IPv4 addresses beside addr, as PyTorch tries IPv6 first. On the named
// machine itself, loopback is as good as addr.
func leadsTo(resolved []string, addr netip.Addr, itself bool) (leads bool) {
	for _, text := range resolved {
		switch found, _ := netip.ParseAddr(text); {
		case found == addr, itself && found.IsLoopback():
			leads = true
		case found.Is6():
			return false
		}
	}
	return leads
}
