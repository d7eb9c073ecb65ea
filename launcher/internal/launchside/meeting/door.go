package meeting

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

// This file has both ends of a guest's arrival: TLS, a request and an answer. After
// those, the connection speaks package wire's protocol.

// arrivalWait bounds all of that, at both ends.
const arrivalWait = 10 * time.Second

type request struct {
	// Version is wire's.
	Version int
	Application
	Proof []byte
}

type answer struct {
	// Refusal reads on from "b was turned away:".
	Refusal string
	Proof   []byte
}

// A refusal is not worth another try.
type refusal struct{ error }

// A door is the chair's port. It may be shut and opened again.
type door struct {
	port   int
	secret secret
	config *tls.Config

	mu       sync.Mutex
	listener net.Listener
}

func openDoor(ctx context.Context, t Terms) (*door, error) {
	// TLS only serves to encrypt. It is the proofs that say who is who.
	config, err := admit.AnonymousTLS()
	if err != nil {
		return nil, err
	}
	d := &door{port: t.Port, secret: findSecret(ctx, t.Environ, true), config: config}
	_, err = d.open()
	return d, err
}

// open reports whether the door had been shut, and so needs a new call of admit.
func (d *door) open() (opened bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listener != nil {
		return false, nil
	}
	d.listener, err = net.Listen("tcp", ":"+strconv.Itoa(d.port))
	if err != nil {
		return false, fmt.Errorf("cannot wait for the other hosts on port %d: %w; choose another port, or end the job that has it", d.port, cause(err))
	}
	return true, nil
}

// shut leaves those who are in. A job of one host has a nil door.
func (d *door) shut() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listener != nil {
		_ = d.listener.Close()
		d.listener = nil
	}
}

// admit serves callers in the background until the door is shut.
func (d *door) admit(h *Hall) {
	d.mu.Lock()
	listener := d.listener
	d.mu.Unlock()
	if listener == nil {
		return
	}
	go admit.Serve(listener, admit.Few, func(raw net.Conn, keep func() bool) {
		if !d.receive(h, tls.Server(raw, d.config), keep) {
			_ = raw.Close()
		}
	})
}

// receive reports whether the caller got a seat. It calls keep once the request is whole,
// since the number of seats bounds the callers from then on.
func (d *door) receive(h *Hall, conn *tls.Conn, keep func() bool) bool {
	_ = conn.SetDeadline(time.Now().Add(arrivalWait)) // a failure shows in the read
	var q request
	if readValue(conn, &q) != nil || !IsName(q.Name) || !keep() {
		return false
	}
	s := &seat{Application: q.Application, proven: d.secret.proves(q.Proof, conn, byGuest)}
	var a answer
	switch {
	case !s.proven && d.secret.required:
		a.Refusal = "it lacks the job's " + SecretVariable
	case q.Version != wire.Version:
		a.Refusal = "its gorun is of another version"
	default:
		a.Refusal = h.reserve(s)
	}
	if s.proven {
		a.Proof = d.secret.proof(conn, byChair)
	}
	err := writeValue(conn, a)
	if a.Refusal != "" {
		h.turnedAway(q.Name, a.Refusal)
		return false
	}
	return h.greet(s, link{conn, conn.NetConn()}, err)
}

// knock asks the chair for a seat, once.
func knock(ctx context.Context, t Terms) (_ *Guest, err error) {
	ctx, cancel := context.WithTimeout(ctx, arrivalWait)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", t.endpoint())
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
	conn := tls.Client(raw, &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}) // see openDoor
	if conn.Handshake() != nil {
		return nil, errors.New("what listens there is not gorun; PyTorch's torchrun cannot be mixed with gorun's")
	}
	own := findSecret(ctx, t.Environ, false)
	var a answer
	err = writeValue(conn, request{wire.Version, t.Application, own.proof(conn, byGuest)})
	if err == nil {
		err = readValue(conn, &a)
	}
	proven := own.proves(a.Proof, conn, byChair)
	switch {
	case err != nil:
		return nil, cause(err)
	case a.Refusal != "":
		return nil, refusal{fmt.Errorf("%s turned %s away: %.200s", t.chairName(), t.Name, a.Refusal)}
	case !proven && own.required:
		return nil, refusal{fmt.Errorf("%s lacks this host's %s; give every host the same", t.chairName(), SecretVariable)}
	}
	return newGuest(t, link{conn, raw}, proven), nil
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

// link is a transport.Stream between the chair and a guest.
type link struct {
	io.ReadWriter
	// raw is what is closed, as closing the TLS layer could wait for a silent peer.
	raw net.Conn
}

func (l link) Close() error         { return l.raw.Close() }
func (link) Route() transport.Route { return transport.Route{Via: "meeting"} }
func (link) Stderr() string         { return "" }
