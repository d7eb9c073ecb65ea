package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// admitWait bounds how long a caller may take to prove itself.
	admitWait = time.Minute
	// chosen is the byte with which an agent picks one of its connections.
	chosen = 'G'
)

var errOtherJob = errors.New("the other end belongs to another job")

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
	config, err := gangTLS(secret)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	g := &Gang{listener: listener, config: config, ticket: secret + "." + place, arrivals: make(chan Stream)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	go func() {
		for g.ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				go g.admit(conn)
			} else {
				sleep(g.ctx, 50*time.Millisecond) // out of descriptors, for now
			}
		}
	}()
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

func (g *Gang) admit(raw net.Conn) {
	// Closing the TLS layer instead could block on a silent peer.
	hangUp := func() { _ = raw.Close() }
	ctx, cancel := context.WithTimeout(g.ctx, admitWait)
	defer cancel()
	stop := context.AfterFunc(ctx, hangUp)
	conn := tls.Server(raw, g.config)
	var first [1]byte
	if _, err := io.ReadFull(conn, first[:]); !stop() || err != nil || first[0] != chosen {
		hangUp()
		return
	}
	outlastOutages(raw)
	route := Route{Via: ViaGang, Address: raw.RemoteAddr().(*net.TCPAddr).IP.String()}
	select {
	case g.arrivals <- newStream(route, conn, conn, strings.NewReader(""), hangUp):
	case <-g.ctx.Done():
		hangUp()
	}
}

// gangTLS derives one key from the secret, which both ends must prove to hold.
func gangTLS(secret string) (*tls.Config, error) {
	seed := sha256.Sum256([]byte(secret))
	key := ed25519.NewKeyFromSeed(seed[:])
	public := key.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		return nil, fmt.Errorf("making the job's certificate: %w", err)
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection pins the key instead
		VerifyConnection: func(state tls.ConnectionState) error {
			if !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errOtherJob
			}
			return nil
		},
	}, nil
}
