package display

import (
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// A cell is one column. The second column of a wide character has no text.
type cell struct {
	text string
	pen  pen
}

var space = cell{text: " "}

// A pen is how text looks.
type pen struct {
	// style is the colour sequences since the last reset, and link the sequence that
	// opened a hyperlink.
	style, link string
}

// A Prefix stands before a row. Its Text may hold colours, which take no columns.
type Prefix struct {
	Text    string
	Columns int
}

// A row is one line of text, which the terminal wraps if it is too long.
type row struct {
	// owner is nil for gorun's own lines.
	owner  *Canvas
	prefix Prefix
	// plain is the text as it was printed. Most rows are never edited, and keep it so.
	plain []byte
	// cells take its place once edited is set.
	cells  []cell
	edited bool
	// begun is when its first text came.
	begun time.Time
}

// expand readies the row for editing.
func (r *row) expand() {
	if !r.edited {
		r.edited = true
		r.put(0, r.plain, pen{})
		r.plain = nil
	}
}

// put writes text from column x on, and returns the column after it.
func (r *row) put(x int, text []byte, p pen) int {
	for rest := string(text); rest != ""; {
		char, size := utf8.DecodeRuneInString(rest)
		switch columns := runeColumns(char); {
		case char == '\t':
			x = nextTab(r.prefix.Columns+x) - r.prefix.Columns
		case columns > 0:
			r.blank(x, x+columns)
			r.pad(x + columns)
			r.cells[x+columns-1] = cell{pen: p}
			r.cells[x] = cell{rest[:size], p}
			x += columns
		case x > 0 && x <= len(r.cells) && len(r.cells[x-1].text) < maxCluster:
			r.cells[x-1].text += rest[:size]
		}
		rest = rest[size:]
	}
	return x
}

func (r *row) pad(columns int) {
	for len(r.cells) < columns {
		r.cells = append(r.cells, space)
	}
}

// blank erases the columns from up to to, and any wide character that lies across either end.
func (r *row) blank(from, to int) {
	if from >= len(r.cells) {
		return
	}
	if from > 0 && r.cells[from].text == "" {
		from--
	}
	if to < len(r.cells) && r.cells[to].text == "" {
		to++
	}
	if to >= len(r.cells) {
		r.cells = r.cells[:from]
		return
	}
	for x := from; x < to; x++ {
		r.cells[x] = space
	}
}

// shift moves the columns from x up to end by n, to the right if n is positive.
func (r *row) shift(x, end, n int) {
	switch {
	case x >= len(r.cells):
	case n > 0:
		r.cells = slices.Insert(r.cells, x, slices.Repeat([]cell{space}, n)...)
		if end < len(r.cells) {
			r.cells = slices.Delete(r.cells, end, min(end+n, len(r.cells)))
		}
	default:
		n = min(-n, min(end, len(r.cells))-x)
		if end < len(r.cells) {
			r.cells = slices.Insert(r.cells, end, slices.Repeat([]cell{space}, n)...)
		}
		r.cells = slices.Delete(r.cells, x, x+n)
	}
}

// visible leaves out the spaces at the end, with which bars wipe a longer frame.
func (r *row) visible() []cell {
	cells := r.cells
	for len(cells) > 0 && cells[len(cells)-1] == space {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func (r *row) empty() bool { return len(r.plain) == 0 && len(r.visible()) == 0 }

// columns is the row's width, with its prefix.
func (r *row) columns() int {
	return advance(r.prefix.Columns, string(r.plain)) + len(r.visible())
}

func (r *row) appendTo(out []byte) []byte {
	out = append(append(out, r.prefix.Text...), r.plain...)
	var current pen
	for _, c := range r.visible() {
		out = append(current.change(out, c.pen), c.text...)
		current = c.pen
	}
	return current.change(out, pen{})
}

func (p pen) change(out []byte, to pen) []byte {
	if p.style != to.style {
		if p.style != "" {
			out = append(out, "\x1b[0m"...)
		}
		out = append(out, to.style...)
	}
	if p.link != to.link {
		if to.link == "" {
			out = append(out, "\x1b]8;;\x1b\\"...)
		}
		out = append(out, to.link...)
	}
	return out
}

// Columns returns how wide a terminal shows text that has no escape sequence.
func Columns(text string) int { return advance(0, text) }

// advance returns the column that text ends at, if it starts at x.
func advance(x int, text string) int {
	for _, char := range text {
		if char == '\t' {
			x = nextTab(x)
		} else {
			x += runeColumns(char)
		}
	}
	return x
}

func nextTab(x int) int { return x/8*8 + 8 }

func runeColumns(char rune) int {
	switch {
	case char < 0x300:
		return 1
	case unicode.In(char, unicode.Mn, unicode.Me, unicode.Cf):
		return 0
	}
	if kind := width.LookupRune(char).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// ownRow returns a line of gorun's own, cut to less than so many columns.
func ownRow(text string, columns int) *row {
	r := &row{}
	r.expand()
	if r.put(0, []byte(strings.TrimSpace(text)), pen{}) >= columns {
		r.blank(max(0, columns-4), len(r.cells))
		r.put(len(r.cells), []byte("..."), pen{})
	}
	return r
}
