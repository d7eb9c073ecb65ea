// Package ports claims the TCP ports that gorun gives to ranks.
//
// A rank binds its port only once it has started up, and gorun cannot hold the port
// itself until then without getting in the rank's way. Two jobs could so be given one
// port, and the ranks of each would join whichever listens first. A claim is therefore
// a second socket that is named after the port. Like the port it belongs to a network
// namespace, all users see it, and it goes when its process does.
package ports

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// Claims are the ports that one owner holds. The zero value holds none, and the methods
// are safe for concurrent use.
type Claims struct {
	mu   sync.Mutex
	held map[int]io.Closer
}

// Variable lists, with spaces between, the ports that a job holds for a process which has no MASTER_PORT.
const Variable = "GORUN_PORTS"

var errClaimed = errors.New("another job of gorun's has it")

// These are below the range that Linux gives to outgoing connections, one of which could
// otherwise take a port before its rank does.
const lowest, highest = 20000, 32767

// Random returns the first of n ports in a row that may be free.
func Random(n int) int { return lowest + rand.IntN(highest-lowest+2-n) }

// TakeRun claims n free ports in a row, or none.
func (c *Claims) TakeRun(first, n int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for port := first; port < first+n; port++ {
		if err := c.take(port, "", false); err != nil {
			for taken := first; taken < port; taken++ {
				_ = c.held[taken].Close()
				delete(c.held, taken)
			}
			return fmt.Errorf("found no %d free ports in a row: %w", n, err)
		}
	}
	return nil
}

// Pick claims n free ports.
func (c *Claims) Pick(n int) ([]int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ports []int
	var err error
	for tries := 0; len(ports) < n; tries++ {
		if tries > 100+10*n {
			return nil, fmt.Errorf("found no free port from %d to %d: %w", lowest, highest, err)
		}
		port := Random(1)
		err = c.take(port, "", false)
		if err == nil {
			ports = append(ports, port)
		}
	}
	return ports, nil
}

// Take claims a port that the user has chosen, unless c holds it already. Environ is that
// of the claimant, which may be a rank that passes its job's MASTER_PORT on to torchrun.
// Its job holds that port, so it then competes only with the job's other processes.
func (c *Claims) Take(port int, environ []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[port] != nil {
		return nil
	}
	within := ""
	if slices.Contains(strings.Fields(lookup.Value(environ, "MASTER_PORT")+" "+lookup.Value(environ, Variable)), strconv.Itoa(port)) {
		within = lookup.Value(environ, "GORUN_JOB_ID")
	}
	switch err := c.take(port, within, true); {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("port %d is in use: another program listens there", port)
	case errors.Is(err, errClaimed):
		return fmt.Errorf("port %d is in use: %w", port, err)
	}
	return nil // Any other trouble is the rank's to report, should it want the port at all.
}

// take claims a port on which nothing listens. If lingering is set, the port may still have an
// earlier job's connections in TIME_WAIT.
func (c *Claims) take(port int, within string, lingering bool) error {
	network, name := "unixgram", fmt.Sprintf("@gorun-port-%d-%.32s", port, within)
	if runtime.GOOS != "linux" { // Only Linux has sockets with a name and no file.
		network, name = "udp", fmt.Sprint("127.0.0.1:", port)
	}
	claim, err := net.ListenPacket(network, name)
	if errors.Is(err, syscall.EADDRINUSE) {
		return errClaimed
	} else if err != nil {
		return err
	}
	if err := tryBind(port, lingering); err != nil {
		_ = claim.Close()
		return err
	}
	if c.held == nil {
		c.held = map[int]io.Closer{}
	}
	c.held[port] = claim
	return nil
}

// Release gives up all the ports.
func (c *Claims) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, claim := range c.held {
		_ = claim.Close()
	}
	c.held = nil
}

// tryBind binds a port on every address. It does not listen, so that a job on
// one machine never opens a port to the network.
func tryBind(port int, reuse bool) error {
	syscall.ForkLock.RLock() // No child may inherit the socket.
	defer syscall.ForkLock.RUnlock()
	var address syscall.Sockaddr = &syscall.SockaddrInet6{Port: port}
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM, 0)
	if err == nil {
		_ = syscall.SetsockoptInt(fd, syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY, 0)
	} else {
		address = &syscall.SockaddrInet4{Port: port}
		fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	}
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(fd) }()
	if reuse {
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	return syscall.Bind(fd, address)
}
