package transport

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/admit"
)

// handshakeWait bounds a connection and its handshake, at both ends.
const handshakeWait = 5 * time.Second

// ErrShut matches the error of Knock if the door's machine says that it has gone.
var ErrShut = errors.New("nothing listens there any more")

// A Key is all that is needed to come in by a Door. It is as secret as a password.
type Key struct {
	Secret string `json:"secret"`
	Host   string `json:"host"`
	Port   int    `json:"port"`
	// Addresses is empty for a door on loopback.
	Addresses []string `json:"addresses,omitempty"`
}

// A Door is a port at which the holders of its Key reach a running launcher.
type Door struct {
	Key      Key
	listener net.Listener
}

// OpenDoor listens on loopback or, if wide, on every address. It calls serve on a
// goroutine of its own for each caller who has the key, and then hangs up.
func OpenDoor(wide bool, serve func(net.Conn)) (*Door, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	d, address := &Door{Key: Key{Secret: rand.Text(), Host: host}}, "127.0.0.1:0"
	if wide {
		address = ":0"
		for _, addr := range ownAddresses() {
			if addr.IsGlobalUnicast() {
				d.Key.Addresses = append(d.Key.Addresses, addr.String())
			}
		}
	}
	if d.listener, err = net.Listen("tcp", address); err != nil {
		return nil, err
	}
	d.Key.Port = d.listener.Addr().(*net.TCPAddr).Port
	go admit.Serve(d.listener, admit.Few, d.handler(serve))
	return d, nil
}

// Close shuts the port. Those who are in stay.
func (d *Door) Close() { _ = d.listener.Close() }

func (d *Door) handler(serve func(net.Conn)) admit.Handler {
	// Most jobs never have a caller, and need not pay for a certificate.
	configure := sync.OnceValues(func() (*tls.Config, error) { return admit.MutualTLS(d.Key.Secret) })
	return func(raw net.Conn, proven func() bool) {
		defer func() { _ = raw.Close() }()
		config, err := configure()
		if err != nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), handshakeWait)
		defer cancel()
		conn := tls.Server(raw, config)
		if conn.HandshakeContext(ctx) == nil && proven() {
			serve(conn)
		}
	}
}

// Here reports whether the door is on this machine.
func (k Key) Here() bool {
	host, _ := os.Hostname()
	return host == k.Host
}

// Knock tries all of the door's addresses at once, and returns the first connection
// that proves to lead to it.
func (k Key) Knock(ctx context.Context) (net.Conn, error) {
	names := []string{"127.0.0.1"}
	if !k.Here() {
		if k.Addresses == nil {
			return nil, errors.New("it listens only on loopback")
		}
		// An address that this machine has too, such as docker0's, leads nowhere.
		own := ownAddresses()
		names = append([]string{k.Host}, slices.DeleteFunc(slices.Clone(k.Addresses), func(address string) bool {
			return slices.ContainsFunc(own, func(a netip.Addr) bool { return a.String() == address })
		})...)
	}
	config, err := admit.MutualTLS(k.Secret)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeWait)
	defer cancel()
	opened, errs := make(chan net.Conn, len(names)), make([]error, len(names))
	var tries sync.WaitGroup
	for i, name := range names {
		tries.Go(func() {
			var conn net.Conn
			if conn, errs[i] = (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", net.JoinHostPort(name, strconv.Itoa(k.Port))); errs[i] == nil {
				opened <- conn
				cancel()
			}
		})
	}
	tries.Wait()
	for len(opened) > 1 {
		_ = (<-opened).Close()
	}
	if len(opened) == 1 {
		return <-opened, nil
	}
	// Only the first name is sure to be that machine: an address may be another's too.
	_, otherProgram := errors.AsType[tls.RecordHeaderError](errs[0])
	if otherProgram || errors.Is(errs[0], admit.ErrOtherJob) || errors.Is(errs[0], syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("port %d: %w", k.Port, ErrShut)
	}
	return nil, fmt.Errorf("port %d: %w", k.Port, netCause(errs[0]))
}
