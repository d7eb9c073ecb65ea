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

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

// handshakeWait bounds a connection and its handshake, at both ends.
const handshakeWait = 5 * time.Second

// ErrNoListener matches the error of Dial if the listener's machine says that it has gone.
var ErrNoListener = errors.New("nothing listens there any more")

// A Key is all that is needed to connect to a ControlListener. It is as secret as a password.
type Key struct {
	Secret string `json:"secret"`
	Host   string `json:"host"`
	Port   int    `json:"port"`
	// Addresses is empty for a listener on loopback.
	Addresses []string `json:"addresses,omitempty"`
}

// A ControlListener is a port at which the holders of its Key reach a running launcher.
type ControlListener struct {
	Key      Key
	listener net.Listener
}

// ListenControl listens on loopback or, if wide, on every address. It calls serve on a
// goroutine of its own for each caller who has the key, and then hangs up.
func ListenControl(wide bool, serve func(net.Conn)) (*ControlListener, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	l, address := &ControlListener{Key: Key{Secret: rand.Text(), Host: host}}, "127.0.0.1:0"
	if wide {
		address = ":0"
		for _, addr := range OwnAddresses() {
			if addr.IsGlobalUnicast() {
				l.Key.Addresses = append(l.Key.Addresses, addr.String())
			}
		}
	}
	l.listener, err = net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	l.Key.Port = l.listener.Addr().(*net.TCPAddr).Port
	go admit.Serve(l.listener, admit.Few, l.handler(serve))
	return l, nil
}

// Close stops listening. Callers that have proved themselves stay connected.
func (l *ControlListener) Close() { _ = l.listener.Close() }

func (l *ControlListener) handler(serve func(net.Conn)) admit.Handler {
	// Most jobs never have a caller, and need not pay for a certificate.
	configure := sync.OnceValues(func() (*tls.Config, error) { return admit.MutualTLS(l.Key.Secret) })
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

// Here reports whether the listener is on this machine.
func (k Key) Here() bool {
	host, _ := os.Hostname()
	return host == k.Host
}

// Dial tries all of the listener's addresses at once, and returns the first connection
// that proves to lead to it.
func (k Key) Dial(ctx context.Context) (net.Conn, error) {
	names := []string{"127.0.0.1"}
	if !k.Here() {
		if k.Addresses == nil {
			return nil, errors.New("it listens only on loopback")
		}
		// An address that this machine has too, such as docker0's, leads nowhere.
		own := OwnAddresses()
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
	conn, errs := dialFirst(ctx, &tls.Dialer{Config: config}, names, strconv.Itoa(k.Port))
	if conn != nil {
		return conn, nil
	}
	// Only the first name is sure to be that machine: an address may be another's too.
	_, otherProgram := errors.AsType[tls.RecordHeaderError](errs[0])
	if otherProgram || errors.Is(errs[0], admit.ErrOtherJob) || errors.Is(errs[0], syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("port %d: %w", k.Port, ErrNoListener)
	}
	return nil, fmt.Errorf("port %d: %w", k.Port, netCause(errs[0]))
}
