package output

import (
	"errors"
	"io"
	"sync"
	"syscall"
	"time"
)

const eraseRow = "\r\x1b[K"

// A screen is one destination that streams take turns to write to: a pipe, a
// terminal or a file. Its last row may be unfinished, and then belongs either
// to one stream or to the live line.
type screen struct {
	w        io.Writer
	holds    bool      // unfinished lines wait for their end; a log file takes them at once
	terminal *terminal // nil if w is none
	escapes  bool      // colour and erasing are allowed

	mu       sync.Mutex // also guards the screen's streams
	batch    *[]byte    // what the next flush writes
	owner    *stream    // of the unfinished row
	previous byte       // the owner's last byte on the screen
	held     int        // bytes of unfinished lines, over all streams
	status   string
	drawn    bool // status is on the last row
}

// batches are pooled because 10,000 ranks' log files are 20,000 screens.
var batches = sync.Pool{New: func() any { return new([]byte) }}

func newScreen(w io.Writer, allowEscapes bool) *screen {
	if w == nil {
		w = io.Discard
	}
	t := terminalOf(w)
	return &screen{w: w, holds: true, terminal: t, escapes: t != nil && allowEscapes}
}

// begin takes the screen until flush.
func (sc *screen) begin() {
	sc.mu.Lock()
	sc.batch = batches.Get().(*[]byte)
}

// flush sends everything since begin in one write, and releases the screen.
func (sc *screen) flush() error {
	defer sc.mu.Unlock()
	if sc.status != "" && !sc.drawn && sc.owner == nil {
		sc.add(sc.terminal.fit(sc.status))
		sc.drawn = true
	}
	err := writeAll(sc.w, *sc.batch)
	if cap(*sc.batch) <= 4*longLine {
		*sc.batch = (*sc.batch)[:0]
		batches.Put(sc.batch)
	}
	sc.batch = nil
	return err
}

func (sc *screen) add(text string) { *sc.batch = append(*sc.batch, text...) }

// freshRow puts the cursor at the start of an empty row. A stream's unfinished
// row is erased where it can be drawn again, and else ended. The stream that was
// erased is returned.
func (sc *screen) freshRow() (erased *stream) {
	sc.eraseStatus()
	s := sc.owner
	if s == nil {
		return nil
	}
	if sc.escapes && !s.spilled {
		sc.add(eraseRow)
		erased = s
	} else {
		sc.add("\n")
		s.ended = s.shown == len(s.row)
	}
	s.shown, sc.owner = 0, nil
	return erased
}

// say writes lines of gorun's own, or a tool's. A failure is not reported, as
// this is where it would be.
func (sc *screen) say(lines string) {
	sc.begin()
	if erased := sc.freshRow(); erased != nil {
		erased.showSoon()
	}
	sc.add(lines)
	_ = sc.flush()
}

// setStatus sets the live line, or clears it if text is empty.
func (sc *screen) setStatus(text string) {
	sc.begin()
	if text != sc.status {
		sc.eraseStatus()
		sc.status = text
	}
	_ = sc.flush() // as in say
}

func (sc *screen) eraseStatus() {
	if sc.drawn {
		sc.add(eraseRow)
		sc.drawn = false
	}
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
