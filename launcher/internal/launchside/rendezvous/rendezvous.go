// Package rendezvous makes one job of processes that were started separately, one on each
// host, as torchrun's are.
//
// One of the processes listens at the rendezvous endpoint, and runs the job in its Server.
// Every process, that one included, joins the server as a Node. For each attempt, the server
// sends each node an Assignment with the numbers of its ranks. The node then runs its own
// command as a small local job. No message can name a program, a variable or a file, so a node
// need not trust whoever listens.
//
// Two ends that hold the same secret are proven to each other. Only then do the ranks' output
// and stacks pass between them.
package rendezvous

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
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// MaxRanks bounds the number of ranks on one host.
const MaxRanks = 4096

// heartbeat says how each end of a connection finds that the other has gone.
var heartbeat = wire.Settings{Timeout: 60 * time.Second, Window: 1 << 20}

// Config is what one process's command line says of the rendezvous.
type Config struct {
	// Host and Port are where the server listens.
	Host string
	Port int
	// IsHost, if set, says whether this process runs the server. Otherwise it does so if Host
	// is this machine and the port is free.
	IsHost *bool
	// LocalAddr is where the other hosts' ranks reach this host, if the user has said.
	LocalAddr string
	NodeInfo
	// JoinTimeout bounds each wait for enough nodes, and DialTimeout the wait for the server.
	// LastCall is how long the first attempt waits for more nodes once it has the minimum.
	JoinTimeout, DialTimeout, LastCall time.Duration
	// Expected are the hosts that a scheduler has granted, if they are known.
	Expected []string
	Environ  []string
}

// NodeInfo is what a node tells the server about itself.
type NodeInfo struct {
	Name, RunID, Role string
	// Static says that the hosts' order is given, and NodeRank is this one's place. The
	// endpoint's port is then also the ranks' MASTER_PORT.
	Static             bool
	NodeRank           int
	MinHosts, MaxHosts int
	// Ranks is the number of ranks on this host.
	Ranks int
	// TakesStore says that the ranks' PyTorch is one for which the server may serve the store.
	TakesStore bool
	// These are digests: of the script's path and content, of its arguments, and of Slurm's job
	// step if there is one.
	Path, Content, Arguments, Step string
}

func (c Config) endpoint() string { return net.JoinHostPort(c.Host, strconv.Itoa(c.Port)) }

// Join returns this process's node, once the server has accepted it. The Server is nil unless
// this process runs it. A job of one host has no port for that.
func Join(ctx context.Context, c Config, log zerolog.Logger) (*Node, *Server, error) {
	release, err := c.claimHost()
	if err != nil {
		return nil, nil, err
	}
	node, server, err := listenOrDial(ctx, c, log)
	if err != nil {
		release()
		return nil, nil, err
	}
	node.releaseHost = release
	return node, server, nil
}

// listenOrDial listens at the endpoint, or dials it until the server answers.
func listenOrDial(ctx context.Context, c Config, log zerolog.Logger) (*Node, *Server, error) {
	if c.MaxHosts == 1 {
		node, server := newServer(c, nil)
		return node, server, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.DialTimeout)
	defer cancel()
	var why error
	began, remindAfter := time.Now(), 2*time.Second
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		// This is asked each time, as a pod's name may not resolve until it is ready.
		if c.IsHost != nil && *c.IsHost || c.IsHost == nil && isThisMachine(ctx, c.Host) {
			l, err := listen(ctx, c)
			if err == nil {
				node, server := newServer(c, l)
				return node, server, nil
			} else if c.IsHost != nil || !errors.Is(err, syscall.EADDRINUSE) {
				return nil, nil, err
			}
		}
		node, err := dial(ctx, c)
		if _, final := errors.AsType[refusal](err); err == nil || final {
			return node, nil, err
		}
		if why == nil || ctx.Err() == nil {
			why = err
		}
		if time.Since(began) >= remindAfter {
			log.Info().Msgf("waiting for %s: %v%s", c.serverName(), why, c.ifForwarded())
			remindAfter *= 4
		}
		if !interrupt.Sleep(ctx, pause) {
			return nil, nil, fmt.Errorf("%s did not answer within %v: %w; start the command there too, and see that the port is open%s", c.serverName(), c.DialTimeout, why, c.ifForwarded())
		}
	}
}

// ifForwarded is advice for when no host may have known the endpoint for its own.
func (c Config) ifForwarded() string {
	if c.IsHost != nil {
		return ""
	}
	return "\n  If " + c.Host + " is only forwarded to its host, as by NAT or a Kubernetes Service, give that host --rdzv-conf is_host=1."
}

func (c Config) serverName() string {
	if c.Static {
		return "node rank 0 at " + c.endpoint()
	}
	return "the rendezvous host " + c.endpoint()
}

// isThisMachine reports whether host leads to this machine. It may ask DNS.
func isThisMachine(ctx context.Context, host string) bool {
	if self, _ := os.Hostname(); strings.EqualFold(host, self) || strings.EqualFold(host, "localhost") {
		return true
	}
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	own := transport.OwnAddresses()
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		addr = addr.Unmap().WithZone("")
		return addr.IsLoopback() || slices.Contains(own, addr)
	})
}

// IsName reports whether text could be a host's name or address.
func IsName(text string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:-"
	return text != "" && len(text) <= 253 && text[0] != '-' && strings.Trim(text, allowed) == ""
}
