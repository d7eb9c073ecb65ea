package rendezvous

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/admit"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// This file has both ends of the handshake by which a node joins: TLS, a request and an
// answer. After those, the connection speaks package wire's protocol.

// handshakeWait bounds the whole handshake, at both ends.
const handshakeWait = 10 * time.Second

type request struct {
	// Version is the node's wire.Version.
	Version int
	NodeInfo
	credentials
}

type answer struct {
	// Refusal says why the node may not join, in words that can follow "b was turned away:".
	Refusal string
	credentials
}

// A refusal is an error after which dialling again would not help.
type refusal struct{ error }

// A listener is the server's port. It may be closed and opened again.
type listener struct {
	port   int
	secret secret
	tls    *tls.Config

	mu     sync.Mutex
	socket net.Listener
}

func listen(ctx context.Context, c Config) (*listener, error) {
	// TLS only serves to encrypt. It is the proofs that say who is who.
	config, err := admit.AnonymousTLS()
	if err != nil {
		return nil, err
	}
	l := &listener{port: c.Port, secret: findSecret(ctx, c.Environ, true), tls: config}
	_, err = l.open()
	return l, err
}

// open reports whether the port had been closed, and so needs a new call of serve.
func (l *listener) open() (opened bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket != nil {
		return false, nil
	}
	l.socket, err = net.Listen("tcp", ":"+strconv.Itoa(l.port))
	if err != nil {
		return false, fmt.Errorf("cannot wait for the other hosts on port %d: %w; choose another port, or end the job that has it", l.port, cause(err))
	}
	return true, nil
}

// close stops listening, but the nodes that have joined stay connected. In a job of one host,
// the listener is nil.
func (l *listener) close() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket != nil {
		_ = l.socket.Close()
		l.socket = nil
	}
}

// serve accepts nodes in the background until the port is closed.
func (l *listener) serve(s *Server) {
	l.mu.Lock()
	socket := l.socket
	l.mu.Unlock()
	if socket == nil {
		return
	}
	go admit.Serve(socket, admit.Few, func(raw net.Conn, keep func() bool) {
		if !l.receive(s, tls.Server(raw, l.tls), keep) {
			_ = raw.Close()
		}
	})
}

// receive reports whether the caller became a member. It calls keep once the request has
// been judged, since the limit on members bounds the callers from then on.
func (l *listener) receive(s *Server, conn *tls.Conn, keep func() bool) bool {
	_ = conn.SetDeadline(time.Now().Add(handshakeWait)) // a failure shows in the read
	var q request
	if readValue(conn, &q) != nil || !IsName(q.Name) {
		return false
	}
	ctx, self := context.Background(), handshaker{l.secret, s.config.Environ, conn, byServer, byNode}
	if self.secret.late {
		self.secret = findSecret(ctx, self.environ, true)
	}
	var a answer
	if !self.secret.proves(q.Proof, conn, byNode) { // A caller who has the secret needs no more.
		a.credentials = self.credentials(ctx)
	}
	proven, objection := self.judge(ctx, a.credentials, q.credentials)
	if !keep() {
		return false
	}
	m := &member{NodeInfo: q.NodeInfo, proven: proven}
	switch {
	case q.Version != wire.Version:
		a.Refusal = "its gorun is of another version"
	case objection != "":
		a.Refusal = "it " + objection
	default:
		a.Refusal = s.reserve(m)
	}
	a.Proof = nil // A stranger could test guesses at the secret against it.
	if proven {
		a.Proof = self.secret.proof(conn, byServer)
	}
	err := writeValue(conn, a)
	if a.Refusal != "" {
		s.turnedAway(q.Name, a.Refusal)
		return false
	}
	return s.greet(m, link{conn, conn.NetConn(), proven}, err)
}

// dial makes one attempt to join the server.
func dial(ctx context.Context, c Config) (_ *Node, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeWait)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", c.endpoint())
	if err != nil {
		return nil, cause(err)
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	defer func() {
		stop()
		if err != nil {
			_ = raw.Close()
		}
	}()
	conn := tls.Client(raw, &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}) // see listen
	if conn.Handshake() != nil {
		return nil, errors.New("what listens there is another program: a job that runs already, or PyTorch's torchrun, which cannot be mixed with gorun's")
	}
	self := handshaker{findSecret(ctx, c.Environ, false), c.Environ, conn, byNode, byServer}
	own := self.credentials(ctx)
	var a answer
	err = writeValue(conn, request{wire.Version, c.NodeInfo, own})
	if err == nil {
		err = readValue(conn, &a)
	}
	switch {
	case err != nil:
		return nil, cause(err)
	case a.Refusal != "" && self.secret.late:
		return nil, fmt.Errorf("this host's home does not answer, and the host was turned away: %.200s", a.Refusal)
	case a.Refusal != "":
		return nil, refusal{fmt.Errorf("%s turned %s away: %.200s", c.serverName(), c.Name, a.Refusal)}
	}
	proven, objection := self.judge(ctx, own, a.credentials)
	if objection != "" {
		return nil, refusal{fmt.Errorf("%s %s", c.serverName(), objection)}
	}
	return newNode(c, link{conn, raw, proven}), nil
}

// cause drops the system call and the addresses from a network's error.
func cause(err error) error {
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err
	} else if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// writeValue sends JSON after its length, whose two bytes bound what a stranger can send.
func writeValue(w io.Writer, value any) error {
	data, err := json.Marshal(value)
	if err == nil && len(data) > math.MaxUint16 {
		err = errors.New("the request is too long")
	}
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...))
	}
	return err
}

func readValue(r io.Reader, into any) error {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return err
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// link is a transport.Stream between the server and a node.
type link struct {
	io.ReadWriter
	// raw is what is closed, as closing the TLS layer could wait for a silent peer.
	raw    net.Conn
	proven bool
}

// maxUnprovenFrame leaves room for the process ids of MaxRanks ranks.
const maxUnprovenFrame = 64 << 10

// MaxFrame is for wire.NewConn.
func (l link) MaxFrame() uint32 {
	if l.proven {
		return wire.MaxFrame
	}
	return maxUnprovenFrame
}

func (l link) Close() error         { return l.raw.Close() }
func (link) Route() transport.Route { return transport.Route{Via: "rendezvous"} }
func (link) Stderr() string         { return "" }
