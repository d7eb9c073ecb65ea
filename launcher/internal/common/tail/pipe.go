package tail

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
)

// Pipe keeps the last lines that a program prints, for showing what it is doing and
// why it failed. It is safe for concurrent use.
type Pipe struct {
	lines *Rank
	heard atomic.Bool

	mu sync.Mutex
	// drained is closed when the last pipe that was opened has ended.
	drained chan struct{}
}

// NewPipe returns a Pipe to which nothing has been printed.
func NewPipe() *Pipe { return &Pipe{lines: New()} }

// Open returns a file for the program to print to, which the caller must close. It is
// read for as long as any process holds it.
func (p *Pipe) Open() (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	drained := make(chan struct{})
	p.mu.Lock()
	p.drained = drained
	p.mu.Unlock()
	go func() {
		defer close(drained)
		defer func() { _ = ours.Close() }()
		for buffer := make([]byte, 4096); ; {
			n, err := ours.Read(buffer)
			if err != nil {
				return
			}
			p.lines.Add(true, buffer[:n])
			p.heard.Store(true)
		}
	}()
	return theirs, nil
}

// Heard reports whether anything has been printed.
func (p *Pipe) Heard() bool { return p.heard.Load() }

// Last returns the latest line so far.
func (p *Pipe) Last() string {
	line, _ := p.lines.Last()
	return line
}

// DrainTime is how long to go on reading from a program that has just exited. Its pipes
// end at once, unless it has left a daemon.
const DrainTime = 2 * time.Second

// LastWords returns the last lines of a program that has exited, as the end of a
// sentence about it. It is empty if there are none.
func (p *Pipe) LastWords() string {
	p.mu.Lock()
	drained := p.drained
	p.mu.Unlock()
	interrupt.Await(drained, DrainTime)
	lines := p.lines.Stderr()
	if len(lines) == 0 {
		return ""
	}
	return ". It printed:\n  | " + strings.Join(lines, "\n  | ")
}

// Add takes what the program printed elsewhere.
func (p *Pipe) Add(chunk []byte) { p.lines.Add(false, chunk) }
