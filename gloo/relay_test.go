package gloo

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

// testHost is a relay that is wired straight to a store.
type testHost struct {
	t     testing.TB
	relay *Relay
	// address and prefix are the parts of the URL that workers get from Env.
	address, prefix string

	mu       sync.Mutex
	received []message
}

func newTestHost(t testing.TB, store *Store) *testHost {
	t.Helper()
	h := &testHost{t: t}
	peer := store.Connect(func(data []byte) {
		m, _ := decode(data)
		h.mu.Lock()
		h.received = append(h.received, m)
		relay := h.relay
		h.mu.Unlock()
		if err := relay.Receive(data); err != nil {
			t.Error(err)
		}
	})
	relay, err := ListenRelay(func(data []byte) {
		if err := peer.Receive(data); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		peer.Close()
		_ = relay.Close()
	})
	h.mu.Lock()
	h.relay = relay
	h.mu.Unlock()
	_, addr, _ := strings.Cut(relay.Env()[0], "=")
	_, port, _ := strings.Cut(relay.Env()[1], "=")
	h.address, h.prefix, _ = strings.Cut(addr+":"+port, "/")
	return h
}

// raw sends text on a connection of its own, and returns the reply as "STATUS BODY".
func (h *testHost) raw(text string) string {
	conn, err := net.Dial("tcp", h.address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close() //nolint:errcheck // the reply has been read
	if _, err := io.WriteString(conn, text); err != nil {
		return err.Error()
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	body, _ := io.ReadAll(reply.Body)
	if reply.ContentLength != int64(len(body)) {
		return "no Content-Length"
	}
	return strings.TrimSpace(fmt.Sprintf("%d %s", reply.StatusCode, body))
}

// do sends "METHOD PATH [BODY]" as Horovod's C++ client would.
func (h *testHost) do(request string) string {
	words := append(strings.SplitN(request, " ", 3), "")
	return h.raw(fmt.Sprintf("%s /%s/%s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s",
		words[0], h.prefix, words[1], len(words[2]), words[2]))
}

func (h *testHost) want(request, want string) {
	h.t.Helper()
	if got := h.do(request); got != want {
		h.t.Errorf("%.60s: got %.60q, want %.60q", request, got, want)
	}
}

// count returns how many of the store's messages to this host match.
func (h *testHost) count(match func(message) bool) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(h.received), func(m message) bool { return !match(m) }))
}

func plannedStore(hostOfRank ...string) *Store {
	store := NewStore()
	store.Reset(hostfile.Place(hostOfRank))
	return store
}

func TestProtocol(t *testing.T) {
	const set = "global_process_set_hash_5f"
	// Each step is "HOST REQUEST -> REPLY", in a job of one rank on a and one on b.
	for name, steps := range map[string][]string{
		"a value reaches another host": {
			"b GET global/rank_0 -> 404", "a PUT global/rank_0 x -> 200", "b GET global/rank_0 -> 200 x",
		},
		"an empty value is a value": {
			"a PUT local_a/0 -> 200", "a GET local_a/0 -> 200", "a PUT any/key -> 200", "b GET any/key -> 200",
		},
		"bytes are kept as they are": {
			"a PUT local_::1/a%20b?c \x00\xff\r\n. -> 200", "b GET local_::1/a%20b?c -> 200 \x00\xff\r\n.",
		},
		"a value can be replaced": {
			"a PUT global/0 x -> 200", "b GET global/0 -> 200 x", "a PUT global/0 y -> 200", "b GET global/0 -> 200 y",
		},
		"a polled key that never comes is missing": {"a GET global/1 -> 404"},
		"a planned scope empties when all its members are done": {
			"a PUT cross_0/rank_0 a -> 200", "a PUT cross_0/0 x -> 200", "b GET cross_0/rank_0 -> 200 a",
			"a DELETE cross_0/0 -> 200", "a DELETE cross_0/0 -> 200", "b GET cross_0/0 -> 200 x",
			"b DELETE cross_0/1 -> 200", "b GET cross_0/rank_0 -> 404", "b GET cross_0/0 -> 404",
		},
		"elsewhere a DELETE removes its key": {
			"a PUT any/x 1 -> 200", "a PUT any/y 2 -> 200", "b DELETE any/x -> 200", "b DELETE any/x -> 200",
			"a GET any/x -> 404", "a GET any/y -> 200 2", "b PUT any/x 3 -> 200", "a GET any/y -> 200 2",
		},
		"so it does in a process set": {
			"a PUT " + set + "/0 x -> 200", "b PUT " + set + "/1 y -> 200", "b GET " + set + "/0 -> 200 x",
			"a DELETE " + set + "/0 -> 200", "b GET " + set + "/0 -> 404", "a GET " + set + "/1 -> 200 y",
		},
		"a slow rank's DELETE does not touch a fast rank's next round": {
			"a PUT global/0 old -> 200", "b PUT global/1 old -> 200", "a GET global/1 -> 200 old",
			"a DELETE global/0 -> 200", "a PUT global/0 new -> 200", "a GET global/1 -> 404",
			"b DELETE global/1 -> 200", "b PUT global/1 new -> 200",
			"b GET global/0 -> 200 new", "a GET global/1 -> 200 new",
		},
		"malformed requests": {
			"a GET global -> 400", "a GET global/ -> 400", "a GET /0 -> 400", "a GET global/0/1 -> 400",
			"a PUT global/\xff x -> 400", "a POST global/0 x -> 405",
			"a GET any/" + strings.Repeat("k", maxPath) + " -> 414",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := plannedStore("a", "b")
			hosts := map[byte]*testHost{'a': newTestHost(t, store), 'b': newTestHost(t, store)}
			for _, step := range steps {
				request, want, _ := strings.Cut(step[2:], " -> ")
				hosts[step[0]].want(request, want)
			}
		})
	}
}

func TestRequestWithoutTheSecretIsRefused(t *testing.T) {
	store := plannedStore("a", "b")
	a, b := newTestHost(t, store), newTestHost(t, store)
	a.want("PUT global/0 x", "200")
	if !strings.HasPrefix(a.address, "127.0.0.1:") {
		t.Errorf("the relay is at %s, not on loopback", a.address)
	}
	for _, prefix := range []string{"", "/", "/:" + a.relay.port, "/" + a.prefix[1:], "/" + b.relay.secret + ":" + a.relay.port} {
		for _, method := range []string{"GET", "PUT", "DELETE"} {
			if got := a.raw(method + " " + prefix + "/global/0 HTTP/1.1\r\nHost: x\r\n\r\n"); got != "403" {
				t.Errorf("%s under %q: got %q, want 403", method, prefix, got)
			}
		}
	}
	a.want("GET global/0", "200 x")
}

func TestSizesAreBounded(t *testing.T) {
	store := NewStore()
	store.capacity = maxValue + 4096
	h := newTestHost(t, store)
	head := "PUT /" + h.prefix + "/any/key HTTP/1.1\r\nHost: x\r\n"
	if got := h.raw(head + "Content-Length: 99999999999\r\n\r\n"); got != "413" {
		t.Errorf("a huge Content-Length: got %q, want 413", got)
	}
	largest := strings.Repeat("v", maxValue)
	if got := h.raw(fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x\r\n%sv\r\n0\r\n\r\n", head, maxValue+1, largest)); got != "400" {
		t.Errorf("too many chunked bytes: got %q, want 400", got)
	}
	h.want("PUT any/first "+largest, "200")
	h.want("PUT any/second "+largest, "507")
	for i := range 100 {
		h.want(fmt.Sprint("GET global/rank_", i), "404")
	}
	if store.used > store.capacity {
		t.Errorf("requests for missing keys took the store to %d bytes of %d", store.used, store.capacity)
	}
	h.want("DELETE any/first", "200")
	h.want("PUT any/second "+largest, "200")
	h.want("GET any/second", "200 "+largest)
}

func TestResetEmptiesStoreAndCaches(t *testing.T) {
	store := plannedStore("a", "b")
	h := newTestHost(t, store)
	h.want("PUT global/rank_1 old", "200")
	h.want("GET global/rank_1", "200 old")
	store.Reset(hostfile.Place([]string{"a"}))
	h.want("GET global/rank_1", "404")
	h.want("PUT global/rank_0 new", "200")
	h.want("DELETE global/0", "200")
	h.want("GET global/rank_0", "404")
}

func TestAbsentNamesThoseWhoAreWaitedFor(t *testing.T) {
	store := plannedStore("a", "a", "a")
	h := newTestHost(t, store)
	for _, step := range []struct {
		request string
		want    []int
	}{
		{"PUT local_a/0 x", nil},
		{"PUT global/rank_1 a", []int{0, 2}},
		{"PUT global/0 x", []int{2}},
		{"PUT global/2 x", nil},
		{"DELETE global/2", nil},
		{"PUT global/rank_2 a", []int{0, 1}},
	} {
		h.want(step.request, "200")
		if got := store.Absent(); !slices.Equal(got, step.want) {
			t.Errorf("after %s: absent %v, want %v", step.request, got, step.want)
		}
	}
}

// meet makes one member's requests for a round of a meeting, but for the DELETE.
func (h *testHost) meet(scope string, member, size int) {
	value := func(i int) string { return strings.Repeat(fmt.Sprintf("%0*d", addressSize, i), size-1) }
	h.want(fmt.Sprintf("PUT %s/rank_%d host", scope, member), "200")
	for i := range member {
		h.do(fmt.Sprintf("GET %s/rank_%d", scope, i))
	}
	h.want(fmt.Sprintf("PUT %s/%d %s", scope, member, value(member)), "200")
	for i := range size {
		if get := fmt.Sprintf("GET %s/%d", scope, i); i != member {
			for h.do(get) == "404" {
			}
			h.want(get, "200 "+value(i))
		}
	}
}

func TestEachValueIsSentToAHostOnce(t *testing.T) {
	store := plannedStore("a", "a", "a", "b", "b", "b")
	hosts := []*testHost{newTestHost(t, store), newTestHost(t, store)}
	var ranks sync.WaitGroup
	for rank := range 6 {
		ranks.Go(func() { hosts[rank/3].meet("global", rank, 6) })
	}
	ranks.Wait()
	for i, h := range hosts {
		if got := h.count(func(m message) bool { return len(m.Value) >= addressSize }); got != 6 {
			t.Errorf("host %d was sent %d values for 6 keys", i, got)
		}
	}
}

func TestWorkerEnv(t *testing.T) {
	got := strings.Join(WorkerEnv(hostfile.Slot{Host: "b", Rank: 5, Size: 9, LocalRank: 2, LocalSize: 3, CrossRank: 1, CrossSize: 4}), " ")
	want := "HOROVOD_HOSTNAME=b HOROVOD_RANK=5 HOROVOD_SIZE=9 HOROVOD_LOCAL_RANK=2 HOROVOD_LOCAL_SIZE=3 HOROVOD_CROSS_RANK=1 HOROVOD_CROSS_SIZE=4"
	if got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}
