package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// These say what becomes of the lines that tools print.
const (
	// holdLines keeps them until the ranks start, or for the error message if they fail to start.
	holdLines = iota
	showLines
	// hideLines is for an attempt that has failed, where they only echo the summary.
	hideLines
)

const (
	// maxHeld is enough lines for the framed messages of Open MPI.
	maxHeld = 40
	// maxToolLine is where a tool's line is broken.
	maxToolLine = 64 << 10
)

// Tool is another launcher, or one of its daemons, that an agent runs.
type Tool struct {
	// Name is its program's, unless it is set before Start.
	Name    string
	Command plan.Command
	// ofScheduler says that it is a scheduler's tool, such as srun, and not an mpirun.
	ofScheduler bool
	// OnLine and OnExit may be nil. They run on the connection's goroutine, and OnExit
	// before Done is closed.
	OnLine func(string)
	OnExit func(exit wire.Exit, at time.Time)

	// Host is where it runs, once it has been started.
	Host *Host
	id   int
	// complete says that it started all that it should, so that it will end by itself.
	complete atomic.Bool
	// done is closed when it has exited, and exit is set by then.
	done chan struct{}
	exit wire.Exit
	once sync.Once
	// partial holds the unfinished lines of its stdout and stderr.
	partial [2]string

	mu   sync.Mutex
	held []string
}

// ToolError is the failure of a tool on hosts that were ready.
type ToolError struct{ Err error }

func (e ToolError) Error() string { return e.Err.Error() }
func (e ToolError) Unwrap() error { return e.Err }

// Start has an agent run the tool.
func (t *Tool) Start(h *Host, request wire.RunTool) {
	f := h.fleet
	if t.Name == "" {
		t.Name = filepath.Base(request.Args[0])
	}
	// Ranks have the ids above zero.
	t.Host, t.id, t.done = h, -int(f.serial.Add(1)), make(chan struct{})
	f.mu.Lock()
	f.tools[t] = true
	f.mu.Unlock()
	f.Log.Debug().Msgf("%s: running %s", h.Name, transport.Quote(request.Args))
	request.ID = t.id
	h.Track(t.id, t)
	h.Send(request)
}

func (f *Fleet) allTools() []*Tool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Keys(f.tools), func(a, b *Tool) int { return b.id - a.id })
}

// forgetTools drops the tools that have exited.
func (f *Fleet) forgetTools() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.tools, func(t *Tool, _ bool) bool { return IsClosed(t.done) })
}

// ShowToolLines publishes the lines that were held, and from now on all others.
func (f *Fleet) ShowToolLines() {
	f.toolLines.Store(showLines)
	for _, t := range f.allTools() {
		if lines := t.takeHeld(); lines != nil {
			f.Bus.Publish(event.ToolOutput{Text: strings.Join(lines, "\n") + "\n"})
		}
	}
	f.forgetTools()
}

// HoldToolLines holds the tools' lines back for a new attempt. HideToolLines hides them after a failure.
func (f *Fleet) HoldToolLines() { f.toolLines.Store(holdLines) }
func (f *Fleet) HideToolLines() { f.toolLines.Store(hideLines) }

// EndAttempt drops the lines that are held, which the next attempt would otherwise show.
// It returns those of a scheduler's tool, as the end of a message.
func (f *Fleet) EndAttempt() (schedulerSaid string) {
	for _, t := range f.allTools() {
		if t.ofScheduler {
			schedulerSaid = cmp.Or(schedulerSaid, t.lastWords())
		}
		t.takeHeld()
	}
	f.forgetTools()
	return schedulerSaid
}

func (t *Tool) takeHeld() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.held
	t.held = nil
	return held
}

// Printed takes the tool's output line by line. It implements Process.
func (t *Tool) Printed(m wire.Output) (show func()) {
	partial := &t.partial[0]
	if m.Stderr {
		partial = &t.partial[1]
	}
	text := *partial + string(m.Data)
	if len(m.Data) == 0 {
		text = t.partial[0] + "\n" + t.partial[1] + "\n"
	}
	end := strings.LastIndexByte(text, '\n') + 1
	if len(text)-end > maxToolLine {
		end = len(text)
	}
	*partial = strings.Clone(text[end:])
	var shown []string
	for line := range strings.Lines(text[:end]) {
		line = strings.TrimRight(line, "\r\n")
		if line == "" || t.Command.Harmless != nil && t.Command.Harmless(line) {
			continue
		}
		if t.OnLine != nil {
			t.OnLine(line)
		}
		shown = append(shown, t.hold(line)...)
	}
	if shown == nil {
		return nil
	}
	f := t.Host.fleet
	return func() {
		f.Bus.Print(event.ToolOutput{Text: strings.Join(shown, "\n") + "\n"}, func() bool { return f.toolLines.Load() == hideLines || t.Host.Urgent() })
	}
}

// hold keeps a line, or returns the lines that are to be shown now.
func (t *Tool) hold(line string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	f, lines := t.Host.fleet, append(t.held, line)
	switch fate := f.toolLines.Load(); {
	case fate == hideLines:
		f.Log.Debug().Msg(line)
		t.held = lines[max(0, len(lines)-maxHeld):]
	case fate == holdLines && len(lines) <= maxHeld:
		t.held = lines
	default:
		t.held = nil
		return lines
	}
	return nil
}

// Exited records the tool's exit, once. It implements Process.
func (t *Tool) Exited(exit wire.Exit, at time.Time) {
	t.once.Do(func() {
		t.exit = exit
		if t.OnExit != nil {
			t.OnExit(exit, at)
		}
		close(t.done)
	})
}

// Lost records that the tool's agent has gone. It implements Process.
func (t *Tool) Lost() {
	t.Exited(wire.Exit{Status: 1, Error: "gorun's agent there has gone"}, time.Now())
}

// Done is closed when the tool has exited.
func (t *Tool) Done() <-chan struct{} { return t.done }

// Wait gives a tool that has nothing left to do a while to exit.
func (t *Tool) Wait() {
	ctx, cancel := context.WithTimeout(t.Host.fleet.lasting, exitTimeout)
	defer cancel()
	select {
	case <-t.done:
	case <-ctx.Done():
	}
}

// stop ends a tool that has not ended by itself.
func (t *Tool) stop() {
	const grace = time.Second // srun needs a moment to cancel its step
	t.Host.Send(wire.Stop{IDs: []int{t.id}, Grace: grace})
	t.Wait()
}

// lastWords returns the lines that are held, as the end of a message.
func (t *Tool) lastWords() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.held) == 0 {
		return ""
	}
	return ". It printed:\n  | " + strings.Join(t.held, "\n  | ")
}

// Failure describes its exit before the ranks had started.
func (t *Tool) Failure() error {
	if !IsClosed(t.done) {
		return fmt.Errorf("%s on %s did not start all ranks%s", t.Name, t.Host.Name, t.lastWords())
	}
	return t.ExitError(t.exit)
}

// ExitError is Failure for an exit that OnExit has been given.
func (t *Tool) ExitError(exit wire.Exit) error {
	if exit.Error != "" {
		return errors.New(t.Host.Name + ": " + exit.Error)
	}
	return fmt.Errorf("%s on %s %s before all ranks had started%s", t.Name, t.Host.Name, outcome.Exited(exit.Status, exit.Signal), t.lastWords())
}
