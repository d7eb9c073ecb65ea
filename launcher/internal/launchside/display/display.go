// Package display shares one terminal among many ranks. Each stream draws on a Canvas
// as if it were alone. Its finished rows scroll up the screen, and the rows that it may
// still change, such as progress bars and prompts, are kept below them: the live rows.
//
// Between paints the cursor rests at the start of the live rows, unless a rank is
// prompting. So a resize, an echoed key or another program's output cannot make the
// next paint erase a finished row.
package display

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/tty"
)

const (
	// frameDelay gathers the several writes of one frame.
	frameDelay = 20 * time.Millisecond
	// lineDelay tells a line that is left unfinished from one that a read cut in two.
	lineDelay = 200 * time.Millisecond
	// sharedDelay is how long finished rows are taken to be where they were painted, on
	// a terminal that another program writes to.
	sharedDelay = 300 * time.Millisecond
)

// Terminal is the real one.
type Terminal interface {
	// Send writes all of data.
	Send(data []byte) error
	Size() (columns, rows int)
	// InForeground is false while live rows would erase what is typed at a shell.
	InForeground() bool
}

// Prompt says who has the keyboard.
type Prompt struct {
	// Rank is negative for nobody.
	Rank int
	// Editing says that the rank reads single keys, and echoes them itself.
	Editing bool
}

// A Display is safe for concurrent use, as are its canvases.
type Display struct {
	terminal Terminal
	shared   bool

	mu sync.Mutex
	// canvases has every canvas that has live rows.
	canvases map[*Canvas]bool
	status   string
	prompt   Prompt
	// finished rows and passed sequences wait for the next paint.
	finished []*row
	passed   []byte
	// cursorKeys says that a rank wants the arrow keys in their "application" form, and
	// sentKeys that the terminal has been told so.
	cursorKeys, sentKeys bool
	// due is when timer will paint, or zero.
	due   time.Time
	timer *time.Timer

	// recent are the last finished rows on the screen, painted at scrolled.
	recent   []*row
	scrolled time.Time
	// live is how many screen rows the next paint replaces.
	live int
	// above are the widths of those rows that lie above the cursor's, and at is the
	// cursor's column in its own. The cursor is in typing, or that is nil.
	above  []int
	at     int
	typing *Canvas
}

// New returns an empty display. Shared says that another program may write to the
// terminal too, as tee does.
func New(terminal Terminal, shared bool) *Display {
	return &Display{terminal: terminal, shared: shared, canvases: map[*Canvas]bool{}, prompt: Prompt{Rank: -1}}
}

// Open returns a canvas for one of a rank's streams, which are numbered from 0.
func (d *Display) Open(rank, stream int, prefix func() Prefix) *Canvas {
	c := &Canvas{display: d, rank: rank, order: 2*rank + stream, prefix: prefix, now: prefix()}
	c.rows = []*row{c.newRow()}
	return c
}

// change paints after f. A failure is left for the next Write to report.
func (d *Display) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	_ = d.paint()
}

// Say prints whole lines of gorun's own, or a tool's.
func (d *Display) Say(lines string) {
	d.change(func() {
		for line := range strings.Lines(lines) {
			d.finished = append(d.finished, &row{plain: []byte(strings.TrimSuffix(line, "\n"))})
		}
	})
}

// SetStatus sets a live row of gorun's own, or clears it if text is empty.
func (d *Display) SetStatus(text string) { d.change(func() { d.status = text }) }

// SetPrompt puts the cursor in that rank's unfinished row, below all others.
func (d *Display) SetPrompt(p Prompt) { d.change(func() { d.prompt = p }) }

// Typed says that the terminal has echoed a line, and a newline after it.
func (d *Display) Typed(line string) {
	d.change(func() {
		if d.typing == nil {
			d.recent = nil
			return
		}
		d.above, d.at, d.live = append(d.above, advance(d.at, line)), 0, d.live+1
		d.typing.take([]byte(line + "\n"))
	})
}

// RankSize returns how much of a terminal is left for a rank: all but its prefix, and
// the row below the live ones.
func RankSize(columns, rows int, prefix Prefix) tty.Size {
	const least = 10
	return tty.Size{Columns: max(columns-prefix.Columns, least), Rows: max(rows-1, 1)}
}

// height is how many screen rows a row of some width takes.
func height(width, columns int) int { return max(1, (width+columns-1)/columns) }

// reopen takes back the last row that c finished. If that is out of the cursor's
// reach it stays where it is, and a new row is returned.
func (d *Display) reopen(c *Canvas) *row {
	for i, r := range slices.Backward(d.finished) {
		if r.owner == c && len(r.plain) <= maxColumns {
			d.finished = slices.Delete(d.finished, i, i+1)
			return r
		}
	}
	if d.shared && time.Since(d.scrolled) > sharedDelay || !d.terminal.InForeground() {
		d.recent = nil
	}
	columns, rows := d.terminal.Size()
	var widths []int
	live := d.live
	for i, r := range slices.Backward(d.recent) {
		widths = append(widths, r.columns())
		live += height(r.columns(), columns)
		if live >= rows {
			break
		} else if r.owner == c {
			d.finished = slices.Concat(d.recent[i+1:], d.finished)
			d.recent, d.above, d.live = d.recent[:i], append(d.above, widths...), live
			return r
		}
	}
	return c.newRow()
}

func (d *Display) paintIn(delay time.Duration) {
	if due := time.Now().Add(delay); d.due.IsZero() || due.Before(d.due) {
		d.due = due
		if d.timer == nil {
			d.timer = time.AfterFunc(delay, func() { d.change(func() { d.due = time.Time{} }) })
		} else {
			d.timer.Reset(delay)
		}
	}
}

// liveRows returns the live rows that fit on the screen, and the canvas that has the cursor.
func (d *Display) liveRows(columns, rows int) (live []*row, typing *Canvas) {
	canvases := slices.SortedFunc(maps.Keys(d.canvases), func(a, b *Canvas) int { return cmp.Compare(a.order, b.order) })
	for _, c := range canvases {
		if c.prompting() && !c.rows[c.y].empty() && (typing == nil || c.written.After(typing.written)) {
			typing = c
		}
	}
	var last []*row
	if typing != nil {
		last = typing.shown()
	} else if d.status != "" {
		last = []*row{ownRow(d.status, columns)}
	}
	// The cursor needs one more row, below them all.
	room, left := rows-1, 0
	for _, r := range last {
		room -= height(r.columns(), columns)
	}
	if room < 0 {
		last, typing, room = nil, nil, rows-1
	}
	for _, c := range canvases {
		if c == typing {
			continue
		}
		for _, r := range c.shown() {
			if wait := lineDelay - time.Since(r.begun); !r.edited && len(c.rows) == 1 && wait > 0 {
				d.paintIn(wait)
			} else if len(r.plain) > columns*rows || left > 0 || height(r.columns(), columns) > room {
				left++
			} else {
				live, room = append(live, r), room-height(r.columns(), columns)
			}
		}
	}
	if left > 0 && len(live) > 0 {
		live[len(live)-1] = ownRow(fmt.Sprintf("gorun: %d more unfinished rows do not fit", left+1), columns)
	}
	return append(live, last...), typing
}

// paint brings the screen up to date, in one write.
func (d *Display) paint() error {
	columns, rows := d.terminal.Size()
	var live []*row
	var typing *Canvas
	if d.terminal.InForeground() {
		live, typing = d.liveRows(columns, rows)
	} else {
		d.recent, d.above, d.at, d.live = nil, nil, 0, 0
	}
	out := d.passed
	if want := d.cursorKeys && d.prompt.Editing; want != d.sentKeys {
		out, d.sentKeys = append(out, map[bool]string{true: "\x1b[?1h", false: "\x1b[?1l"}[want]...), want
	}
	if d.live > 0 {
		up := d.at / columns
		for _, width := range d.above {
			up += height(width, columns)
		}
		out = append(move(out, up, 'A'), "\r\x1b[K"...)
	}
	if d.live > 1 || len(live) > 0 && d.live > 0 {
		// From the second column, since tmux saves a screen that is erased from its corner.
		out = append(out, "\x1b[C\x1b[J\r"...)
	}
	for _, r := range d.finished {
		out = append(r.appendTo(out), '\n')
	}
	for _, r := range live {
		if r.columns() > columns {
			out = append(r.appendTo(out), '\n')
			continue
		}
		// The terminal may have shrunk and not said so yet, or may take an emoji for wider
		// than we do. With wrapping off, the way back up is still one row.
		out = append(r.appendTo(append(out, "\x1b[?7l"...)), "\x1b[?7h\n"...)
	}
	if len(d.finished) > 0 {
		d.recent, d.scrolled = append(d.recent, d.finished[max(0, len(d.finished)-rows):]...), time.Now()
		d.recent = slices.Delete(d.recent, 0, max(0, len(d.recent)-rows))
	}
	d.finished, d.passed = nil, nil
	out = d.placeCursor(out, live, typing, columns)
	if len(out) == 0 {
		return nil
	}
	return d.terminal.Send(out)
}

// placeCursor moves the cursor from below the live rows to where it rests.
func (d *Display) placeCursor(out []byte, live []*row, typing *Canvas, columns int) []byte {
	d.above, d.at, d.live, d.typing = nil, 0, 0, typing
	top := 0
	for i, r := range live {
		if typing != nil && r == typing.rows[typing.y] {
			top, d.at = d.live, r.columns()
			if r.edited {
				d.at = min(r.prefix.Columns+typing.x, height(d.at, columns)*columns+columns-1)
			}
			for _, earlier := range live[:i] {
				d.above = append(d.above, earlier.columns())
			}
		}
		d.live += height(r.columns(), columns)
	}
	return move(move(out, d.live-top-d.at/columns, 'A'), d.at%columns, 'C')
}

func move(out []byte, n int, direction byte) []byte {
	if n <= 0 {
		return out
	}
	return fmt.Appendf(out, "\x1b[%d%c", n, direction)
}
