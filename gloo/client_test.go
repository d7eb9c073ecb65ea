package gloo

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

// testLink joins a client to a store by two queues, which a test drains as it likes.
type testLink struct {
	client   *client
	peer     *Peer
	up, down [][]byte
}

func newTestLink(store *Store) *testLink {
	l := &testLink{}
	l.client = newClient(func(data []byte) { l.up = append(l.up, data) })
	l.peer = store.Connect(func(data []byte) { l.down = append(l.down, data) })
	return l
}

func deliver(t *testing.T, queue *[][]byte, receive func([]byte) error) {
	t.Helper()
	if len(*queue) > 0 {
		data := (*queue)[0]
		*queue = (*queue)[1:]
		if err := receive(data); err != nil {
			t.Fatal(err)
		}
	}
}

// Members meet in one scope again and again, while ranks and messages move at
// random speeds. Only a barrier before each DELETE holds them together.
func TestNoMemberReadsAnotherRound(t *testing.T) {
	const rounds = 4
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		scope := []string{"global", "global_process_set_hash_1"}[seed%2]
		size := 1 + random.IntN(5)
		store := plannedStore(make([]string, size)...)

		// Each actor takes a step when it is picked. Some are picked far more often.
		var actors []func()
		add := func(step func()) {
			for range 1 << random.IntN(6) {
				actors = append(actors, step)
			}
		}
		links := make([]*testLink, 1+random.IntN(3))
		for i := range links {
			l := newTestLink(store)
			links[i] = l
			add(func() { deliver(t, &l.up, l.peer.Receive) })
			add(func() { deliver(t, &l.down, l.client.receive) })
		}
		var atBarrier [rounds]int
		finished := 0
		for member := range size {
			c := links[random.IntN(len(links))].client
			next, _ := iter.Pull(func(yield func(struct{}) bool) {
				until := func(holds func() bool) {
					for yield(struct{}{}) && !holds() {
					}
				}
				await := func(a *answer) *answer {
					until(func() bool { return a.status != 0 })
					return a
				}
				own := strconv.Itoa(member)
				for round := range rounds {
					value := []byte{byte(round)}
					read := func(key string) bool {
						a := await(c.watch(scope, key))
						if a.status == http.StatusOK && a.value[0] != value[0] {
							t.Errorf("seed %d: in round %d member %d read %s of round %d", seed, round, member, key, a.value[0])
						}
						return a.status == http.StatusOK
					}
					await(c.ask(message{Op: opPut, Scope: scope, Key: "rank_" + own, Value: value}))
					for i := range member {
						read(fmt.Sprint("rank_", i))
					}
					await(c.ask(message{Op: opPut, Scope: scope, Key: own, Value: value}))
					for i := range size {
						until(func() bool { return read(strconv.Itoa(i)) })
						if !read(strconv.Itoa(i)) {
							t.Errorf("seed %d: in round %d key %d vanished from member %d", seed, round, i, member)
						}
					}
					atBarrier[round]++
					until(func() bool { return atBarrier[round] == size })
					await(c.ask(message{Op: opDelete, Scope: scope, Key: own}))
				}
				finished++
			})
			add(func() { next() })
		}
		for step := 0; finished < size; step++ {
			if step > 1e6 || t.Failed() {
				t.Fatalf("seed %d: stuck or failed after %d steps", seed, step)
			}
			actors[random.IntN(len(actors))]()
		}
		for _, l := range links {
			if len(l.client.cache)+len(l.client.calls) > 0 {
				t.Fatalf("seed %d: a relay still holds %v and %v", seed, l.client.cache, l.client.calls)
			}
		}
		if scope == "global" && store.used+len(store.scopes) > 0 {
			t.Fatalf("seed %d: the store still counts %d bytes in %d scopes", seed, store.used, len(store.scopes))
		}
	}
}

func TestOnlyPolledKeysAreHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var peer *Peer
		c := newClient(func(data []byte) { _ = peer.Receive(data) })
		peer = plannedStore("a", "a", "a").Connect(func(data []byte) { _ = c.receive(data) })
		time.AfterFunc(holdTime/2, func() { c.ask(message{Op: opPut, Scope: "global", Key: "1"}) })
		for _, want := range []struct {
			key    string
			status int
			after  time.Duration
		}{{"rank_1", 404, 0}, {"1", 200, holdTime / 2}, {"2", 404, holdTime}} {
			start := time.Now()
			status, _ := c.read(context.Background(), "global", want.key)
			if took := time.Since(start); status != want.status || took != want.after {
				t.Errorf("%s: got %d after %s, want %d after %s", want.key, status, took, want.status, want.after)
			}
		}
	})
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	l := newTestLink(NewStore())
	for _, data := range [][]byte{
		nil, {0xff}, []byte("text"), message{}.encode(), message{Op: 99, Status: 200}.encode(),
		message{Op: opReply, ID: 7, Status: 200}.encode(), message{Op: opValue, Key: "0", Status: 200}.encode(),
	} {
		if l.peer.Receive(data) == nil || l.client.receive(data) == nil {
			t.Errorf("%q was accepted", data)
		}
	}
}
