package cluster

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/tty"
	"github.com/gorun/gorun/launcher/internal/wire"
)

const (
	// promptWait is how long a rank may read before its prompt shows, as one that passes
	// through a wrapper's tee is late. Without a prompt it then gets the end of the input.
	promptWait = 500 * time.Millisecond
	// turnWait is how long a rank keeps the keyboard after it has stopped reading. A
	// debugger stops for each command, and what is typed next is still meant for it.
	turnWait = time.Second
)

// keyboard lends the user's terminal to one rank at a time. Nothing tells a debugger
// that waits for a command from a program that reads its input in every rank, except
// that the debugger shows a prompt. So a prompt earns a rank its turn.
type keyboard struct {
	user *tty.User
	bus  *event.Bus

	mu sync.Mutex
	// ranks are the running ones whose input is a terminal, and asking those that are
	// reading it, longest first.
	ranks  []*rank
	asking []*ask
	// reader is the rank that --stdin names, and holder the last that had a turn.
	reader, holder *rank
	// turn is what the holder last wanted, and heard when. It is zero between turns.
	turn  tty.State
	heard time.Time
	timer *time.Timer
	// listening is set once the terminal is being read, and contested once another rank
	// than the reader has had it.
	listening, contested bool
}

type ask struct {
	rank  *rank
	state tty.State
	since time.Time
}

func (a *ask) prompts() bool { return a.state.Keys || a.rank.tail.Prompt() != "" }

// add reports whether there is a keyboard for a rank that is about to start.
func (k *keyboard) add(r *rank, reader bool) bool {
	if k == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ranks = append(k.ranks, r); reader {
		k.reader = r
	}
	return true
}

// remove forgets the ranks that match, which restores the terminal if one of them has it.
func (k *keyboard) remove(match func(*rank) bool) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ranks = slices.DeleteFunc(k.ranks, match)
	k.asking = slices.DeleteFunc(k.asking, func(a *ask) bool { return match(a.rank) })
	if match(k.reader) {
		k.reader = nil
	}
	if match(k.holder) {
		k.holder = nil
	}
	k.settle()
}

// listen passes on what is typed, from the first call until ctx ends.
func (k *keyboard) listen(ctx context.Context) {
	if k == nil || k.listening {
		return
	}
	k.listening = true
	go func() {
		for {
			keys, echoed, err := k.user.Next(ctx)
			if err != nil {
				k.pass([]byte{tty.EndOfInput})
				return
			} else if echoed {
				k.bus.Publish(event.Typed{Line: string(keys[:len(keys)-1])})
			}
			k.pass(keys)
		}
	}()
}

func (k *keyboard) pass(keys []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.holder != nil:
		k.holder.send(keys)
	case len(keys) == 1 && keys[0] == tty.EndOfInput:
		for _, r := range k.ranks { // some may wait in select, which no agent sees
			r.send(keys)
		}
	case k.reader != nil:
		k.reader.send(keys)
	}
}

func (r *rank) send(keys []byte) { r.host.Send(wire.Keys{ID: r.source.ID, Data: keys}) }

// asked takes an agent's news of a rank.
func (k *keyboard) asked(r *rank, state tty.State) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch i := k.find(r); {
	case i >= 0 && state.Waiting:
		k.asking[i].state = state
	case i >= 0:
		if k.asking = slices.Delete(k.asking, i, i+1); r == k.holder {
			k.heard = time.Now()
		}
	case state.Waiting && slices.Contains(k.ranks, r):
		k.asking = append(k.asking, &ask{r, state, time.Now()})
	}
	k.settle()
}

func (k *keyboard) find(r *rank) int {
	return slices.IndexFunc(k.asking, func(a *ask) bool { return a.rank == r })
}

// settle decides whose turn it is. It runs again and again while that may change with
// time, or while gorun may come to the foreground and need the rank's modes.
func (k *keyboard) settle() {
	k.asking = slices.DeleteFunc(k.asking, func(a *ask) bool {
		mute := a.rank != k.reader && a.rank != k.holder && time.Since(a.since) > promptWait && !a.prompts()
		if mute {
			a.rank.send([]byte{tty.EndOfInput})
		}
		return mute
	})
	own, next := k.find(k.holder), slices.IndexFunc(k.asking, (*ask).prompts)
	switch {
	case own >= 0 && (next < 0 || k.asking[own].prompts()):
		k.give(k.holder, k.asking[own].state)
	case own < 0 && k.holder != nil && time.Since(k.heard) < turnWait:
	case next >= 0:
		k.give(k.asking[next].rank, k.asking[next].state)
	case k.find(k.reader) >= 0:
		k.give(k.reader, k.asking[k.find(k.reader)].state)
	default:
		k.give(k.holder, tty.State{})
	}
	const again = 100 * time.Millisecond
	switch {
	case len(k.asking) == 0 && !k.turn.Waiting:
	case k.timer != nil:
		k.timer.Reset(again)
	default:
		k.timer = time.AfterFunc(again, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.settle()
		})
	}
}

func (k *keyboard) give(r *rank, state tty.State) {
	k.user.Follow(state)
	if r == k.holder && state == k.turn {
		return
	}
	turn := event.Turn{Editing: state.Keys}
	if state.Waiting {
		turn.Source, turn.Prompt = r.source, r.tail.Prompt()
		k.contested = k.contested || r != k.reader
		turn.Moved = r != k.holder && k.contested
	}
	k.holder, k.turn = r, state
	k.bus.Publish(turn)
}

// followSize passes on each change of the terminal's size, until the job ends. A shell's
// stopped or background job is not told of one, so it also looks when it is continued.
func (c *Cluster) followSize() {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGWINCH, syscall.SIGCONT)
	go func() {
		defer signal.Stop(changed)
		for {
			select {
			case <-c.lasting.Done():
				return
			case <-changed:
			}
			c.mu.Lock()
			g := c.generation
			c.mu.Unlock()
			if g == nil {
				continue
			}
			for _, r := range g.allRanks() {
				if size := c.Terminals(r.source.Slot).Size; size != (tty.Size{}) {
					r.host.Send(wire.Resize{ID: r.source.ID, Size: size})
				}
			}
		}
	}()
}
