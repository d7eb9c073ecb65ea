package event

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// Limits on the bytes that wait for one reader.
const (
	// paceAt is where the ranks' output starts to wait for the reader.
	paceAt = 512 << 10
	// MaxBacklog is where output that could not wait is dropped.
	MaxBacklog = 32 << 20
	// maxQueue is where other events are dropped too.
	maxQueue = 2 * MaxBacklog
)

// Forever is the patience of a reader that must get every line, as the console must.
const Forever = time.Duration(math.MaxInt64)

// A Reader gets events in order, on a goroutine of its own.
type Reader struct {
	// Name is for warnings, as in "the log files". No warning is given about a reader that has no name.
	Name string
	// Wants picks its events. It must be quick, and may be nil for all of them.
	Wants func(Event) bool
	// Read may block.
	Read func(Event)
	// Patience is how long the ranks' output, and the end of the job, wait for one
	// call of Read. If it is zero, they never wait for this reader.
	Patience time.Duration
}

type reader struct {
	Reader
	// arrived wakes its goroutine.
	arrived sync.Cond
	// queue's first event is the one being read, if reading is set.
	queue   []Event
	reading bool
	bytes   int
	// stuck is set while a call of Read has outlasted Patience.
	stuck bool
	// dropping is set from a dropped event to the next one that is queued.
	dropping bool
	// warned is set once the user has been told that it is stuck or missed output.
	warned bool
}

// A Bus gives each reader a bounded queue. It is safe for concurrent use.
type Bus struct {
	mu      sync.Mutex
	readers []*reader
	// room wakes those who wait for readers.
	room sync.Cond
	// held counts the calls of Print that are waiting.
	held int
	// cut is set once output is no longer passed on, and lost is set once a reader with endless patience
	// has missed some.
	cut, lost, closed bool
}

// NewBus returns a bus with no readers.
func NewBus() *Bus {
	b := &Bus{}
	b.room.L = &b.mu
	return b
}

// Subscribe adds a reader of the events from now on. The channel is closed when
// the reader has read its last event, after Close.
func (b *Bus) Subscribe(options Reader) <-chan struct{} {
	r, done := &reader{Reader: options}, make(chan struct{})
	r.arrived.L = &b.mu
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers = append(b.readers, r)
	go func() {
		defer close(done)
		b.serve(r)
	}()
	return done
}

// Publish never waits.
func (b *Bus) Publish(e Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.publish(e)
}

// Print publishes output once its readers have room, which is how a slow reader
// slows the ranks. It does not wait while urgent, which must be quick, returns
// true. Whoever changes the answer of urgent must call Wake.
func (b *Bus) Print(e Event, urgent func() bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	full := func(r *reader) bool { return r.bytes >= paceAt && r.awaited() && r.wants(e) }
	b.held++
	for slices.ContainsFunc(b.readers, full) && !b.cut && !urgent() {
		b.room.Wait()
	}
	b.held--
	b.publish(e)
}

// Wake has waiting calls of Print ask again whether they are urgent.
func (b *Bus) Wake() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.room.Broadcast()
}

// Holding reports whether output is waiting for a reader.
func (b *Bus) Holding() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held > 0
}

// Log returns a logger whose messages become events.
func (b *Bus) Log(level zerolog.Level) zerolog.Logger {
	return zerolog.New(nil).Level(level).Hook(zerolog.HookFunc(func(e *zerolog.Event, level zerolog.Level, text string) {
		b.Publish(Message{level, text})
		e.Discard()
	}))
}

// Flush waits until the readers have read all that was published, or ctx ends. It
// reports whether every line of output has reached those that must have it.
func (b *Bus) Flush(ctx context.Context) (whole bool) {
	defer context.AfterFunc(ctx, b.Wake)()
	b.mu.Lock()
	defer b.mu.Unlock()
	for slices.ContainsFunc(b.readers, b.behind) && ctx.Err() == nil {
		b.room.Wait()
	}
	return !b.lost
}

// behind reports whether Flush must wait for r. After Cut, that is not for a
// write of output alone, which may never return.
func (b *Bus) behind(r *reader) bool {
	return r.awaited() && slices.ContainsFunc(r.queue, func(e Event) bool { return !b.cut || !isStream(e) })
}

// Cut drops the output that is waiting and all that follows, so that the events
// behind it can be read. Its result is that of Flush.
func (b *Bus) Cut() (whole bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cut = true
	for _, r := range b.readers {
		var kept []Event
		missed := false
		for i, e := range r.queue {
			if isStream(e) && r.awaited() {
				b.lost, missed = b.lost || r.Patience == Forever, true
				if i > 0 || !r.reading {
					bytes, _ := weigh(e)
					r.bytes -= bytes
					continue
				}
			}
			kept = append(kept, e)
		}
		r.queue = kept
		if missed {
			b.warn(r, "not waiting for "+r.Name+", which will lack the last output")
		}
	}
	b.room.Broadcast()
	return !b.lost
}

// isStream reports whether an event is part of what a rank or a tool printed.
func isStream(e Event) bool {
	_, output := weigh(e)
	_, end := e.(OutputEnded)
	return output || end
}

// Close lets each reader's goroutine end once its queue is empty.
func (b *Bus) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, r := range b.readers {
		r.arrived.Signal()
	}
}

func (r *reader) wants(e Event) bool { return r.Wants == nil || r.Wants(e) }
func (r *reader) awaited() bool      { return r.Patience > 0 && !r.stuck }

func (b *Bus) publish(e Event) {
	bytes, output := weigh(e)
	for _, r := range b.readers {
		switch {
		case b.closed || !r.wants(e):
		case b.cut && isStream(e) && r.Patience > 0:
			b.lost = b.lost || r.Patience == Forever
		case r.bytes < MaxBacklog || r.bytes < maxQueue && !output:
			r.add(e, bytes)
			r.dropping = r.dropping && !output
		case !r.dropping:
			r.dropping, b.lost = true, b.lost || r.Patience == Forever
			overhead, _ := weigh(Dropped{})
			r.add(Dropped{}, overhead)
			b.warn(r, fmt.Sprintf("%s fell over %d MiB behind, and will lack some output", r.Name, MaxBacklog>>20))
		}
	}
}

func (r *reader) add(e Event, bytes int) {
	r.queue, r.bytes = append(r.queue, e), r.bytes+bytes
	r.arrived.Signal()
}

func (b *Bus) warn(r *reader, text string) {
	if r.Name != "" && !r.warned {
		r.warned = true
		b.publish(Message{zerolog.WarnLevel, text})
	}
}

func (b *Bus) serve(r *reader) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		for len(r.queue) == 0 {
			if b.closed {
				return
			}
			r.arrived.Wait()
		}
		e := r.queue[0]
		r.reading = true
		b.read(r, e)
		bytes, _ := weigh(e)
		r.queue[0] = nil
		r.queue, r.reading, r.stuck = r.queue[1:], false, false
		// Waking every host's goroutine for each event would cost more than the event.
		const low = paceAt / 2
		r.bytes -= bytes
		if len(r.queue) == 0 || b.cut || r.bytes < low && r.bytes+bytes >= low {
			b.room.Broadcast()
		}
	}
}

// read calls Read without the lock, and marks the reader while that takes too long.
func (b *Bus) read(r *reader, e Event) {
	if r.Patience > 0 && r.Patience != Forever {
		returned := false
		watchdog := time.AfterFunc(r.Patience, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if !returned {
				r.stuck = true
				b.warn(r, fmt.Sprintf("writing %s has been blocked for %v, so gorun goes on without waiting for that", r.Name, r.Patience))
				b.room.Broadcast()
			}
		})
		defer func() {
			returned = true
			watchdog.Stop()
		}()
	}
	b.mu.Unlock()
	defer b.mu.Lock()
	r.Read(e)
}
