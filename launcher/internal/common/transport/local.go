package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// Local starts an agent on this machine.
func (d *Dialer) Local(ctx context.Context) (Stream, error) {
	route := Route{Via: ViaLocal}
	s, err := startProcess(route, "", []string{d.config.Self, d.config.role()}, d.config.Environ)
	if err == nil {
		stop := context.AfterFunc(ctx, s.close)
		_, err = s.readUntil(Greeting)
		if stop() && err == nil {
			return s, nil
		}
		err = s.abandon(ctx, "", err)
	}
	return nil, &DialError{Route: route, Step: startingAgent, Err: err}
}

// IsLocal reports whether host is this machine and needs no login. It sends
// nothing to the network.
func (d *Dialer) IsLocal(host hostfile.Host) bool {
	if here := d.config.Here; here.Name != "" && here.Name == host.Name && here.User == host.User && here.Port == host.Port {
		return true
	}
	if host.Port != 0 || host.User != "" && host.User != d.resolver().LocalUser() {
		return false
	}
	// As for horovodrun, -p is meant for the other hosts: a container that
	// launches a job often runs no sshd itself.
	name := strings.ToLower(host.Name)
	if name == "localhost" || name == "127.0.0.1" || name == "::1" {
		return true
	}
	own, named := d.isOwn(name)
	if !own {
		return false
	}
	// Other loopback addresses are also used as the ends of tunnels.
	if d.config.RemoteShell != nil {
		return named
	}
	settings, err := d.resolver().Lookup(d.ctx, d.target(host))
	if err != nil || !named && (settings.Port != 22 || settings.Proxy != "") {
		return false
	}
	own, _ = d.isOwn(strings.ToLower(settings.Hostname))
	return own
}

// isOwn reports whether name leads to this machine, and whether it does so by
// the machine's name or an interface's address rather than by loopback alone.
func (d *Dialer) isOwn(name string) (own, named bool) {
	self, _ := os.Hostname()
	self = strings.ToLower(self)
	if short, _, _ := strings.Cut(self, "."); name == self || name == short {
		return true, true
	}
	hostsFileOnly := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.ErrUnsupported
	}}
	addrs, _ := hostsFileOnly.LookupNetIP(d.ctx, "ip", name)
	for _, addr := range addrs {
		addr = addr.Unmap().WithZone("")
		if addr.IsLoopback() {
			named = named || strings.HasPrefix(name, self+".")
		} else if slices.Contains(d.addresses(), addr) {
			named = true
		} else {
			// This may be the address of a Docker bridge, which every host has beside its own.
			return false, false
		}
	}
	return len(addrs) > 0, named
}

// OwnAddresses returns the addresses of this machine's interfaces.
func OwnAddresses() []netip.Addr {
	var own []netip.Addr
	addrs, _ := net.InterfaceAddrs() // without them, only loopback is known
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}
