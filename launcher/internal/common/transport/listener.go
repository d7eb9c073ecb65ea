package transport

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

const (
	// admitWait bounds how long a caller may take to prove itself.
	admitWait = time.Minute
	// chosen is the byte with which an agent picks one of its connections.
	chosen = 'G'
)

// AgentListener receives the agents that one command, such as srun, starts on many hosts.
type AgentListener struct {
	listener net.Listener
	config   *tls.Config
	ticket   string
	arrivals chan Stream
	ctx      context.Context
	cancel   context.CancelFunc
}

// ListenForAgents opens a port on all of this machine's addresses. Only holders of its ticket
// are admitted.
func ListenForAgents() (*AgentListener, error) {
	listener, place, err := openPort()
	if err != nil {
		return nil, err
	}
	return serveAgents(listener, rand.Text(), place)
}

// openPort returns a listener, and the public part of a ticket: its port and addresses.
func openPort() (net.Listener, string, error) {
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", ":0")
	if err != nil {
		return nil, "", fmt.Errorf("opening a port for the agents: %w", err)
	}
	names := []string{"127.0.0.1"}
	for _, addr := range OwnAddresses() {
		if !addr.IsLoopback() && (addr.Is4() || !addr.IsLinkLocalUnicast()) {
			names = append(names, addr.String())
		}
	}
	if name, err := os.Hostname(); err == nil {
		names = append(names, name)
	}
	port := listener.Addr().(*net.TCPAddr).Port
	return listener, strconv.Itoa(port) + "." + base64.RawURLEncoding.EncodeToString([]byte(strings.Join(names, ","))), nil
}

func serveAgents(listener net.Listener, secret, place string) (*AgentListener, error) {
	config, err := admit.MutualTLS(secret)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	l := &AgentListener{listener: listener, config: config, ticket: secret + "." + place, arrivals: make(chan Stream)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	go admit.Serve(listener, admit.Many, l.receive)
	return l, nil
}

// Ticket returns the secret and the addresses that DialBack needs, using only
// the characters [A-Za-z0-9_.-]. Keep it off command lines.
func (l *AgentListener) Ticket() string { return l.ticket }

// Accept waits for the next agent.
func (l *AgentListener) Accept(ctx context.Context) (Stream, error) {
	select {
	case s := <-l.arrivals:
		return s, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close shuts the port. Streams that were accepted stay open.
func (l *AgentListener) Close() {
	l.cancel()
	_ = l.listener.Close()
}

func (l *AgentListener) receive(raw net.Conn, proven func() bool) {
	// Closing the TLS layer instead could block on a silent peer.
	hangUp := func() { _ = raw.Close() }
	_ = raw.SetDeadline(time.Now().Add(admitWait)) // A failure shows in the read.
	conn := tls.Server(raw, l.config)
	var first [1]byte
	if _, err := io.ReadFull(conn, first[:]); err != nil || first[0] != chosen || !proven() {
		hangUp()
		return
	}
	_ = raw.SetDeadline(time.Time{})
	outlastOutages(raw)
	route := Route{Via: ViaDialBack, Address: raw.RemoteAddr().(*net.TCPAddr).IP.String()}
	select {
	case l.arrivals <- newStream(route, conn, conn, strings.NewReader(""), hangUp):
	case <-l.ctx.Done():
		hangUp()
	}
}
