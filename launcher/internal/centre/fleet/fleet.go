// Package fleet owns a job's agents, one on each host, from the planner's first question
// to the job's end. Whoever needs a host calls Fleet.Ready, which reaches it unless it has
// an agent already, and takes it through a list of stages.
//
// The fleet knows nothing of ranks, attempts or any capability.
package fleet

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// exitTimeout bounds the wait for an agent or a tool that has nothing left to do.
const exitTimeout = 6 * time.Second

// Dialer is a *transport.Dialer, or a simulation of one.
type Dialer interface {
	Dial(ctx context.Context, host hostfile.Host, waiting func(string)) (transport.Stream, error)
	Local(ctx context.Context) (transport.Stream, error)
	Deliver(ctx context.Context, login, environ []string) (string, error)
	Close()
}

// Observer hears what agents report unasked, other than the output and the exits of
// tracked processes. Its methods must not wait for the console.
type Observer interface {
	// Received ends the host's connection if it returns an error.
	Received(*Host, wire.Frame) error
	// Lost comes after the host's last message. Why can follow its name in a sentence.
	Lost(h *Host, why string)
}

// Fleet is safe for concurrent use.
type Fleet struct {
	// JobID, Bus and Log are the job's, which begins with its fleet.
	JobID string
	Bus   *event.Bus
	Log   zerolog.Logger

	dialer Dialer
	// lasting ends when every connection is to be closed.
	lasting context.Context
	hangUp  context.CancelFunc
	// serial numbers the agents, the tools and whatever else needs a name.
	serial    atomic.Int64
	toolLines atomic.Int32
	messages  heldLog
	waits     waits

	mu       sync.Mutex
	observer Observer
	// hosts has each host's latest agent, by name. agents also has the earlier ones and
	// those that only run tools, until their last output has been published.
	hosts  map[string]*Host
	agents map[*Host]bool
	// connecting has a channel for each host that is being reached. It is closed when that attempt ends.
	connecting map[string]chan struct{}
	tools      map[*Tool]bool
	// unswept are the agents that may have been killed together with their guards.
	unswept []*Host
	// linked are the hosts whose links were last chosen together.
	linked []*Host
	// delivered is the path to which gorun has been copied for a scheduler's steps, or empty.
	delivered string

	headMu sync.Mutex
	head   *Host
}

// New contacts no host.
func New(config transport.Config) (*Fleet, error) {
	dialer, err := transport.New(config)
	if err != nil {
		return nil, err
	}
	f := NewWith(dialer)
	dialer.Log = f.Log
	return f, nil
}

// NewWith returns a fleet that logs in with a dialer, which it then owns.
func NewWith(dialer Dialer) *Fleet {
	f := &Fleet{JobID: strings.ToLower(rand.Text()[:16]), Bus: event.NewBus(), dialer: dialer,
		hosts: map[string]*Host{}, agents: map[*Host]bool{}, connecting: map[string]chan struct{}{}, tools: map[*Tool]bool{}}
	f.Log = zerolog.New(nil).Hook(&f.messages)
	f.lasting, f.hangUp = context.WithCancel(context.Background())
	return f
}

// Observe sets who hears from the agents from now on.
func (f *Fleet) Observe(o Observer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.observer = o
}

// Lasting ends when the fleet has closed, or has hung up on every host.
func (f *Fleet) Lasting() context.Context { return f.lasting }

// NewName returns a name that nothing else in any job has.
func (f *Fleet) NewName() string { return fmt.Sprint(f.JobID, "-", f.serial.Add(1)) }

// All returns every agent whose output has not ended.
func (f *Fleet) All() []*Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.agents))
}

// Hosts returns the latest agent of each host that has one.
func (f *Fleet) Hosts() []*Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(f.hosts)), (*Host).IsGone)
}

// HangUp closes every connection for good, without waiting for the agents.
func (f *Fleet) HangUp() {
	for _, h := range f.All() {
		h.Dismiss()
	}
	f.hangUp()
}

// Close returns when every agent has exited, or has been hung up on.
func (f *Fleet) Close() {
	defer f.dialer.Close()
	defer f.hangUp()
	f.headMu.Lock()
	head := f.head
	f.headMu.Unlock()
	f.Release(slices.DeleteFunc(f.All(), func(h *Host) bool { return h == head })...)
	if head != nil {
		f.awaitSteps(f.allTools()...)
		f.Release(head)
	}
}

// Drained returns when all that the agents sent has been published, or ctx ends.
func (f *Fleet) Drained(ctx context.Context) {
	for _, h := range f.All() {
		select {
		case <-h.drained:
		case <-ctx.Done():
		}
	}
}

// Release has agents exit, and shows the wait for that.
func (f *Fleet) Release(hosts ...*Host) {
	defer f.Await(func() string { return "the agents on " + Fold(hosts, (*Host).isThere) + " to exit" })()
	Release(hosts...)
}

// Release has agents exit, and hangs up on those that have not done so in time.
func Release(hosts ...*Host) {
	for _, h := range hosts {
		h.Dismiss()
	}
	late := time.AfterFunc(exitTimeout, func() {
		for _, h := range hosts {
			h.HangUp()
		}
	})
	defer late.Stop()
	for _, h := range hosts {
		<-h.gone
	}
}

// Fold names the hosts that match.
func Fold(hosts []*Host, match func(*Host) bool) string {
	var names []string
	for _, h := range hosts {
		if match(h) {
			names = append(names, h.Name)
		}
	}
	slices.Sort(names)
	return hostfile.Fold(names)
}

// Each calls do for all items at once, and gathers their problems in order.
func Each[T any](items []T, do func(T) Problems) Problems {
	problems := make([]Problems, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { problems[i] = do(item) })
	}
	group.Wait()
	return slices.Concat(problems...)
}

// IsClosed reports whether c has been closed. Nothing must ever be sent on c.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
