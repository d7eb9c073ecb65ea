package site

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
)

// portsWanted counts a host's ports: the master's, then one for each rank under
// TFConfig, and last the one for JAX's coordinator.
func (r Request) portsWanted() int {
	n := 1
	if r.TFConfig {
		n += r.Host.Slots
	}
	if r.JAX {
		n++
	}
	return n
}

// freePorts picks from below the range that Linux gives to outgoing
// connections, one of which could otherwise take a port before its rank does.
func freePorts(n int) ([]int, error) {
	const lowest, highest = 20000, 32767
	var ports []int
	var err error
	for tries := 0; len(ports) < n; tries++ {
		if tries > 100+10*n {
			return nil, fmt.Errorf("found no free port from %d to %d: %w", lowest, highest, err)
		}
		port := lowest + rand.IntN(highest-lowest+1)
		if err = tryPort(port); err == nil && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	return ports, nil
}

// tryPort binds a port on every address. It does not listen, so that a job on
// one machine never opens a port to the network.
func tryPort(port int) error {
	syscall.ForkLock.RLock() // no child may inherit the socket
	defer syscall.ForkLock.RUnlock()
	var address syscall.Sockaddr = &syscall.SockaddrInet6{Port: port}
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM, 0)
	if err == nil {
		_ = syscall.SetsockoptInt(fd, syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY, 0)
	} else if fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0); err == nil {
		address = &syscall.SockaddrInet4{Port: port}
	} else {
		return err
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.Bind(fd, address)
}
