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

// Gang receives the agents that one command, such as srun, starts on many hosts.
type Gang struct {
	listener net.Listener
	config   *tls.Config
	ticket   string
	arrivals chan Stream
	ctx      context.Context
	cancel   context.CancelFunc
}

// ListenGang opens a port on all of this machine's addresses. Only holders of
// its ticket are admitted.
func ListenGang() (*Gang, error) {
	listener, place, err := listenForAgents()
	if err != nil {
		return nil, err
	}
	return serveGang(listener, rand.Text(), place)
}

// listenForAgents also returns the public part of a ticket: port and addresses.
func listenForAgents() (net.Listener, string, error) {
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", ":0")
	if err != nil {
		return nil, "", fmt.Errorf("opening a port for the agents: %w", err)
	}
	names := []string{"127.0.0.1"}
	for _, addr := range ownAddresses() {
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

func serveGang(listener net.Listener, secret, place string) (*Gang, error) {
	config, err := admit.MutualTLS(secret)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	g := &Gang{listener: listener, config: config, ticket: secret + "." + place, arrivals: make(chan Stream)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	go admit.Serve(listener, admit.Many, g.receive)
	return g, nil
}

// Ticket returns the secret and the addresses that DialBack needs, using only
// the characters [A-Za-z0-9_.-]. Keep it off command lines.
func (g *Gang) Ticket() string { return g.ticket }

// Accept waits for the next agent.
func (g *Gang) Accept(ctx context.Context) (Stream, error) {
	select {
	case s := <-g.arrivals:
		return s, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-g.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close shuts the port. Streams that were accepted stay open.
func (g *Gang) Close() {
	g.cancel()
	_ = g.listener.Close()
}

func (g *Gang) receive(raw net.Conn, proven func() bool) {
	// Closing the TLS layer instead could block on a silent peer.
	hangUp := func() { _ = raw.Close() }
	_ = raw.SetDeadline(time.Now().Add(admitWait)) // A failure shows in the read.
	conn := tls.Server(raw, g.config)
	var first [1]byte
	if _, err := io.ReadFull(conn, first[:]); err != nil || first[0] != chosen || !proven() {
		hangUp()
		return
	}
	_ = raw.SetDeadline(time.Time{})
	outlastOutages(raw)
	route := Route{Via: ViaGang, Address: raw.RemoteAddr().(*net.TCPAddr).IP.String()}
	select {
	case g.arrivals <- newStream(route, conn, conn, strings.NewReader(""), hangUp):
	case <-g.ctx.Done():
		hangUp()
	}
}
