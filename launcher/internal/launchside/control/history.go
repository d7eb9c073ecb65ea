package control

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A history is what a job has printed.
type history interface {
	put(record.Chunk)
	// read is as record.Log.Read.
	read(from, last int64, emit func(record.Chunk) error) (int64, error)
	// save has the log hold all that it is to keep so far, and reports whether it does.
	save(record.Log) bool
}

// chunker returns a function that turns events into chunks. A rank's output stays as it
// was printed, so that whoever reads it can choose the ranks and the form.
func chunker(look output.Console, put func(record.Chunk)) func(event.Event) {
	stamped := func(stamp record.Stamp, stderr bool, data []byte) {
		stamp.Time = time.Now().UnixMilli()
		for part := range slices.Chunk(data, record.MaxData) {
			put(record.Chunk{Stderr: stderr, Data: part, Stamp: &stamp})
		}
		if stamp.Last {
			put(record.Chunk{Stamp: &stamp})
		}
	}
	own := &sink{func(data []byte) { stamped(record.Stamp{}, true, slices.Clone(data)) }}
	look.ShowRanks, look.Stdout, look.Stderr = "none", own, own
	messages := look.Readers()[0]
	printed := map[int]bool{}
	return func(e event.Event) {
		switch e := e.(type) {
		case event.Output:
			printed[e.Source.ID] = true
			stamped(stampOf(e.Source), e.Stderr, e.Data)
		case event.OutputEnded:
			if printed[e.Source.ID] {
				delete(printed, e.Source.ID)
				stamp := stampOf(e.Source)
				stamp.Last = true
				stamped(stamp, false, nil)
			}
		case event.Dropped:
			stamped(record.Stamp{Last: true}, false, nil)
		default:
			if messages.Wants(e) {
				messages.Read(e)
			}
		}
	}
}

func stampOf(s *event.Source) record.Stamp {
	return record.Stamp{Process: s.ID + 1, Rank: s.Slot.Rank, LocalRank: s.Slot.LocalRank, Host: s.Slot.Host, Service: s.Service}
}

// sourceOf is the reverse of stampOf, as far as the console needs.
func sourceOf(stamp *record.Stamp) *event.Source {
	s := &event.Source{ID: stamp.Process - 1, Service: stamp.Service}
	s.Slot.Rank, s.Slot.LocalRank, s.Slot.Host = stamp.Rank, stamp.LocalRank, stamp.Host
	return s
}

type sink struct{ write func([]byte) }

func (s *sink) Write(data []byte) (int, error) {
	s.write(data)
	return len(data), nil
}

// kept is a detached job's history, in its log.
type kept struct {
	log    record.Log
	writer *record.LogWriter
}

func (k kept) put(c record.Chunk)   { k.writer.Put(c) }
func (k kept) save(record.Log) bool { return k.writer.Sync() }

func (k kept) read(from, last int64, emit func(record.Chunk) error) (int64, error) {
	return k.log.Read(from, last, emit)
}

// recentBytes bounds a foreground job's history.
const recentBytes = 4 << 20

// recent is a foreground job's history, in memory.
type recent struct {
	// ending is used only by save.
	ending record.Ending

	mu     sync.Mutex
	chunks []record.Chunk
	// start and end are the positions that the chunks span, and bytes their memory.
	start, end, bytes int64
}

func memoryOf(c record.Chunk) int64 {
	const overhead = 128
	return overhead + int64(cap(c.Data))
}

func (r *recent) put(c record.Chunk) {
	size := c.Size()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end += size
	c.Next = r.end
	r.chunks, r.bytes = append(r.chunks, c), r.bytes+memoryOf(c)
	for r.bytes > recentBytes && len(r.chunks) > 1 {
		r.start, r.bytes = r.chunks[0].Next, r.bytes-memoryOf(r.chunks[0])
		r.chunks[0] = record.Chunk{}
		r.chunks = r.chunks[1:]
	}
}

// after returns the chunks that end after a position, and within the last bytes if that
// is above 0. Gap is where they start if some that were asked for are no longer kept, or 0.
func (r *recent) after(from, last int64) (_ []record.Chunk, gap int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last > 0 {
		from = max(from, r.end-last)
	}
	if from < r.start {
		gap = r.start
	}
	i, _ := slices.BinarySearchFunc(r.chunks, from+1, func(c record.Chunk, next int64) int { return cmp.Compare(c.Next, next) })
	return slices.Clone(r.chunks[i:]), gap
}

func (r *recent) read(from, last int64, emit func(record.Chunk) error) (int64, error) {
	chunks, gap := r.after(from, last)
	if gap > 0 {
		chunks = slices.Insert(chunks, 0, record.Gap(gap))
	}
	for _, c := range chunks {
		if err := emit(c); err != nil {
			return from, err
		}
		from = c.Next
	}
	return from, nil
}

func (r *recent) save(log record.Log) bool {
	chunks, _ := r.after(0, record.EndingBytes)
	r.ending.Log = log
	return r.ending.Save(chunks) == nil
}
