// Package tail remembers the last lines that a rank printed, which the summary
// quotes and blame reads. It does not depend on the console having shown them.
package tail

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

const (
	tailLines = 20
	// keptLines is how far back an error is found, behind what was printed after it.
	keptLines = 200
	tailWidth = 1000 // bytes kept of each line, from its start, where the error's name is
)

// A Rank holds the last lines of one process. It is safe for concurrent use.
type Rank struct {
	mu      sync.Mutex
	streams [2]tail // stdout and stderr
	latest  int     // the stream that last had text
	printed time.Time
	// sinceStderr is described at Stdout.
	sinceStderr int
	// relayed are its last lines that came by way of mpirun.
	relayed []string
}

// New returns the tail of a rank that has printed nothing.
func New() *Rank { return &Rank{} }

// Add takes bytes as they were read from the rank, cut anywhere.
func (r *Rank) Add(stderr bool, chunk []byte) {
	i := 0
	if stderr {
		i = 1
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if lines := r.streams[i].add(chunk); lines > 0 {
		r.latest = i
		r.sinceStderr += lines
		if stderr {
			r.sinceStderr = 0
		}
	}
	r.printed = time.Now()
}

// AddRelayed takes lines that mpirun printed for the rank. They count as stderr.
func (r *Rank) AddRelayed(lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range lines[:min(len(lines), 2*tailLines-len(r.relayed))] {
		r.relayed = append(r.relayed, Printable([]byte(line[:min(len(line), tailWidth)])))
	}
}

// Stderr returns that stream's last lines as printable text, oldest first and without
// blank ones. They include its last error, even if many lines have followed that.
func (r *Rank) Stderr() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append(excerpt(r.streams[1].text(keptLines)), r.relayed...)
}

// Stdout is the end of that stream, where errors go under 2>&1 or by a program's logger.
type Stdout struct {
	// Lines are chosen as those of Rank.Stderr are.
	Lines []string
	// SinceStderr is roughly how many lines have come since the last text on stderr.
	SinceStderr int
}

// Stdout returns the end of that stream.
func (r *Rank) Stdout() Stdout {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Stdout{excerpt(r.streams[0].text(keptLines)), r.sinceStderr}
}

// Last returns what the rank printed last on either stream, and when. Both are
// zero if it has printed nothing.
func (r *Rank) Last() (line string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lines := r.streams[r.latest].text(tailLines); len(lines) > 0 {
		line = lines[len(lines)-1]
	}
	return line, r.printed
}

// Prompt returns the line that the rank has left unfinished, on stdout or else on
// stderr. A progress bar does not count.
func (r *Rank) Prompt() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.streams {
		if !t.redrawn && !t.returned && !blank(t.current) {
			return Printable(t.current)
		}
	}
	return ""
}

// A tail remembers a stream's last lines that were not blank. Of a progress bar
// it keeps the last frame.
type tail struct {
	lines    [][]byte // oldest first
	current  []byte   // the unfinished line; one byte over tailWidth marks a cut
	returned bool     // current was followed by a carriage return
	redrawn  bool     // current came after a carriage return
	// frames is how many more lines of a crash's Python stack are to be kept. It is negative once
	// there are enough, and zero outside a crash's report.
	frames int
}

// add returns how many lines of chunk held text. Of a flood it counts only the last ones.
func (t *tail) add(chunk []byte) (found int) {
	// Searching backwards is slow, and pays only if most lines can be skipped.
	flood := bytes.Count(chunk, []byte{'\n'}) > 8*keptLines
	if flood && t.frames == 0 && !t.mayBeginCrash() && !bytes.Contains(chunk, []byte(crashed)) {
		if start := beforeLastLines(chunk); start >= 0 {
			chunk = chunk[start+1:]
			t.current, t.returned, t.redrawn = t.current[:0], false, false
		}
	}
	for line := range bytes.Lines(chunk) {
		text, finished := bytes.CutSuffix(line, []byte{'\n'})
		if !blank(text) {
			found++
		}
		t.extend(text)
		if finished {
			t.finishLine()
		}
	}
	return found
}

// beforeLastLines returns the index of the newline after which chunk has more lines of text than
// are kept, or -1.
func beforeLastLines(chunk []byte) int {
	start := len(chunk)
	for found := 0; start >= 0 && found <= keptLines; {
		end := start
		start = bytes.LastIndexByte(chunk[:end], '\n')
		if !blank(chunk[start+1 : end]) {
			found++
		}
	}
	return start
}

func (t *tail) extend(text []byte) {
	frame := bytes.TrimRight(text, "\r")
	if len(frame) > 0 {
		if t.returned || bytes.IndexByte(frame, '\r') >= 0 {
			i := bytes.LastIndexByte(frame, '\r')
			t.current, t.redrawn = t.current[:0], true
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
	case (t.frames != 0 || t.mayBeginCrash()) && t.crowdsOutCrash(string(line[:min(len(line), 40)])):
	case len(t.lines) < keptLines:
		t.lines = append(t.lines, line)
		t.current = nil
	default:
		t.current = t.lines[0]
		t.lines = append(t.lines[1:], line)
	}
	t.current, t.returned, t.redrawn = t.current[:0], false, false
}

// crashed begins the report of Python's faulthandler.
const crashed = "Fatal Python error: "

// mayBeginCrash reports whether the unfinished line starts as that report does.
func (t *tail) mayBeginCrash() bool {
	n := min(len(t.current), len(crashed))
	return n > 0 && string(t.current[:n]) == crashed[:n]
}

// crowdsOutCrash picks the lines of such a report that would push the place of the crash
// out of the tail. It lists every thread, each with its innermost frame first, and then
// every extension module. Only the first frames of the thread that crashed are kept.
func (t *tail) crowdsOutCrash(line string) bool {
	const keptFrames = 12
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
	}
	switch {
	case starts(crashed):
		t.frames = -1
	case t.frames == 0:
	case starts("Current thread 0x", "Stack (most recent call first)"):
		t.frames = keptFrames
	case starts("Thread 0x", "Current thread's C stack", "Extension modules: "):
		t.frames = -1
		return true
	case !starts("  "):
		t.frames = 0
	case t.frames < 0:
		return true
	default:
		t.frames--
		if t.frames == 0 {
			t.frames = -1
		}
	}
	return false
}

// text returns up to limit of the last lines.
func (t *tail) text(limit int) []string {
	if len(t.lines)+len(t.current) == 0 {
		return nil
	}
	var lines []string
	for _, line := range append(slices.Clip(t.lines[max(0, len(t.lines)-limit):]), t.current) {
		text := strings.TrimRight(Printable(line[:min(len(line), tailWidth)]), " \t")
		if len(line) > tailWidth {
			text += "..."
		}
		if text != "" {
			lines = append(lines, text)
		}
	}
	return lines[max(0, len(lines)-limit):]
}

func blank(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 }

var escapeSequence = lazy.Regexp(`\x1b\[[0-?]*[ -/]*[@-~]`)

// Printable makes a rank's bytes fit to quote in a message or in JSON.
func Printable(line []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return -1
		}
		return r
	}, string(escapeSequence().ReplaceAll(line, nil)))
}
