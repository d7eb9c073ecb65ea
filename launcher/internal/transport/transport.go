// Package transport owns the way from the launcher to each host's agent: it
// logs in, sees that the agent is there, starts it and returns a byte stream.
// It knows nothing of what the stream then carries.
package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
)

// Config is what the user said about reaching hosts.
type Config struct {
	Port                 int
	IdentityFile, Client string
	RemoteShell          []string
	AgentPath            string
	DisableCache         bool
	Self                 string
	Environ              []string
	Log                  zerolog.Logger
}

// Dialer starts agents. It is safe for concurrent use.
type Dialer struct{ config Config }

// DialError says why a host's agent could not be started.
type DialError struct {
	Route  Route
	Step   string
	Err    error
	Remedy string
}

func (e *DialError) Error() string { return e.Step + ": " + e.Err.Error() }
func (e *DialError) Unwrap() error { return e.Err }

// New checks config. It contacts no host.
func New(config Config) (*Dialer, error) { return &Dialer{config}, nil }

// Close releases what the streams share.
func (d *Dialer) Close() {}

// Dial starts host's agent.
func (d *Dialer) Dial(ctx context.Context, host hostfile.Host, waiting func(why string)) (Stream, error) {
	if d.IsLocal(host) {
		return d.Local()
	}
	return nil, &DialError{Step: "logging in", Err: errors.ErrUnsupported}
}

// Local starts an agent on this machine.
func (d *Dialer) Local() (Stream, error) {
	s, err := startProcess(Route{Via: ViaLocal}, []string{d.config.Self, "_agent"}, d.config.Environ)
	if err != nil {
		return nil, err
	}
	if _, err := s.readUntil(Greeting); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// IsLocal reports whether host needs no login.
func (d *Dialer) IsLocal(host hostfile.Host) bool {
	addr, _ := netip.ParseAddr(host.Name)
	return host.Name == "localhost" || addr.IsLoopback()
}

// SSHCommand returns the command that logs in to host by hand.
func (d *Dialer) SSHCommand(host hostfile.Host) []string { return []string{"ssh", host.Name} }

func ownAddresses() []netip.Addr {
	var own []netip.Addr
	addrs, _ := net.InterfaceAddrs() // without them, only loopback is known
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
