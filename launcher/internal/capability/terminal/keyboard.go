package terminal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/tty"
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
	// ranks are the running ones whose input is a terminal, and asking has those that are reading it, in
	// the order in which they began.
	ranks  []*cluster.Running
	asking []*ask
	// reader is the rank that --stdin names, and holder is the last that had a turn.
	reader, holder *cluster.Running
	// turn is the state that the holder last asked for, and is zero between turns. heard is when the
	// holder last stopped reading.
	turn  tty.State
	heard time.Time
	timer *time.Timer
	// contested is set once another rank than the reader has had the keyboard.
	contested bool
}

type ask struct {
	rank  *cluster.Running
	state tty.State
	since time.Time
}

func (a *ask) prompts() bool { return a.state.Keys || a.rank.Tail.Prompt() != "" }

// add takes a rank that is about to start.
func (k *keyboard) add(r *cluster.Running, reader bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ranks = append(k.ranks, r)
	if reader {
		k.reader = r
	}
}

// remove forgets the ranks that match, which restores the terminal if one of them has it.
func (k *keyboard) remove(match func(*cluster.Running) bool) {
	if k.user == nil {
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

// listen passes on what is typed, until ctx ends.
func (k *keyboard) listen(ctx context.Context) {
	for {
		typed, echoed, err := k.user.Next(ctx)
		if err != nil {
			k.pass([]byte{tty.EndOfInput})
			return
		}
		if echoed {
			k.bus.Publish(event.Typed{Line: string(typed[:len(typed)-1])})
		}
		k.pass(typed)
	}
}

func (k *keyboard) pass(typed []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.holder != nil:
		send(k.holder, typed)
	case len(typed) == 1 && typed[0] == tty.EndOfInput:
		for _, r := range k.ranks { // Some may wait in select, which no agent sees.
			send(r, typed)
		}
	case k.reader != nil:
		send(k.reader, typed)
	}
}

func send(r *cluster.Running, typed []byte) { r.Host.Send(keys{r.Source.ID, typed}) }

// asked takes an agent's news of a rank.
func (k *keyboard) asked(m asking) {
	k.mu.Lock()
	defer k.mu.Unlock()
	at := slices.IndexFunc(k.ranks, func(r *cluster.Running) bool { return r.Source.ID == m.ID })
	if at < 0 {
		return
	}
	r, state := k.ranks[at], m.State
	switch i := k.find(r); {
	case i >= 0 && state.Waiting:
		k.asking[i].state = state
	case i >= 0:
		k.asking = slices.Delete(k.asking, i, i+1)
		if r == k.holder {
			k.heard = time.Now()
		}
	case state.Waiting:
		k.asking = append(k.asking, &ask{r, state, time.Now()})
	}
	k.settle()
}

func (k *keyboard) find(r *cluster.Running) int {
	return slices.IndexFunc(k.asking, func(a *ask) bool { return a.rank == r })
}

// settle decides whose turn it is. It runs again and again while that may change with
// time, or while gorun may come to the foreground and need the rank's modes.
func (k *keyboard) settle() {
	k.asking = slices.DeleteFunc(k.asking, func(a *ask) bool {
		mute := a.rank != k.reader && a.rank != k.holder && time.Since(a.since) > promptWait && !a.prompts()
		if mute {
			send(a.rank, []byte{tty.EndOfInput})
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

func (k *keyboard) give(r *cluster.Running, state tty.State) {
	k.user.Follow(state)
	if r == k.holder && state == k.turn {
		return
	}
	turn := event.Keyboard{Editing: state.Keys}
	if state.Waiting {
		turn.Source, turn.Prompt = r.Source, r.Tail.Prompt()
		k.contested = k.contested || r != k.reader
		turn.Moved = r != k.holder && k.contested
	}
	k.holder, k.turn = r, state
	k.bus.Publish(turn)
}
