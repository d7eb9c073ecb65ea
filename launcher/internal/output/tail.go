package output

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"unicode"
)

const (
	tailLines = 20
	tailWidth = 1000 // bytes kept of each line, from its start, where the error's name is
)

// A tail remembers a stream's last lines that were not blank. Of a progress bar
// it keeps the last frame.
type tail struct {
	limit    int
	lines    [][]byte // oldest first
	current  []byte   // the unfinished line; one byte over tailWidth marks a cut
	returned bool     // current was followed by a carriage return
}

// add reports whether chunk held any text.
func (t *tail) add(chunk []byte) bool {
	// Only the chunk's last lines can matter, so a flood costs no more than a trickle.
	start, found := len(chunk), 0
	for start >= 0 && found <= t.limit {
		end := start
		start = bytes.LastIndexByte(chunk[:end], '\n')
		if !blank(chunk[start+1 : end]) {
			found++
		}
	}
	if start >= 0 {
		t.current, t.returned = t.current[:0], false
	}
	for line := range bytes.Lines(chunk[start+1:]) {
		text, finished := bytes.CutSuffix(line, []byte{'\n'})
		t.extend(text)
		if finished {
			t.finishLine()
		}
	}
	return found > 0
}

func (t *tail) extend(text []byte) {
	frame := bytes.TrimRight(text, "\r")
	if len(frame) > 0 {
		if i := bytes.LastIndexByte(frame, '\r'); i >= 0 || t.returned {
			t.current = t.current[:0]
			t.current = append(t.current, frame[i+1:min(len(frame), i+2+tailWidth)]...)
		} else {
			t.current = append(t.current, frame[:min(len(frame), tailWidth+1-len(t.current))]...)
		}
	}
	if len(text) > 0 {
		t.returned = len(frame) < len(text)
	}
}

func (t *tail) finishLine() {
	line := t.current
	switch {
	case blank(line):
	case len(t.lines) < t.limit:
		t.lines, t.current = append(t.lines, line), nil
	default:
		t.current = t.lines[0]
		copy(t.lines, t.lines[1:])
		t.lines[t.limit-1] = line
	}
	t.current, t.returned = t.current[:0], false
}

func (t *tail) text() []string {
	var lines []string
	for _, line := range append(t.lines[:len(t.lines):len(t.lines)], t.current) {
		text := strings.TrimRight(printable(line[:min(len(line), tailWidth)]), " \t")
		if len(line) > tailWidth {
			text += "..."
		}
		if text != "" {
			lines = append(lines, text)
		}
	}
	return lines[max(0, len(lines)-t.limit):]
}

func blank(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 }

var escapeSequence = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)
})

// printable makes a rank's bytes fit to quote in a message or in JSON.
func printable(line []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return -1
		}
		return r
	}, string(escapeSequence().ReplaceAll(line, nil)))
}
