package netprobe

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

const (
	// A token is two secrets of this size: the dialler's knock, and the answer.
	secretSize = 16
	// maxCallers bounds the connections that a Responder holds. The oldest makes
	// room, so that callers who say nothing cannot shut out a peer.
	maxCallers = 256
)

// Responder proves to the job's other hosts that an address leads to this one.
// It says nothing to a caller that lacks the token.
type Responder struct {
	listener net.Listener
	info     Info
	done     chan struct{}
}

// Listen starts a Responder on a free port of every address.
func Listen() (*Responder, error) {
	info, err := Describe()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return nil, fmt.Errorf("listen for the network probe: %w", err)
	}
	info.Port, info.Token = listener.Addr().(*net.TCPAddr).Port, make([]byte, 2*secretSize)
	_, _ = rand.Read(info.Token) // documented never to fail
	r := &Responder{listener: listener, info: info, done: make(chan struct{})}
	go r.serve()
	return r, nil
}

// Info describes this host to the launcher.
func (r *Responder) Info() Info { return r.info }

// Close stops listening and hangs up on every caller.
func (r *Responder) Close() {
	_ = r.listener.Close()
	<-r.done
}

func (r *Responder) serve() {
	defer close(r.done)
	var callers []net.Conn
	for {
		conn, err := r.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil { // out of descriptors, for now
			time.Sleep(50 * time.Millisecond)
			continue
		}
		if callers = append(callers, conn); len(callers) > maxCallers {
			_ = callers[0].Close()
			callers = callers[1:]
		}
		go r.answer(conn)
	}
	for _, conn := range callers {
		_ = conn.Close()
	}
}

func (r *Responder) answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(patience))
	knock := make([]byte, secretSize)
	if _, err := io.ReadFull(conn, knock); err == nil && subtle.ConstantTimeCompare(knock, r.info.Token[:secretSize]) == 1 {
		_, _ = conn.Write(r.info.Token[secretSize:])
	}
}
