package output

import (
	"bytes"
	"time"
)

// These limit unfinished lines. A line that passes them is written in pieces, and is broken
// only if another stream prints between two of those.
const (
	maxLine  = 16 << 20
	maxHeld  = 64 << 20  // all of a screen's lines together,
	longLine = 256 << 10 // beyond which each may still be this long
)

// These say how long a stream must pause before its unfinished row is shown.
const (
	barDelay    = 20 * time.Millisecond
	promptDelay = 200 * time.Millisecond
)

// maxPrompt is the longest unfinished line that a terminal shows early.
const maxPrompt = 1 << 10

// A stream is one rank's stdout or stderr on one screen. It deals in rows: a
// line, or one frame of a progress bar that redraws itself with carriage returns.
type stream struct {
	screen *screen
	prefix label

	row     []byte // the unfinished row
	shown   int    // how much of it is on the screen's last row
	bar     bool   // a carriage return came before it
	spilled bool   // its beginning is on the screen and no longer in row
	ended   bool   // all of it was shown, and then given a newline to make way
	timer   *time.Timer
}

func (s *stream) Write(chunk []byte) error {
	sc := s.screen
	sc.begin()
	sc.held -= len(s.row)
	if s.ended {
		chunk = s.skipEnding(chunk)
	}
	if len(chunk) > 0 {
		s.take(chunk)
	}
	sc.held += len(s.row)
	return sc.flush()
}

// take draws the rows that chunk finishes and keeps the rest.
func (s *stream) take(chunk []byte) {
	previous := s.lastByte()
	if start := lastRow(previous, chunk); start >= 0 {
		if start > 0 {
			previous = chunk[start-1]
		}
		s.draw(chunk[:start])
		s.resetRow(previous == '\r')
		chunk = chunk[start:]
	}
	if len(chunk) == 0 {
		return
	}
	size := len(s.row) + len(chunk)
	if !s.screen.holds || s.spilled && s.screen.owner == s ||
		size > maxLine || size > longLine && s.screen.held+size > maxHeld {
		s.draw(chunk)
		s.resetRow(s.bar)
		s.spilled = true
		return
	}
	s.row = append(s.row, chunk...)
	s.showSoon()
}

// lastByte returns the row's last byte so far, or 0 if it has none.
func (s *stream) lastByte() byte {
	switch {
	case len(s.row) > 0:
		return s.row[len(s.row)-1]
	case s.screen.owner == s:
		return s.screen.previous
	}
	return 0
}

// skipEnding drops the end of a row that has been given a newline already.
// If the row turns out to go on instead, it is drawn again whole.
func (s *stream) skipEnding(chunk []byte) []byte {
	rest := bytes.TrimLeft(chunk, "\r")
	if len(rest) < len(chunk) || s.lastByte() == '\r' {
		s.resetRow(true)
	}
	if len(rest) == 0 {
		return nil
	}
	s.ended = false
	if rest[0] == '\n' {
		s.resetRow(false)
		return rest[1:]
	}
	return rest
}

func (s *stream) resetRow(bar bool) {
	s.row = s.row[:0]
	if cap(s.row) > maxPrompt {
		s.row = nil
	}
	s.shown, s.bar, s.spilled = 0, bar, false
}

// draw adds to the screen's batch what it lacks of the row, and then more.
func (s *stream) draw(more []byte) {
	sc := s.screen
	if len(s.row) == s.shown && len(more) == 0 {
		return
	}
	if sc.owner != s {
		sc.freshRow()
		sc.owner, sc.previous = s, '\n'
	}
	prefix := s.prefix.now()
	for _, data := range [...][]byte{s.row[s.shown:], more} {
		if len(data) > 0 {
			*sc.batch = AppendRows(*sc.batch, prefix, sc.previous, data)
			sc.previous = data[len(data)-1]
		}
	}
	s.shown = len(s.row)
	if sc.previous == '\n' {
		sc.owner = nil
	}
}

// showSoon has the unfinished row shown once the stream pauses, if it is one
// that a person waits for: a progress bar anywhere, or a prompt on a terminal.
// The pause tells these from a line that a read merely cut in two.
func (s *stream) showSoon() {
	delay, wanted := s.showDelay()
	switch {
	case !wanted:
	case s.timer == nil:
		s.timer = time.AfterFunc(delay, s.show)
	default:
		s.timer.Reset(delay)
	}
}

func (s *stream) showDelay() (delay time.Duration, wanted bool) {
	if s.bar || s.lastByte() == '\r' {
		return barDelay, true
	}
	return promptDelay, s.screen.terminal && len(s.row) <= maxPrompt
}

func (s *stream) show() {
	s.screen.begin()
	if _, wanted := s.showDelay(); wanted && !s.ended {
		s.draw(nil)
	}
	_ = s.screen.flush() // the next write reports a broken console
}

// Close prints a last line that had no newline.
func (s *stream) Close() error {
	sc := s.screen
	sc.begin()
	if s.timer != nil {
		s.timer.Stop()
	}
	if !s.ended && (len(s.row) > 0 || sc.owner == s) {
		s.draw([]byte{'\n'})
	}
	sc.held -= len(s.row)
	s.resetRow(false)
	s.row, s.ended = nil, false
	return sc.flush()
}
