// Package queue owns a first-in, first-out queue whose producers never wait.
// It keeps a stuck console or a busy loop from stalling a connection's reader;
// its users bound what they put in by other means.
package queue

import "sync"

// Queue has any number of producers and one consumer.
type Queue[T any] struct {
	mu    sync.Mutex
	items []T
	ready chan struct{}
}

// New returns an empty queue.
func New[T any]() *Queue[T] {
	return &Queue[T]{ready: make(chan struct{}, 1)}
}

// Put adds an item.
func (q *Queue[T]) Put(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	Wake(q.ready)
}

// Wake leaves a value in a channel that has room for one, unless it holds one already.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Ready delivers a value when Take may have something to return.
func (q *Queue[T]) Ready() <-chan struct{} { return q.ready }

// Take removes and returns all items, oldest first.
func (q *Queue[T]) Take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}
