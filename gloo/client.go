package gloo

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// holdTime is how long a GET waits for a key that its sender would poll for.
// Gloo checks its own time-out only between polls, so this must be short.
const holdTime = 500 * time.Millisecond

// A client is a relay's view of the store. It caches the keys of meshes, even missing ones, so
// that a host asks for each key once however many ranks it has.
type client struct {
	send func([]byte)

	mu     sync.Mutex
	lastID uint64
	calls  map[uint64]*answer
	cache  map[string]map[string]*answer // by scope and key
}

// An answer is something that the store has said or will say. Its other fields
// are fixed once ready is closed.
type answer struct {
	ready  chan struct{}
	status int
	value  []byte
	// next is set for a missing key whose value the store will send.
	next *answer
}

func newClient(send func([]byte)) *client {
	return &client{send: send, calls: map[uint64]*answer{}, cache: map[string]map[string]*answer{}}
}

func newAnswer() *answer {
	return &answer{ready: make(chan struct{})}
}

func (a *answer) give(status int, value []byte) {
	a.status, a.value = status, value
	close(a.ready)
}

func (a *answer) wait(ctx context.Context) bool {
	select {
	case <-a.ready:
		return true
	case <-ctx.Done():
		return false
	}
}

// call sends a request to the store and waits for the reply.
func (c *client) call(ctx context.Context, m message) (status int, value []byte) {
	a := c.ask(m)
	if !a.wait(ctx) {
		return http.StatusServiceUnavailable, nil
	}
	return a.status, a.value
}

// read returns a key of a mesh, from the cache if it is there.
func (c *client) read(ctx context.Context, scope, key string) (status int, value []byte) {
	a := c.watch(scope, key)
	if !a.wait(ctx) {
		return http.StatusServiceUnavailable, nil
	}
	if a.next != nil && isPolled(key) {
		ctx, cancel := context.WithTimeout(ctx, holdTime)
		defer cancel()
		if a.next.wait(ctx) {
			a = a.next
		}
	}
	return a.status, a.value
}

func (c *client) ask(m message) *answer {
	a := newAnswer()
	c.mu.Lock()
	c.lastID++
	m.ID = c.lastID
	c.calls[m.ID] = a
	c.mu.Unlock()
	c.send(m.encode())
	return a
}

func (c *client) watch(scope, key string) *answer {
	c.mu.Lock()
	a, cached := c.cache[scope][key]
	if !cached {
		if c.cache[scope] == nil {
			c.cache[scope] = map[string]*answer{}
		}
		a = newAnswer()
		c.cache[scope][key] = a
	}
	c.mu.Unlock()
	if !cached {
		c.send(message{Op: opWatch, Scope: scope, Key: key}.encode())
	}
	return a
}

func (c *client) receive(data []byte) error {
	m, err := decode(data)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	cached := c.cache[m.Scope][m.Key]
	switch {
	case m.Op == opForget:
		for key, a := range c.cache[m.Scope] {
			// An answer that is still to come will be newer than this message.
			if a.status != 0 {
				c.drop(m.Scope, key)
			}
		}
	case m.Status < http.StatusOK || m.Status > 599:
		return fmt.Errorf("rendezvous message: bad status %d", m.Status)
	case m.Op == opReply && c.calls[m.ID] != nil:
		c.calls[m.ID].give(m.Status, m.Value)
		delete(c.calls, m.ID)
	case m.Op == opValue && cached != nil && cached.next != nil:
		c.cache[m.Scope][m.Key] = cached.next
		cached.next.give(m.Status, m.Value)
	case m.Op == opValue && cached != nil && cached.status == 0:
		if m.Once {
			c.drop(m.Scope, m.Key)
		} else if m.Status == http.StatusNotFound {
			cached.next = newAnswer()
		}
		cached.give(m.Status, m.Value)
	default:
		return fmt.Errorf("rendezvous message: operation %d answers no request", m.Op)
	}
	return nil
}

// drop takes a key out of the cache and releases the requests held for it.
func (c *client) drop(scope, key string) {
	if next := c.cache[scope][key].next; next != nil {
		next.give(http.StatusNotFound, nil)
	}
	delete(c.cache[scope], key)
	if len(c.cache[scope]) == 0 {
		delete(c.cache, scope)
	}
}
