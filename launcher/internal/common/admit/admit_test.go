package admit

import (
	"io"
	"net"
	"testing"
)

func TestOnlyTheOldestUnprovenCallerIsDropped(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	// A caller proves itself with its first byte, and later ones are echoed.
	go Serve(listener, 2, func(conn net.Conn, proven func() bool) {
		defer func() { _ = conn.Close() }()
		if _, err := conn.Read(make([]byte, 1)); err == nil && proven() {
			_, _ = io.Copy(conn, conn)
		}
	})
	call := func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	answers := func(conn net.Conn, text string) bool {
		_, _ = io.WriteString(conn, text)
		_, err := conn.Read(make([]byte, 1))
		return err == nil
	}
	owner := call()
	if !answers(owner, "pe") {
		t.Fatal("the first caller was not served")
	}
	oldest, middle, newest := call(), call(), call()
	if answers(oldest, "") || !answers(middle, "pe") {
		t.Error("a third unproven caller did not displace just the oldest")
	}
	_ = listener.Close()
	if answers(newest, "") || !answers(owner, "e") {
		t.Error("closing the listener did not end just the unproven callers")
	}
}
