package transport

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
)

func TestAControlListenerServesOnlyItsKey(t *testing.T) {
	var served atomic.Int32
	listener, err := ListenControl(false, func(conn net.Conn) {
		served.Add(1)
		_, _ = io.WriteString(conn, "welcome")
	})
	if err != nil {
		t.Fatal(err)
	}
	wrong := listener.Key
	wrong.Secret = "another job's"
	if _, err := wrong.Dial(t.Context()); !errors.Is(err, ErrNoListener) {
		t.Errorf("with another key: %v", err)
	}
	conn, err := listener.Key.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if said, _ := io.ReadAll(conn); string(said) != "welcome" || served.Load() != 1 {
		t.Errorf("heard %q, and %d callers were served", said, served.Load())
	}
	listener.Close()
	if _, err := listener.Key.Dial(t.Context()); !errors.Is(err, ErrNoListener) {
		t.Errorf("after Close: %v", err)
	}
}
