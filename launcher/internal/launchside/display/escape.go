package display

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// This file reads the escape sequences of ECMA-48 that bars and line editors use. The
// others are dropped, since they would act on every rank's part of the screen.

// escape obeys the sequence at the start of data. It returns its length, or 0 if it
// is cut short.
func (c *Canvas) escape(data []byte) int {
	if len(data) < 2 {
		return 0
	}
	start, lastInner := 1, byte('/')
	switch data[1] {
	case ']', 'P', '_', '^', 'X':
		return c.command(data)
	case '[':
		start, lastInner = 2, '?'
	}
	n := slices.IndexFunc(data[start:], func(b byte) bool { return b < ' ' || b > lastInner })
	if n < 0 {
		return 0
	}
	end := start + n
	switch final := data[end]; {
	case final < ' ' || final > '~':
		return end // it was no sequence
	case start == 2:
		c.sequence(string(data[start:end]), final)
	case n == 0 && final == 'M':
		c.up()
	}
	return end + 1
}

// command takes a sequence that holds a string, such as a link or the window's title.
func (c *Canvas) command(data []byte) int {
	n := bytes.IndexAny(data[2:], "\a\x1b\n")
	if n < 0 || data[2+n] == 0x1b && len(data) == 3+n {
		return 0
	}
	text, end := string(data[2:2+n]), 3+n
	if data[2+n] == 0x1b && data[end] == '\\' {
		end++
	} else if data[2+n] != '\a' {
		return 2 // it was never ended, so it is shown as text
	}
	switch {
	case data[1] != ']', strings.HasSuffix(text, "?"): // the answer to a question would go astray
	case text == "8;;":
		c.pen.link = ""
	case strings.HasPrefix(text, "8;"):
		c.pen.link = string(data[:end])
	default:
		c.display.passed = append(c.display.passed, data[:end]...)
	}
	return end
}

// sequence obeys ESC [ parameters final.
func (c *Canvas) sequence(parameters string, final byte) {
	if parameters == "?1" && (final == 'h' || final == 'l') {
		c.display.cursorKeys = final == 'h'
	}
	if strings.Trim(parameters, "0123456789;:") != "" {
		return
	} else if final == 'm' {
		c.colour(parameters)
		return
	} else if !strings.ContainsRune("ABCDEFGHJKPX@", rune(final)) {
		return
	}
	first, second, _ := strings.Cut(parameters, ";")
	if final == 'H' {
		first = second // a canvas has no fixed top to count rows from
	}
	number, _ := strconv.Atoi(first) // none is 0
	count := min(max(number, 1), maxRows)
	r := c.edit()
	start, end := c.span()
	switch final {
	case 'A', 'F':
		for range count {
			c.up()
		}
	case 'B', 'E':
		for range count {
			c.down()
		}
	case 'C':
		c.x = min(c.x+count, end-1, maxColumns)
	case 'D':
		c.x = max(c.x-count, start)
	case 'G', 'H':
		c.x = start + count - 1
	case 'K':
		r.blank([...]int{c.x, start, start}[min(number, 2)], [...]int{end, c.x + 1, end}[min(number, 2)])
	case 'J':
		if number == 0 {
			r.blank(c.x, len(r.cells))
			c.rows = c.rows[:c.y+1]
		} else {
			c.finishAll()
		}
	case 'X':
		r.blank(c.x, c.x+count)
	case 'P':
		r.shift(c.x, end, -count)
	case '@':
		r.shift(c.x, min(end, 2*maxColumns+maxSequence), count)
	}
	if final == 'E' || final == 'F' {
		c.x, _ = c.span()
	}
}

func (c *Canvas) colour(parameters string) {
	first, rest, _ := strings.Cut(parameters, ";")
	if strings.Trim(first, "0") == "" {
		c.pen.style, parameters = "", rest
		if rest == "" {
			return
		}
	}
	added := "\x1b[" + parameters + "m"
	style := strings.Replace(c.pen.style, added, "", 1) + added
	for len(style) > maxStyle {
		_, style, _ = strings.Cut(style, "m")
	}
	c.pen.style = style
}
