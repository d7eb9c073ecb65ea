package wire

import (
	"crypto/rand"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"time"
)

// ErrSilent ends a connection whose other side has not been heard from.
var ErrSilent = errors.New("silent")

// Beats is the number of beats in a time-out. Silence is counted in beats rather
// than read from a clock, so that a process that was itself suspended does not
// blame the other side.
const Beats = 20

// Rest returns how many beats go by between heartbeats in a job of that many
// hosts. They are all that an idle launcher spends its time on.
func Rest(hosts int) int { return min(hosts/128, 4) }

// KeepAlive sends heartbeats until the connection closes, and fails it with
// ErrSilent after an outage longer than s.Timeout. While nothing arrives it calls
// reachable once a beat, to ask whether a Beacon has got through.
func (c *Conn) KeepAlive(s Settings, reachable func() bool) {
	beat, every := max(s.Timeout/Beats, time.Millisecond), 1+max(s.Rest, 0)
	// An outage can begin just before a heartbeat, and end just after one.
	patience := Beats + 2*every
	// TCP's next attempt comes at worst after twice the outage.
	maxSilence := 2 * patience
	silent, unreachable := 0, 0
	for n := 1; ; n++ {
		// All connections beat together, so that an idle launcher wakes once.
		now := time.Now()
		select {
		case <-c.closed:
			return
		case <-time.After(now.Truncate(beat).Add(beat).Sub(now)):
		}
		if n%every == 0 {
			c.Send(ping{})
		}
		silent, unreachable = silent+1, unreachable+1
		if c.heard.Swap(false) {
			silent, unreachable = 0, 0
		} else if silent > Beats/3 && reachable() {
			unreachable = 0
		}
		if unreachable >= patience || silent >= maxSilence {
			c.Fail(ErrSilent)
			return
		}
	}
}

// Beacon is a UDP port on which an agent echoes a token.
//
// TCP doubles its pause after each failed retransmission, so an outage of 55 s
// silences a connection for 100. An echo shows both sides that the outage is
// over and the connection worth waiting for. Where UDP does not get through,
// the time-out counts the connection's silence alone.
type Beacon struct {
	Port  int
	Token string
}

// ListenBeacon serves a Beacon until c closes. Its function reports whether the
// launcher has called since it was last asked.
func (c *Conn) ListenBeacon() (Beacon, func() bool) {
	var called atomic.Bool
	reachable := func() bool { return called.Swap(false) }
	socket, err := net.ListenUDP("udp", nil)
	if err != nil {
		return Beacon{}, reachable
	}
	b := Beacon{Port: socket.LocalAddr().(*net.UDPAddr).Port, Token: rand.Text()}
	go func() {
		<-c.closed
		_ = socket.Close()
	}()
	go func() {
		packet := make([]byte, len(b.Token)+1)
		for {
			n, from, err := socket.ReadFromUDP(packet)
			if err != nil {
				return
			}
			if string(packet[:n]) == b.Token {
				called.Store(true)
				_, _ = socket.WriteToUDP(packet[:n], from) // the launcher calls again
			}
		}
	}()
	return b, reachable
}

// Call reports whether the beacon on host answers within timeout.
func (b Beacon) Call(host string, timeout time.Duration) bool {
	if b.Port == 0 || host == "" {
		return false
	}
	deadline := time.Now().Add(timeout)
	socket, err := (&net.Dialer{Deadline: deadline}).Dial("udp", net.JoinHostPort(host, strconv.Itoa(b.Port)))
	if err != nil {
		return false
	}
	defer func() { _ = socket.Close() }()
	_ = socket.SetDeadline(deadline)
	_, _ = socket.Write([]byte(b.Token)) // a failure shows as no echo
	packet := make([]byte, len(b.Token)+1)
	n, _ := socket.Read(packet)
	return string(packet[:n]) == b.Token
}
