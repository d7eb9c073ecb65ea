package gloo

import (
	"bufio"
	"encoding/base64"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/test/cluster"
)

// registration is the pickle of ({"lo": [("127.0.0.1", 4660)]}, b"key").
const registration = "\x80\x05}\x8c\x02lo]\x8c\x09127.0.0.1M\x34\x12\x86asC\x03key\x86."

func encoded(pickle string) string { return base64.StdEncoding.EncodeToString([]byte(pickle)) }

func TestDecodeService(t *testing.T) {
	if s, err := decodeService([]byte(encoded(registration))); err != nil || s.Port != 4660 || string(s.key) != "key" {
		t.Errorf("got %+v, %v", s, err)
	}
	for name, value := range map[string]string{
		"nothing":      "",
		"not base64":   "!!!!",
		"cut short":    encoded(registration[:20]),
		"a call":       encoded("cbuiltins\nprint\n(Vhello\ntR."),
		"no addresses": encoded("}C\x03key\x86."),
		"an empty key": encoded(strings.Replace(registration, "\x03key", "\x00", 1)),
		"a text key":   encoded(strings.Replace(registration, "C\x03", "\x8c\x03", 1)),
		"port 0":       encoded(strings.Replace(registration, "\x34\x12", "\x00\x00", 1)),
		"a huge claim": encoded("\x96\xff\xff\xff\xff\xff\xff\xff\x7f"),
		"deep nesting": encoded(")" + strings.Repeat("\x85", 40_000) + "."),
		"too long":     encoded(strings.Repeat("N0", maxRegistration) + registration),
	} {
		if s, err := decodeService([]byte(value)); err == nil {
			t.Errorf("%s: got %+v, want an error", name, s)
		}
	}
}

func FuzzDecodeService(f *testing.F) {
	f.Add(registration)
	f.Fuzz(func(t *testing.T, pickle string) {
		if s, err := decodeService([]byte(encoded(pickle))); err == nil && (s.Port < 1 || s.Port > 65535 || len(s.key) == 0) {
			t.Errorf("accepted %+v", s)
		}
	})
}

func TestElasticStoreHoldsRequestsForRanks(t *testing.T) {
	asked, refused := make(chan Worker), make(chan error, 1)
	store := NewElasticStore(Hooks{
		Ready:      func(id Worker) { asked <- id },
		Registered: func(_ Worker, _ Service, err error) { refused <- err },
	})
	h := newTestHost(t, store)
	go func() {
		id := <-asked
		store.Reset(nil)
		store.Assign(hostfile.Slot{Host: id.Host, LocalRank: id.LocalRank, Rank: 5, Size: 9, LocalSize: 3, CrossRank: 1, CrossSize: 4})
		store.Dismiss(<-asked)
	}()
	h.want("GET rank_and_size/2001:db8::1:2", "200 5,9,2,3,1,4")
	h.want("GET rank_and_size/a:0", "200 -1,-1,-1,-1,-1,-1")
	for _, key := range []string{"a", "7", ":0", "a:", "a:-1", "a:x"} {
		h.want("GET rank_and_size/"+key, "400")
	}
	h.want("PUT worker_addresses/a:0 junk", "400")
	if <-refused == nil {
		t.Error("the hook was not told that junk was refused")
	}
}

func TestHorovodsServiceHearsANotice(t *testing.T) {
	python := cluster.Tool(t, "horovod/bin/python")
	services := make(chan Service, 1)
	h := newTestHost(t, NewElasticStore(Hooks{Registered: func(id Worker, s Service, err error) {
		if err != nil || id != (Worker{"a", 1}) {
			t.Errorf("%v registered with %v", id, err)
		}
		services <- s
	}}))
	worker := exec.CommandContext(t.Context(), python, "-u", "-c", `
import sys
from horovod.runner.elastic.worker import WorkerNotificationManager
manager = WorkerNotificationManager()
manager.register_listener(type("Listener", (), {"on_hosts_updated": staticmethod(print)}))
manager.init()
print("listening")
sys.stdin.read()`)
	worker.Env = append(h.relay.Env(), "HOROVOD_HOSTNAME=a", "HOROVOD_LOCAL_RANK=1")
	stdin, _ := worker.StdinPipe()
	stdout, _ := worker.StdoutPipe()
	worker.Stderr = t.Output()
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = stdin.Close(), worker.Wait() }()
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		t.Fatal("the worker did not register")
	}

	notice := Notice{Service: <-services, Timestamp: 1 << 33, Change: Added | Removed}
	conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(notice.Service.Port))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close() //nolint:errcheck // the reply has been read
	_, _ = conn.Write(notice.Request())
	reply, _ := io.ReadAll(conn)
	if err := notice.CheckReply(reply); err != nil {
		t.Fatal(err)
	}
	lines.Scan()
	if lines.Text() != "8589934592 3" {
		t.Errorf("the worker heard %q", lines.Text())
	}
	if notice.CheckReply(reply[:len(reply)-1]) == nil || notice.CheckReply(nil) == nil {
		t.Error("a damaged reply was accepted")
	}
}
