// Package tcpstore is the server side of PyTorch's TCPStore, the key-value store through which
// ranks find each other. It owns no socket: its caller gives each client's requests to Serve.
//
// A request is one byte for the operation, and then its arguments. Numbers are in the machine's
// byte order, and a key or a value follows its 64-bit length. The protocol has neither a version
// nor a way to report an error, so a client that breaks it or a limit is hung up on.
package tcpstore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// These limits are at least those of PyTorch's own server, which has none for the total.
const (
	maxKey = 64 << 10
	// maxRequest bounds the keys and values of one request, and maxTotal those of the store. Each
	// counts for overhead bytes more than its length.
	maxRequest = 256 << 20
	maxTotal   = 4 << 30
	overhead   = 64
)

// ErrLimit matches the error of a client that asked for more than the store allows.
var ErrLimit = errors.New("more than the store allows")

// tested lists the releases whose real client has been run against this package. Those before
// 2.2 number the operations differently, and a later one may add any.
var tested = []string{"2.4", "2.5", "2.6", "2.7", "2.8", "2.9", "2.10", "2.13", "2.14"}

// Serves reports whether the store is known to work with a version of PyTorch, such as
// "2.5.1+cu124".
func Serves(version string) bool {
	return slices.ContainsFunc(tested, func(release string) bool { return strings.HasPrefix(version, release+".") })
}

// Store holds the keys of one attempt. It is safe for concurrent use.
type Store struct {
	mu sync.Mutex
	// The bytes of a value are never overwritten, so a reply may refer to them after the lock
	// is released.
	values map[string][]byte
	queues map[string][][]byte
	// waiting has the clients that wait for each key, in the order in which they came.
	waiting map[string][]*client
	// room is how many more bytes the store may hold.
	room int64
}

// New returns an empty store.
func New() *Store {
	return &Store{values: map[string][]byte{}, queues: map[string][][]byte{}, waiting: map[string][]*client{}, room: maxTotal}
}

// The caller of each of the following methods holds the lock.

// charge takes bytes from the room that is left, or gives them back if it is negative.
func (s *Store) charge(bytes int) error {
	if int64(bytes) > s.room {
		return fmt.Errorf("keys and values of over %d GiB are %w", maxTotal>>30, ErrLimit)
	}
	s.room -= int64(bytes)
	return nil
}

func cost(key string, value []byte) int { return len(key) + len(value) + 2*overhead }

// put stores a value, and wakes nobody.
func (s *Store) put(key string, value []byte) error {
	more := cost(key, value)
	if old, has := s.values[key]; has {
		more -= cost(key, old)
	}
	if err := s.charge(more); err != nil {
		return err
	}
	s.values[key] = value
	return nil
}

func (s *Store) set(key string, value []byte) error {
	if err := s.put(key, value); err != nil {
		return err
	}
	s.wake(key, len(s.waiting[key]))
	return nil
}

// compareSet returns the key's value afterwards. For a key that stays absent that is the
// expected value, as PyTorch's clients have come to rely on.
func (s *Store) compareSet(key string, expected, desired []byte) ([]byte, error) {
	switch current, has := s.values[key]; {
	case bytes.Equal(current, expected):
		return desired, s.set(key, desired)
	case has:
		return current, nil
	}
	return expected, nil
}

// add keeps a counter as decimal text, which is how a client reads it with a get. It wakes nobody.
func (s *Store) add(key string, amount int64) (int64, error) {
	if text, has := s.values[key]; has {
		before, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
		if err != nil {
			return 0, fmt.Errorf("it added to the key %.100q, whose value is no number", key)
		}
		amount += before
	}
	return amount, s.put(key, strconv.AppendInt(nil, amount, 10))
}

func (s *Store) remove(key string) (removed int64) {
	value, has := s.values[key]
	if !has {
		return 0
	}
	s.room += int64(cost(key, value))
	delete(s.values, key)
	return 1
}

// push wakes one client, as only one can take the value.
func (s *Store) push(key string, value []byte) error {
	if err := s.charge(cost(key, value)); err != nil {
		return err
	}
	s.queues[key] = append(s.queues[key], value)
	s.wake(key, min(1, len(s.waiting[key])))
	return nil
}

// pop takes the first value of a queue that is not empty.
func (s *Store) pop(key string) []byte {
	queue := s.queues[key]
	value := queue[0]
	queue[0], s.queues[key] = nil, queue[1:]
	if len(queue) == 1 {
		delete(s.queues, key)
	}
	s.room += int64(cost(key, value))
	return value
}

// absent returns those of the keys that have neither a value nor a queue.
func (s *Store) absent(keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool {
		_, has := s.values[key]
		return has || len(s.queues[key]) > 0
	})
}

// await has a client told once each of the keys has been written. A client has one wait at a time.
func (s *Store) await(c *client, keys []string) error {
	s.forget(c)
	if len(keys) == 0 {
		c.reply([]byte{stopWaiting})
	}
	for _, key := range keys {
		if c.awaited[key] {
			continue
		}
		if err := s.charge(cost(key, nil)); err != nil {
			return err
		}
		c.awaited[key], s.waiting[key] = true, append(s.waiting[key], c)
	}
	return nil
}

// wake counts a key as written for the first n clients that wait for it.
func (s *Store) wake(key string, n int) {
	for _, c := range s.waiting[key][:n] {
		delete(c.awaited, key)
		s.room += int64(cost(key, nil))
		if len(c.awaited) == 0 {
			c.reply([]byte{stopWaiting})
		}
	}
	s.setWaiting(key, s.waiting[key][n:])
}

// forget ends a client's wait, and tells it nothing.
func (s *Store) forget(c *client) {
	for key := range c.awaited {
		s.room += int64(cost(key, nil))
		s.setWaiting(key, slices.DeleteFunc(s.waiting[key], func(other *client) bool { return other == c }))
	}
	clear(c.awaited)
}

func (s *Store) setWaiting(key string, clients []*client) {
	if len(clients) == 0 {
		delete(s.waiting, key)
	} else {
		s.waiting[key] = clients
	}
}
