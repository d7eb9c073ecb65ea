package transport

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
)

func TestADoorOpensOnlyToItsKey(t *testing.T) {
	var served atomic.Int32
	door, err := OpenDoor(false, func(conn net.Conn) {
		served.Add(1)
		_, _ = io.WriteString(conn, "welcome")
	})
	if err != nil {
		t.Fatal(err)
	}
	wrong := door.Key
	wrong.Secret = "another job's"
	if _, err := wrong.Knock(t.Context()); !errors.Is(err, ErrShut) {
		t.Errorf("with another key: %v", err)
	}
	conn, err := door.Key.Knock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if said, _ := io.ReadAll(conn); string(said) != "welcome" || served.Load() != 1 {
		t.Errorf("heard %q, and %d callers were served", said, served.Load())
	}
	door.Close()
	if _, err := door.Key.Knock(t.Context()); !errors.Is(err, ErrShut) {
		t.Errorf("after Close: %v", err)
	}
}
