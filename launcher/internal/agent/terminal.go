package agent

import (
	"bytes"
	"os"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/tty"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// maxTerminalRanks is how many of a host's ranks get terminals. Linux has 4,096 by
// default, and a login needs one.
const maxTerminalRanks = 256

// streams are the agent's ends of a process's first three descriptors.
type streams struct {
	files [standardFiles]*os.File
	// terminal says which are pseudo-terminals. The others are pipes.
	terminal [standardFiles]bool
	// keyboard is set if the first is one.
	keyboard *tty.Input
}

// openStreams puts the process's ends in theirs. A host that has no pseudo-terminal to
// spare gives a pipe in its place.
func openStreams(want tty.Request, theirs []*os.File) (s streams, err error) {
	for fd := range s.files {
		if want.Streams[fd] {
			s.files[fd], theirs[fd], err = tty.Open()
			s.terminal[fd] = err == nil
		}
		switch {
		case s.terminal[fd]:
		case fd == 0:
			theirs[fd], s.files[fd], err = os.Pipe()
		default:
			s.files[fd], theirs[fd], err = os.Pipe()
		}
		if err != nil {
			s.close()
			return s, err
		}
	}
	if s.resize(want.Size); s.terminal[0] {
		s.keyboard = tty.NewInput(s.files[0], theirs[0])
	}
	return s, nil
}

// resize gives stdin a size only along with stdout. Python's rich takes its width from
// stdin first, and that must not change what it prints to a pipe.
func (s *streams) resize(size tty.Size) {
	for fd, file := range s.files {
		if s.terminal[fd] && s.terminal[max(fd, 1)] {
			tty.Resize(file, size)
		}
	}
}

func (s *streams) close() {
	if closeAll(s.files[:]); s.keyboard != nil {
		s.keyboard.Close()
	}
}

// watchKeyboard tells the launcher when a rank wants it, until the rank exits.
func (g *generation) watchKeyboard(p *process, keyboard *tty.Input) {
	defer keyboard.Close()
	keyboard.Watch(p.gone, func(state tty.State) {
		if state.Waiting {
			g.flush(p) // the launcher looks for its prompt
		}
		g.agent.conn.Send(wire.Asking{ID: p.id, State: state})
	})
}

func (g *generation) typeKeys(m wire.Keys) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	if p := g.processes[m.ID]; p != nil {
		p.typeKeys(m.Data)
	}
}

// typeKeys never waits. The agent's lock is held.
func (p *process) typeKeys(keys []byte) {
	switch {
	case len(keys) == 0:
	case p.pid == 0:
		p.typed = append(p.typed, keys...)
	case p.streams.keyboard != nil:
		p.streams.keyboard.Type(keys)
	case p.input != nil: // It has a pipe after all, which only the rank that --stdin names reads.
		p.input.Put(bytes.TrimSuffix(keys, []byte{tty.EndOfInput}))
	}
}

// resize sends the signal itself, since the terminals are not the rank's controlling ones.
func (g *generation) resize(m wire.Resize) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	for _, p := range g.running([]int{m.ID}) {
		if p.size = m.Size; p.pid != 0 {
			p.streams.resize(m.Size)
			g.tree.Signal(-p.pid, syscall.SIGWINCH)
		}
	}
}
