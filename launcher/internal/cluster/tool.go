package cluster

import (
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

	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// What becomes of the lines that tools print.
const (
	// holdLines keeps them until the ranks start, or for the error if they do not.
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

// tool is another launcher, or one of its daemons, that an agent runs.
type tool struct {
	// name is its program's, unless it is set before start.
	name    string
	command plan.Command
	// ofScheduler says that it is srun or the like, and no mpirun.
	ofScheduler bool
	// onLine and onExit may be nil. They run on the connection's goroutine, and onExit
	// before done is closed.
	onLine func(string)
	onExit func(exit wire.Exit, at time.Time)

	host *host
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

// toolError is the failure of a tool on hosts that were ready.
type toolError struct{ error }

func (e toolError) Unwrap() error { return e.error }

func (t *tool) start(h *host, request wire.RunTool) {
	c := h.cluster
	if t.name == "" {
		t.name = filepath.Base(request.Args[0])
	}
	// Ranks have the ids above zero.
	t.host, t.id, t.done = h, -int(c.serial.Add(1)), make(chan struct{})
	c.mu.Lock()
	c.tools[t] = true
	c.mu.Unlock()
	c.Log.Debug().Msgf("%s: running %s", h.name, transport.Quote(request.Args))
	if request.ID = t.id; !h.track(t.id, t) {
		t.lost()
	}
	h.Send(request)
}

func (c *Cluster) allTools() []*tool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Keys(c.tools), func(a, b *tool) int { return b.id - a.id })
}

// forgetTools drops the tools that have exited.
func (c *Cluster) forgetTools() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.tools, func(t *tool, _ bool) bool { return isClosed(t.done) })
}

// showToolLines publishes the lines that were held, and from now on all others.
func (c *Cluster) showToolLines() {
	c.toolLines.Store(showLines)
	for _, t := range c.allTools() {
		if lines := t.takeHeld(); lines != nil {
			c.Bus.Publish(event.ToolOutput{Text: strings.Join(lines, "\n") + "\n"})
		}
	}
	c.forgetTools()
}

func (t *tool) takeHeld() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.held
	t.held = nil
	return held
}

func (t *tool) printed(m wire.Output) (show func()) {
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
		if line = strings.TrimRight(line, "\r\n"); line == "" || t.command.Harmless != nil && t.command.Harmless(line) {
			continue
		}
		if t.onLine != nil {
			t.onLine(line)
		}
		shown = append(shown, t.hold(line)...)
	}
	if shown == nil {
		return nil
	}
	c := t.host.cluster
	return func() {
		c.Bus.Print(event.ToolOutput{Text: strings.Join(shown, "\n") + "\n"}, func() bool { return c.toolLines.Load() == hideLines || t.host.urgent() })
	}
}

// hold keeps a line, or returns the lines that are to be shown now.
func (t *tool) hold(line string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, lines := t.host.cluster, append(t.held, line)
	switch fate := c.toolLines.Load(); {
	case fate == hideLines:
		c.Log.Debug().Msg(line)
		t.held = lines[max(0, len(lines)-maxHeld):]
	case fate == holdLines && len(lines) <= maxHeld:
		t.held = lines
	default:
		t.held = nil
		return lines
	}
	return nil
}

func (t *tool) exited(exit wire.Exit, at time.Time) {
	t.once.Do(func() {
		if t.exit = exit; t.onExit != nil {
			t.onExit(exit, at)
		}
		close(t.done)
	})
}

func (t *tool) lost() {
	t.exited(wire.Exit{Status: 1, Error: "gorun's agent there has gone"}, time.Now())
}

func (t *tool) wait(ctx context.Context) {
	select {
	case <-t.done:
	case <-ctx.Done():
	}
}

// stop ends a tool that has not ended by itself.
func (t *tool) stop() {
	const grace = time.Second // srun needs a moment to cancel its step
	t.host.Send(wire.Stop{IDs: []int{t.id}, Grace: grace})
	ctx, cancel := context.WithTimeout(t.host.cluster.lasting, exitTimeout)
	defer cancel()
	t.wait(ctx)
}

// lastWords returns the lines that are held, as the end of a message.
func (t *tool) lastWords() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.held) == 0 {
		return ""
	}
	return ". It printed:\n  | " + strings.Join(t.held, "\n  | ")
}

// failure describes its exit before the ranks had started.
func (t *tool) failure() error {
	if !isClosed(t.done) {
		return fmt.Errorf("%s on %s did not start all ranks%s", t.name, t.host.name, t.lastWords())
	}
	return t.exitError(t.exit)
}

func (t *tool) exitError(exit wire.Exit) error {
	if exit.Error != "" {
		return errors.New(t.host.name + ": " + exit.Error)
	}
	return fmt.Errorf("%s on %s %s before all ranks had started%s", t.name, t.host.name, outcome.Exited(exit.Status, exit.Signal), t.lastWords())
}
