package stdin

import (
	"context"
	"io"
	"slices"
	"sync"
)

// Window is the most bytes that are on their way to a rank, or wait there unread.
const Window = 2 << 20

// Feeder is the launcher's end. It passes its input to one rank at a time.
type Feeder struct {
	source source
	// start begins to look ahead in the source. A job that starts no rank never calls it.
	start func()

	mu      sync.Mutex
	changed sync.Cond
	// unread holds the bytes that were seen in the source, but that no rank has read. ended says that
	// no more will follow.
	unread []byte
	ended  bool
	// send is nil while no rank reads.
	send func([]byte)
}

// NewFeeder returns a Feeder that stops looking into from when ctx ends.
func NewFeeder(ctx context.Context, from io.Reader) *Feeder {
	f := &Feeder{source: open(from)}
	f.changed.L = &f.mu
	f.start = sync.OnceFunc(func() { go f.lookAhead(ctx) })
	context.AfterFunc(ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.changed.Broadcast()
	})
	return f
}

// Attach sends the input to a rank, from the first byte that no rank has read. Send must
// neither wait nor keep its argument, which is empty at the end of the input. Nil detaches the rank.
func (f *Feeder) Attach(send func([]byte)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.send = send
	f.pass(f.unread)
	f.start()
}

// Read records that the rank has read n more bytes.
func (f *Feeder) Read(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n = min(n, len(f.unread))
	if n > 0 {
		f.source.take(n)
		f.unread = f.unread[n:]
		f.changed.Broadcast()
	}
}

func (f *Feeder) pass(data []byte) {
	if f.send == nil {
		return
	}
	for chunk := range slices.Chunk(data, chunkSize) {
		f.send(chunk)
	}
	if f.ended {
		f.send(nil)
	}
}

func (f *Feeder) lookAhead(ctx context.Context) {
	most := Window - chunkSize
	if f.source.headOnly() {
		most = 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for !f.ended && ctx.Err() == nil {
		if len(f.unread) > most {
			f.changed.Wait()
			continue
		}
		f.mu.Unlock()
		seen, err := f.source.look(ctx)
		f.mu.Lock()
		f.unread = append(f.unread, seen...)
		f.ended = err != nil
		f.pass(seen)
	}
}
