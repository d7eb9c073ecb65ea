package netprobe

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

// A token is two secrets of this size: the one that the dialler sends, and the answer.
const secretSize = 16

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
	go func() {
		defer close(r.done)
		admit.Serve(listener, admit.Few, r.answer)
	}()
	return r, nil
}

// Info describes this host to the launcher.
func (r *Responder) Info() Info { return r.info }

// Close stops listening and hangs up on every caller.
func (r *Responder) Close() {
	_ = r.listener.Close()
	<-r.done
}

// answer never counts a caller as proven, as it hangs up right after the proof.
func (r *Responder) answer(conn net.Conn, _ func() bool) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(checkTimeout))
	proof := make([]byte, secretSize)
	if _, err := io.ReadFull(conn, proof); err == nil && subtle.ConstantTimeCompare(proof, r.info.Token[:secretSize]) == 1 {
		_, _ = conn.Write(r.info.Token[secretSize:])
	}
}
