package control

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A history is what a job has printed.
type history interface {
	add(event.Event)
	// replay returns more, which emits what q asks for and has not had yet.
	replay(q request, emit func(record.Chunk) error) (more func() error, finish func())
	// sync reports whether all that was added is safe.
	sync() bool
}

// printer returns a function that prints events as the console would, in their order.
func printer(look output.Console, write func(stderr bool, data []byte)) func(event.Event) {
	look.Stdout, look.Stderr = &sink{false, write}, &sink{true, write}
	readers := look.Readers()
	return func(e event.Event) {
		_, dropped := e.(event.Dropped)
		for _, r := range readers {
			if dropped || r.Wants(e) {
				r.Read(e)
			}
		}
	}
}

type sink struct {
	stderr bool
	write  func(stderr bool, data []byte)
}

func (s *sink) Write(data []byte) (int, error) {
	s.write(s.stderr, data)
	return len(data), nil
}

// kept is a detached job's history, in its log.
type kept struct {
	log    record.Log
	writer *record.LogWriter
	print  func(event.Event)
}

// newKept calls grown after each write, as a progress bar's comes with no event.
func newKept(log record.Log, look output.Console, grown func()) (*kept, error) {
	writer, err := log.Create()
	return &kept{log, writer, printer(look, func(stderr bool, data []byte) {
		writer.Add(stderr, data)
		grown()
	})}, err
}

func (k *kept) add(e event.Event) { k.print(e) }
func (k *kept) sync() bool        { return k.writer.Sync() }

func (k *kept) replay(q request, emit func(record.Chunk) error) (func() error, func()) {
	return func() (err error) {
		q.From, err = k.log.Read(q.From, q.Last, emit)
		q.Last = 0
		return err
	}, func() {}
}

// recentBytes bounds a foreground job's history.
const recentBytes = 4 << 20

// recent is a foreground job's history, in memory. It holds the events themselves, so
// that no line is formatted twice unless somebody asks. Positions count events.
type recent struct {
	look output.Console

	mu     sync.Mutex
	events []event.Event
	first  int64
	bytes  int64
}

// weight is roughly the memory that an event holds, or 0 if it prints nothing lasting.
func weight(e event.Event) int64 {
	const overhead = 128
	switch e := e.(type) {
	case event.Output:
		return overhead + int64(cap(e.Data))
	case event.ToolOutput:
		return overhead + int64(len(e.Text))
	case event.Message:
		return overhead + int64(len(e.Text))
	case event.OutputEnded, event.Dropped:
		return overhead
	}
	return 0
}

func (r *recent) add(e event.Event) {
	if weight(e) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events, r.bytes = append(r.events, e), r.bytes+weight(e)
	for r.bytes > recentBytes {
		r.bytes -= weight(r.events[0])
		r.events[0] = nil
		r.events, r.first = r.events[1:], r.first+1
	}
}

func (r *recent) sync() bool { return true }

// since returns the events from a position on, as far as they are kept and within the
// last bytes, and the position of the first.
func (r *recent) since(from, last int64) ([]event.Event, int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := min(max(from-r.first, 0), int64(len(r.events)))
	if last > 0 {
		least := i
		for i = int64(len(r.events)); i > least && last > 0; i-- {
			last -= weight(r.events[i-1])
		}
	}
	return slices.Clone(r.events[i:]), r.first + i
}

func (r *recent) replay(q request, emit func(record.Chunk) error) (func() error, func()) {
	var next atomic.Int64
	next.Store(q.From)
	look := r.look
	look.Timestamps = false // they would be those of the replay
	show := printer(look, func(stderr bool, data []byte) {
		_ = emit(record.Chunk{Stderr: stderr, Data: data, Next: next.Load()}) // a caller that has gone ends the replay
	})
	endLines := func() { show(event.Dropped{}) }
	return func() (err error) {
		events, first := r.since(next.Load(), q.Last)
		if first > next.Load() && q.Last == 0 {
			endLines()
			err = emit(record.Gap(first))
		}
		next.Store(first)
		for _, e := range events {
			next.Add(1)
			show(e)
		}
		q.Last = 0
		return err
	}, endLines
}
