package output

import (
	"errors"
	"io"
	"sync"
	"syscall"
	"time"
)

// A screen is one destination that streams take turns to write to: a pipe, a file, or
// a terminal that takes no escape sequences. Its last row may be unfinished, and then
// belongs to one stream.
type screen struct {
	w        io.Writer
	holds    bool // unfinished lines wait for their end; a log file takes them at once
	terminal bool

	mu       sync.Mutex // also guards the screen's streams
	batch    *[]byte    // what the next flush writes
	owner    *stream    // of the unfinished row
	previous byte       // the owner's last byte on the screen
	held     int        // bytes of unfinished lines, over all streams
}

// batches are pooled because 10,000 ranks' log files are 20,000 screens.
var batches = sync.Pool{New: func() any { return new([]byte) }}

// begin takes the screen until flush.
func (sc *screen) begin() {
	sc.mu.Lock()
	sc.batch = batches.Get().(*[]byte)
}

// flush sends everything since begin in one write, and releases the screen.
func (sc *screen) flush() error {
	defer sc.mu.Unlock()
	err := writeAll(sc.w, *sc.batch)
	if cap(*sc.batch) <= 4*longLine {
		*sc.batch = (*sc.batch)[:0]
		batches.Put(sc.batch)
	}
	sc.batch = nil
	return err
}

func (sc *screen) add(text string) { *sc.batch = append(*sc.batch, text...) }

// freshRow ends a stream's unfinished row.
func (sc *screen) freshRow() {
	if s := sc.owner; s != nil {
		sc.add("\n")
		s.ended = s.shown == len(s.row)
		s.shown, sc.owner = 0, nil
	}
}

// say writes lines of gorun's own, or a tool's. A failure is not reported, as
// this is where it would be.
func (sc *screen) say(lines string) {
	sc.begin()
	sc.freshRow()
	sc.add(lines)
	_ = sc.flush()
}

// writeAll survives a console that another process has made non-blocking since
// gorun started, as ssh and Node.js do to the descriptors they inherit.
func writeAll(w io.Writer, data []byte) error {
	for len(data) > 0 {
		n, err := w.Write(data)
		if !errors.Is(err, syscall.EAGAIN) {
			return err
		}
		data = data[n:]
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}
