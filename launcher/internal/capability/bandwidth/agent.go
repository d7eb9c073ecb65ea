// Package bandwidth measures TCP's speed between pairs of hosts, and finds the
// hosts that are slow whoever their partner is.
package bandwidth

import (
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

const (
	// window is how long one direction is measured.
	window = 150 * time.Millisecond
	// Patience bounds all of a pair's test.
	Patience = 10 * time.Second
)

// Request asks an agent to serve one test on its address Listen, or else to run
// one against Peer.
type Request struct {
	Listen string
	Peer   Result
}

// Result is where a server waits or, for a test, its slower direction's bytes a second.
type Result struct {
	Address, Token string
	Rate           float64
}

// Answer carries out a Request.
func Answer(r Request) (Result, error) {
	if r.Listen != "" {
		return serve(r.Listen)
	}
	down, err := fetch(r.Peer, 'd')
	if err != nil {
		return Result{}, err
	}
	up, err := fetch(r.Peer, 'u')
	return Result{Rate: min(down, up)}, err
}

// serve takes one connection for each direction, from whoever has the token.
func serve(address string) (Result, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
	if err != nil {
		return Result{}, err
	}
	result := Result{Address: listener.Addr().String(), Token: rand.Text()}
	timer := time.AfterFunc(Patience, func() { _ = listener.Close() })
	var served atomic.Int32
	go admit.Serve(listener, admit.Few, func(conn net.Conn, proven func() bool) {
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(Patience / 2))
		hello := make([]byte, len(result.Token)+1)
		if _, err := io.ReadFull(conn, hello); err != nil || string(hello[1:]) != result.Token || !proven() {
			return
		}
		if served.Add(1) == 2 {
			timer.Reset(0)
		}
		if hello[0] == 'd' {
			flood(conn)
		} else if rate, err := drain(conn); err == nil {
			_ = binary.Write(conn, binary.BigEndian, rate) // The client fails if it gets no rate.
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	return result, nil
}

// fetch measures down from a server ('d') or up to it ('u'). The receiver does the
// counting, as a sender counts what is only in its buffers.
func fetch(server Result, direction byte) (rate float64, err error) {
	conn, err := net.DialTimeout("tcp", server.Address, Patience/2)
	if err != nil {
		return 0, err
	}
	// A reset keeps what is still buffered from slowing the next test.
	_ = conn.(*net.TCPConn).SetLinger(0)
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(Patience / 2))
	if _, err := conn.Write(append([]byte{direction}, server.Token...)); err != nil {
		return 0, err
	} else if direction == 'd' {
		return drain(conn)
	}
	go flood(conn)
	err = binary.Read(conn, binary.BigEndian, &rate)
	return rate, err
}

// flood writes until the connection ends.
func flood(conn net.Conn) {
	for block := make([]byte, 256<<10); ; {
		if _, err := conn.Write(block); err != nil {
			return
		}
	}
}

// drain returns the bytes a second that arrive, from the first of them on.
func drain(conn net.Conn) (float64, error) {
	block, total := make([]byte, 256<<10), 0
	if _, err := conn.Read(block); err != nil {
		return 0, err
	}
	for began := time.Now(); ; {
		n, err := conn.Read(block)
		total += n
		if time.Since(began) >= window {
			return float64(total) / time.Since(began).Seconds(), nil
		} else if err != nil {
			return 0, err
		}
	}
}
