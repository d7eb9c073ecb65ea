package tcpstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// encode writes a byte as an operation, an int as a number and a string as a key or a value.
func encode(parts ...any) (data []byte) {
	for _, part := range parts {
		switch part := part.(type) {
		case byte:
			data = append(data, part)
		case int:
			data = binary.NativeEndian.AppendUint64(data, uint64(part))
		case string:
			data = append(append(data, encode(len(part))...), part...)
		}
	}
	return data
}

func play(s *Store, requests []byte) error {
	return s.Serve(struct {
		io.Reader
		io.Writer
	}{io.MultiReader(bytes.NewReader(greeting), bytes.NewReader(requests)), io.Discard}, func() {})
}

func TestTheRealClientGetsWhatPyTorchsServerGives(t *testing.T) {
	for _, python := range append(filepath.SplitList(os.Getenv("GORUN_TEST_TORCH_PYTHONS")), cluster.Tool(t, "torch/bin/python")) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		go func(s *Store) {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() {
					_ = s.Serve(conn, func() {})
					_ = conn.Close()
				}()
			}
		}(New())
		var stderr strings.Builder
		client := exec.CommandContext(t.Context(), python, "testdata/client.py", fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
		client.Stderr = &stderr
		version, err := client.Output()
		_ = listener.Close()
		if err != nil || !Serves(string(version)) {
			t.Errorf("%s, with PyTorch %s: %v\n%s", python, version, err, &stderr)
		}
		t.Logf("PyTorch %s", version)
	}
}

func TestOnlyTestedVersionsAreServed(t *testing.T) {
	for version, want := range map[string]bool{"2.5.1+cu124": true, "2.10.0a0+b558c98": true, "2.1.0": false, "2.15.0": false, "2.40.0": false, "": false} {
		if Serves(version) != want {
			t.Errorf("%q: want %v", version, want)
		}
	}
}

func TestAClientIsDroppedAtALimit(t *testing.T) {
	value := strings.Repeat("v", 600)
	for name, requests := range map[string][]byte{
		"key":     encode(byte(opGet), maxKey+1),
		"value":   encode(byte(opSet), "k", -1),
		"request": encode(byte(opMultiSet), 2, "k", "v", "l", maxRequest-overhead),
		"values":  encode(byte(opSet), "k", value, byte(opSet), "l", value),
		"append":  encode(byte(opAppend), "k", value, byte(opAppend), "k", value),
		"queue":   encode(byte(opQueuePush), "k", value, byte(opQueuePush), "k", value),
		"wait":    encode(byte(opWait), 2, value, value+"2"),
	} {
		s := New()
		s.room = 1000
		if err := play(s, requests); !errors.Is(err, ErrLimit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAClientThatDoesNotReadHoldsUpNoOther(t *testing.T) {
	s := New()
	ours, theirs := net.Pipe()
	defer func() { _ = ours.Close() }()
	go func() { _ = s.Serve(theirs, func() {}) }()
	// The pipe has no buffer, so each write returns only when the one before has been carried out.
	for _, request := range [][]byte{greeting, encode(byte(opWait), 1, "k"), encode(byte(opSet), "other", "")} {
		if _, err := ours.Write(request); err != nil {
			t.Fatal(err)
		}
	}
	if err := play(s, encode(byte(opSet), "k", "v", byte(opGet), "k")); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	reply := []byte{0xff}
	if _, err := ours.Read(reply); err != nil || reply[0] != stopWaiting {
		t.Errorf("got %v, %v", reply, err)
	}
}

// Whatever a client sends, it leaves no wait behind, and the store knows what it holds.
func FuzzServe(f *testing.F) {
	f.Add(encode(byte(opSet), "k", "1", byte(opAdd), "k", 2, byte(opAppend), "k", "x", byte(opCompareSet), "k", "3x", "", byte(opDelete), "k", byte(opListKeys)))
	f.Add(encode(byte(opWait), 3, "a", "b", "a", byte(opQueuePush), "a", "v", byte(opQueuePop), "a", byte(opCancelWait), byte(opBarrier), "b", 2))
	f.Add(encode(byte(opMultiSet), 1, "k", "v", byte(opMultiGet), 2, "k", "l", byte(opCheck), 0, byte(opAdd), "k", 1, byte(99)))
	f.Fuzz(func(t *testing.T, requests []byte) {
		const room = 2000
		s := New()
		s.room = room
		_ = play(s, requests)
		held := 0
		for key, value := range s.values {
			held += cost(key, value)
		}
		for key, queue := range s.queues {
			for _, value := range queue {
				held += cost(key, value)
			}
		}
		if len(s.waiting) > 0 || s.room < 0 || s.room != int64(room-held) {
			t.Errorf("%d keys are awaited, %d bytes are held, and %d are left", len(s.waiting), held, s.room)
		}
	})
}
