// Package output owns what a job prints. It turns the ranks' raw bytes into
// prefixed lines on the console and in log files, never mixing two ranks in one
// line, and keeps gorun's own messages and live line clear of them.
//
// Nothing is queued: a write returns when the console has taken it, which is how
// a slow reader slows the ranks.
package output

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
)

var streamNames = [2]string{"stdout", "stderr"}

// A Printer shares the console among a job's ranks. It is safe for concurrent use.
type Printer struct {
	config  Config
	shown   rankSet
	screens [2]*screen // the same one twice if stdout and stderr are one file
	notices *notices
	logs    *logDir // nil without Config.Dir

	checkShown sync.Once
	mu         sync.Mutex
	ranks      map[*Rank]struct{} // those still open
}

// New checks config and creates its directory, so that a bad one fails before
// any rank starts.
func New(config Config) (*Printer, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if config.Warn == nil {
		config.Warn = func(string) {}
	}
	p := &Printer{config: config, ranks: map[*Rank]struct{}{}}
	p.shown, _ = parseRanks(config.ShowRanks)
	errScreen := newConsole(config.Stderr, config.AllowsEscapes())
	p.screens = [2]*screen{errScreen, errScreen}
	if !sameDestination(config.Stdout, config.Stderr) {
		p.screens[0] = newConsole(config.Stdout, config.AllowsEscapes())
	}
	p.notices = &notices{screen: errScreen}
	if config.Dir != "" {
		var err error
		if p.logs, err = newLogDir(config.Dir, config.Warn); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Open starts a rank's output. The first rank of a new attempt moves the last
// attempt's log files aside; a rank number opened twice in one attempt appends.
func (p *Printer) Open(slot hostfile.Slot, attempt int) *Rank {
	p.checkShown.Do(func() {
		if len(p.shown) > 0 && !slices.ContainsFunc(p.shown, func(r rankRange) bool { return r.first < max(slot.Size, 1) }) {
			p.config.Warn(fmt.Sprintf("--show-ranks %s shows nothing: the highest rank is %d", p.config.ShowRanks, slot.Size-1))
		}
	})
	r := &Rank{printer: p}
	r.tails[0].limit, r.tails[1].limit = 1, tailLines
	if p.logs != nil {
		r.files = p.logs.open(slot, attempt)
	}
	for i, name := range streamNames {
		prefix := label{text: expandPrefix(p.config.format(), slot, name), timestamp: p.config.Timestamps}
		// The file comes first: it should not lack what a stuck console is holding up.
		if r.files != nil {
			r.streams[i] = append(r.streams[i], &stream{screen: &r.files[i].screen, prefix: prefix})
		}
		if p.shown.has(slot.Rank) {
			if p.screens[i].escapes {
				prefix = prefix.coloured(slot.Rank)
			}
			r.streams[i] = append(r.streams[i], &stream{screen: p.screens[i], prefix: prefix})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ranks[r] = struct{}{}
	return r
}

// Status sets the live line, or clears it if text is empty. It returns false if
// there is nowhere to draw one: stderr is no terminal, NO_COLOR is set, or gorun
// is in a shell's background. A stuck console does not block it.
func (p *Printer) Status(text string) bool {
	console := p.screens[1]
	if !console.escapes {
		return false
	}
	visible := console.terminal.inForeground()
	if !visible {
		text = ""
	}
	p.notices.setStatus(text)
	return visible
}

// Messages takes gorun's own lines for stderr. A stuck console does not block
// it: the lines then wait, and Close waits for them.
func (p *Printer) Messages() io.Writer { return p.notices }

// Close ends the ranks that are still open, clears the live line and waits until
// the console has taken everything. Messages stays usable.
func (p *Printer) Close() {
	p.mu.Lock()
	open := slices.Collect(maps.Keys(p.ranks))
	p.mu.Unlock()
	for _, r := range open {
		r.Close()
	}
	p.Status("")
	p.notices.wait()
}

// A Rank receives one process's output.
type Rank struct {
	printer *Printer
	streams [2][]*stream // where stdout and stderr go
	files   *[2]logFile

	mu         sync.Mutex // never held while writing
	tails      [2]tail
	latest     int // the stream that last had text
	lastOutput time.Time
}

// Write takes bytes as they were read from the rank, cut anywhere, and does not
// keep chunk. It blocks while the console does, and its errors are the console's:
// syscall.EPIPE once the reader has gone.
func (r *Rank) Write(stderr bool, chunk []byte) error {
	if len(chunk) == 0 {
		return nil
	}
	i := 0
	if stderr {
		i = 1
	}
	r.mu.Lock()
	if r.tails[i].add(chunk) {
		r.latest = i
	}
	r.lastOutput = time.Now()
	r.mu.Unlock()
	for _, s := range r.streams[i] {
		if err := s.write(chunk); err != nil {
			return fmt.Errorf("cannot write to %s: %w", streamNames[i], err)
		}
	}
	return nil
}

// Close prints a last line that had no newline. Closing twice is harmless.
func (r *Rank) Close() {
	for i, streams := range r.streams {
		for _, s := range streams {
			s.close()
		}
		if r.files != nil {
			r.files[i].release()
		}
	}
	r.printer.mu.Lock()
	defer r.printer.mu.Unlock()
	delete(r.printer.ranks, r)
}

// StderrTail returns the rank's last lines on stderr as printable text, oldest
// first and without blank ones.
func (r *Rank) StderrTail() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tails[1].text()
}

// LastLine returns what the rank printed last on either stream, if anything.
func (r *Rank) LastLine() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lines := r.tails[r.latest].text(); len(lines) > 0 {
		return lines[len(lines)-1]
	}
	return ""
}

// LastOutput returns when the rank last printed, or the zero time.
func (r *Rank) LastOutput() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastOutput
}
