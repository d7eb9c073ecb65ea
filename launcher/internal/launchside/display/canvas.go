package display

import (
	"bytes"
	"math"
	"slices"
	"time"
	"unicode/utf8"
)

// Limits on what one stream can make gorun hold.
const (
	// maxPlain and maxColumns are where an unfinished line is ended, in bytes for
	// plain text and in columns for any other.
	maxPlain   = 1 << 20
	maxColumns = 16 << 10
	// maxRows is the most that stay open to editing.
	maxRows = 500
	// maxSequence is the longest escape sequence, maxStyle the most colour sequences
	// in force, and maxCluster the longest character with its accents, all in bytes.
	maxSequence = 64 << 10
	maxStyle    = 256
	maxCluster  = 32
)

// A Canvas is the terminal that one stream of one rank believes it has to itself.
// It holds the rows that the stream may still change.
type Canvas struct {
	display *Display
	rank    int
	// order is its place among the live rows.
	order  int
	prefix func() Prefix

	// rows is never empty. The cursor is in rows[y], at x if that row is edited and
	// otherwise at its end.
	rows []*row
	x, y int
	pen  pen
	// entered says that nothing has happened since a newline.
	entered bool
	// reach is how many rows above the last the stream has lately gone back to.
	// Those rows stay together, as one display.
	reach int
	// partial is the start of an escape sequence or of a character.
	partial []byte
	// now and written are the prefix and the time of the latest Write.
	now     Prefix
	written time.Time
}

// Write takes bytes as the rank printed them, cut anywhere.
func (c *Canvas) Write(data []byte) error {
	d := c.display
	d.mu.Lock()
	defer d.mu.Unlock()
	c.take(data)
	if len(d.finished) > 0 || c.prompting() {
		return d.paint()
	}
	d.paintIn(frameDelay)
	return nil
}

// Close leaves the rows down to the cursor on the screen. A shell's prompt would
// have landed on those below it.
func (c *Canvas) Close() error {
	d := c.display
	d.mu.Lock()
	defer d.mu.Unlock()
	c.finishAll()
	delete(d.canvases, c)
	return d.paint()
}

func (c *Canvas) finishAll() {
	if !c.entered && !c.rows[c.y].empty() {
		c.y++
	}
	c.display.finished = append(c.display.finished, c.rows[:c.y]...)
	c.rows, c.x, c.y, c.reach = []*row{c.newRow()}, 0, 0, 0
}

func (c *Canvas) newRow() *row { return &row{owner: c, prefix: c.now} }

func (c *Canvas) prompting() bool { return c.display.prompt.Rank == c.rank }

func (c *Canvas) take(data []byte) {
	c.now, c.written = c.prefix(), time.Now()
	if c.partial != nil {
		data, c.partial = append(c.partial, data...), nil
	}
	for len(data) > 0 {
		n := slices.IndexFunc(data, func(b byte) bool { return b < ' ' && b != '\t' || b == 0x7f })
		switch {
		case n < 0:
			n = c.text(data[:wholeRunes(data)])
		case n > 0:
			c.text(data[:n])
		default:
			n = c.control(data)
		}
		if n == 0 {
			if len(data) <= maxSequence {
				c.partial = bytes.Clone(data)
			}
			break
		}
		data = data[n:]
	}
	if c.entered && !slices.ContainsFunc(c.rows[c.y:], func(r *row) bool { return !r.empty() }) {
		c.reach = 0 // it has moved on from its display
	}
	done := max(0, min(c.y, len(c.rows)-1-c.reach))
	c.display.finished = append(c.display.finished, c.rows[:done]...)
	c.rows, c.y = slices.Delete(c.rows, 0, done), c.y-done
	if len(c.rows) > 1 || !c.rows[0].empty() {
		c.display.canvases[c] = true
	} else {
		delete(c.display.canvases, c)
	}
}

// wholeRunes returns the length of data without a last character that is cut short.
func wholeRunes(data []byte) int {
	for i := len(data) - 1; i >= max(0, len(data)-utf8.UTFMax); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}

func (c *Canvas) text(text []byte) int {
	r := c.rows[c.y]
	if len(text) == 0 {
		return 0
	} else if len(r.plain) > maxPlain || c.x > maxColumns {
		c.newline()
		r = c.rows[c.y]
	}
	if c.entered && !c.editing() {
		*r = row{owner: c} // an ordinary line does not mix with a bar that was left there
	}
	c.entered = false
	if r.begun.IsZero() {
		r.begun = c.written
	}
	r.prefix = c.now
	if !r.edited && c.pen == (pen{}) {
		r.plain = append(r.plain, text...)
	} else {
		c.edit()
		c.x = r.put(c.x, text, c.pen)
	}
	return len(text)
}

// edit returns the cursor's row as cells, and makes x valid.
func (c *Canvas) edit() *row {
	if len(c.rows[c.y].plain) > maxColumns {
		c.newline()
	}
	r := c.rows[c.y]
	c.entered = false
	if !r.edited {
		r.expand()
		c.x = len(r.cells)
	}
	return r
}

// editing says that a line editor, such as readline, has the keyboard.
func (c *Canvas) editing() bool { return c.prompting() && c.display.prompt.Editing }

// span returns the columns that the rank takes for the cursor's row. A line editor
// counts on its text being wrapped. A bar that is too wide for the terminal does not,
// and is better redrawn from its start.
func (c *Canvas) span() (start, end int) {
	if !c.editing() {
		return 0, math.MaxInt32
	}
	columns, rows := c.display.terminal.Size()
	columns = RankSize(columns, rows, c.now).Columns
	start = c.x - c.x%columns
	return start, start + columns
}

// control obeys the control character or sequence at the start of data. It returns
// its length, or 0 if it is cut short.
func (c *Canvas) control(data []byte) int {
	switch data[0] {
	case '\n':
		c.newline()
	case '\r':
		if bytes.HasPrefix(data, []byte("\r\n")) {
			c.newline()
			return 2
		}
		c.edit()
		c.x, _ = c.span()
	case '\b':
		c.edit()
		start, _ := c.span()
		c.x = max(start, c.x-1)
	case '\a':
		c.display.passed = append(c.display.passed, '\a')
	case 0x1b:
		return c.escape(data)
	}
	return 1
}

func (c *Canvas) newline() {
	if _, end := c.span(); end < len(c.rows[c.y].cells) {
		c.x = end
		return
	}
	c.x, c.y = 0, c.y+1
	if c.y == len(c.rows) {
		c.rows = append(c.rows, c.newRow())
	}
	c.entered = true
}

func (c *Canvas) up() {
	c.edit()
	if start, end := c.span(); start > 0 {
		c.x -= end - start
		return
	}
	if c.y == 0 {
		if len(c.rows) >= maxRows {
			return
		}
		c.rows, c.y = slices.Insert(c.rows, 0, c.display.reopen(c)), 1
	}
	c.y--
	c.rows[c.y].expand()
	c.reach = len(c.rows) - 1 - c.y
}

func (c *Canvas) down() {
	c.edit()
	start, _ := c.span()
	if x := c.x - start; len(c.rows) < maxRows {
		c.newline()
		c.rows[c.y].expand()
		c.x, c.entered = c.x+x, false
	}
}

// shown returns the live rows that are worth a place on the screen. That leaves out
// the rows that a bar skips to reach its position.
func (c *Canvas) shown() (rows []*row) {
	end := len(c.rows)
	for end > 0 && c.rows[end-1].empty() {
		end--
	}
	for _, r := range c.rows[:end] {
		if !r.empty() || r.edited && len(rows) > 0 {
			rows = append(rows, r)
		}
	}
	return rows
}
