// Package meeting makes one job of processes that were started apart, one on each
// host, as torchrun's are.
//
// One of them, the chair, listens, and runs the job in its Hall. Every process, the
// chair too, is a Guest there. A guest runs its own command as a small job of its own,
// when the chair gives it a turn and the numbers of its ranks. No message can name a
// program, a variable or a file, so a guest need not trust whoever listens.
//
// Two ends that hold the same secret are proven to each other. Only then do the ranks'
// output and stacks pass between them.
package meeting

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// MaxRanks bounds one host's.
const MaxRanks = 4096

// watch is how each end of a link finds that the other has gone.
var watch = wire.Watch{Timeout: 60 * time.Second, Window: 1 << 20}

// Terms are what one process's command line says of the meeting.
type Terms struct {
	// Host and Port are where the chair listens.
	Host string
	Port int
	// Chairs, if set, says whether this process does. Otherwise it does if Host is this
	// machine, and the port is free.
	Chairs *bool
	// LocalAddr is where the other hosts' ranks reach this host, if the user has said.
	LocalAddr string
	Application
	// Patience bounds each wait for enough hosts, and Reach the wait for the chair.
	// LastCall is how long the first attempt waits for more hosts than enough.
	Patience, Reach, LastCall time.Duration
	// Expected are the hosts that a scheduler has granted, if they are known.
	Expected []string
	Environ  []string
}

// Application is what a guest says of itself.
type Application struct {
	Name, RunID, Role string
	// Static says that the hosts' order is given, and NodeRank is this one's place. The
	// meeting's port is then also the ranks' MASTER_PORT.
	Static             bool
	NodeRank           int
	MinHosts, MaxHosts int
	// Ranks counts this host's.
	Ranks int
}

func (t Terms) endpoint() string { return net.JoinHostPort(t.Host, strconv.Itoa(t.Port)) }

// Convene returns this process's seat, once it has one. The Hall is nil unless the
// process is the chair. A job of one host opens no port.
func Convene(ctx context.Context, t Terms, log zerolog.Logger) (*Guest, *Hall, error) {
	if t.MaxHosts == 1 {
		guest, hall := newHall(t, nil)
		return guest, hall, nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.Reach)
	defer cancel()
	var why error
	began, remindAfter := time.Now(), 2*time.Second
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		// Asked each time, as a pod's name may not resolve until it is ready.
		if t.Chairs != nil && *t.Chairs || t.Chairs == nil && isThisMachine(ctx, t.Host) {
			door, err := openDoor(ctx, t)
			if err == nil {
				guest, hall := newHall(t, door)
				return guest, hall, nil
			} else if t.Chairs != nil || !errors.Is(err, syscall.EADDRINUSE) {
				return nil, nil, err
			}
		}
		guest, err := knock(ctx, t)
		if _, final := errors.AsType[refusal](err); err == nil || final {
			return guest, nil, err
		}
		if why == nil || ctx.Err() == nil {
			why = err
		}
		if time.Since(began) >= remindAfter {
			log.Info().Msgf("waiting for %s: %v", t.chairName(), why)
			remindAfter *= 4
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("%s did not answer within %v: %w; start the command there too, and see that the port is open", t.chairName(), t.Reach, why)
		}
	}
}

func (t Terms) chairName() string {
	if t.Static {
		return "node rank 0 at " + t.endpoint()
	}
	return "the rendezvous host " + t.endpoint()
}

// isThisMachine may ask DNS.
func isThisMachine(ctx context.Context, host string) bool {
	if self, _ := os.Hostname(); strings.EqualFold(host, self) || strings.EqualFold(host, "localhost") {
		return true
	}
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	own, _ := net.InterfaceAddrs() // without them, only loopback is known
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		addr = addr.Unmap().WithZone("")
		return addr.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
			prefix, err := netip.ParsePrefix(a.String())
			return err == nil && prefix.Addr() == addr
		})
	})
}

// IsName reports whether text could be a host's name or address.
func IsName(text string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:-"
	return text != "" && len(text) <= 253 && text[0] != '-' && strings.Trim(text, allowed) == ""
}
