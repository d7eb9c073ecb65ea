// Package terminal makes the ranks of a job that runs on a terminal behave as they would
// there. Each agent gives its ranks pseudo-terminals, and the launcher lends them the
// user's keyboard.
package terminal

import (
	"bytes"
	"cmp"
	"sync"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/tty"
)

type (
	// open comes before the message that starts a rank, and says which of its streams are
	// to be terminals.
	open struct {
		ID      int
		Request tty.Request
	}
	// keys carries what the user has typed to a rank. The agent then sends an asking.
	keys struct {
		ID   int
		Data []byte
	}
	// resize changes the size of a rank's terminals.
	resize struct {
		ID   int
		Size tty.Size
	}
	// asking says what a rank now wants of the keyboard. If it is waiting, all that it has
	// printed has been sent before.
	asking struct {
		ID    int
		State tty.State
	}
)

var _ = wire.Register(open{}, keys{}, resize{}, asking{})

// maxRanks is how many of a host's ranks get terminals. Linux has 4,096 by default, and a
// login needs one.
const maxRanks = 256

// terminals are one rank's. Input is nil unless its standard input is one.
type terminals struct {
	agent.Streams
	input *tty.Input
}

// host has the terminals of one agent's ranks, by ID.
type host struct {
	agent *agent.Agent
	mu    sync.Mutex
	ranks map[int]*terminals
}

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	h := &host{agent: a, ranks: map[int]*terminals{}}
	return agent.Hook{
		Handlers: []agent.Handler{agent.On(h.open), agent.On(h.typeKeys), agent.On(h.resize)},
		Streams:  func(id int) agent.Streams { return h.of(id).Streams },
		Started: func(s agent.Started) []string {
			for _, r := range s.Ranks {
				go h.watch(r)
			}
			return nil
		},
	}
}

// of returns no terminals for a rank that has none.
func (h *host) of(id int) *terminals {
	h.mu.Lock()
	defer h.mu.Unlock()
	return cmp.Or(h.ranks[id], &terminals{})
}

// open leaves a stream to be a pipe if the host has no pseudo-terminal to spare.
func (h *host) open(m open) error {
	t := &terminals{}
	for fd, wanted := range m.Request.Streams {
		if wanted {
			t.Ours[fd], t.Theirs[fd], _ = tty.Open()
		}
	}
	t.resize(m.Request.Size)
	if t.Ours[0] != nil {
		t.input = tty.NewInput(t.Ours[0], t.Theirs[0])
		t.Prompted = t.input.Stir
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ranks[m.ID] = t
	return nil
}

// resize gives stdin a size only along with stdout. Python's rich takes its width from
// stdin first, and that must not change what it prints to a pipe.
func (t *terminals) resize(size tty.Size) {
	for fd, file := range t.Ours {
		if file != nil && t.Ours[max(fd, 1)] != nil {
			tty.Resize(file, size)
		}
	}
}

// watch tells the launcher when a rank wants the keyboard, and forgets the rank once it has exited.
func (h *host) watch(r agent.Rank) {
	if input := h.of(r.ID).input; input != nil {
		defer input.Close()
		input.Watch(r.Gone, func(state tty.State) {
			if state.Waiting {
				h.agent.Flush(r.ID) // The launcher looks for its prompt.
			}
			h.agent.Conn().Send(asking{r.ID, state})
		})
	}
	<-r.Gone
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.ranks, r.ID)
}

func (h *host) typeKeys(m keys) error {
	if input := h.of(m.ID).input; input != nil {
		input.Type(m.Data)
	} else { // It has a pipe after all, which only the rank that --stdin names reads.
		h.agent.Input(wire.Input{ID: m.ID, Data: bytes.TrimSuffix(m.Data, []byte{tty.EndOfInput})})
	}
	return nil
}

// resize sends the signal itself, since the terminals are not the rank's controlling ones.
func (h *host) resize(m resize) error {
	h.of(m.ID).resize(m.Size)
	h.agent.SignalGroup(m.ID, syscall.SIGWINCH)
	return nil
}
