// Package cluster owns a job's agents, one on each host, for as long as the job
// lasts. It carries out the orders of a run.Run that concern them, and tells the run
// what they report. It decides nothing about the job's fate.
//
// What differs between backends is behind two interfaces, chosen once for a plan:
// reach gets an agent onto a host, and starter gets the ranks ready to start.
package cluster

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/stdin"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/tty"
	"github.com/gorun/gorun/launcher/internal/wire"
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

// Config is what a Cluster is made of.
type Config struct {
	Plan   *plan.Job
	JobID  string
	Dialer Dialer
	// Stdin goes to each generation's rank 0, or as Plan.Stdin says. It may be nil.
	Stdin io.Reader
	// Terminals is that of the output.Console, and is nil if it is on no terminal.
	Terminals func(hostfile.Slot) tty.Request
	Bus       *event.Bus
	Log       zerolog.Logger
	// Tell gives the run an input, and may wait for it. It is never called from Do.
	Tell func(run.Input)
}

// Cluster is a job's agents. One goroutine calls Do and Waiting.
type Cluster struct {
	Config
	// lasting ends when every connection is to be closed.
	lasting context.Context
	hangUp  context.CancelFunc
	// reach starts agents that do not depend on any generation.
	reach reach
	// stdin is nil if the job has no input.
	stdin     *stdin.Feeder
	spares    spares
	snapshots snapshots
	entries
	// keyboard takes the place of stdin on a terminal, and is otherwise nil.
	keyboard *keyboard
	// generation is the current one. Only Do changes it, with mu held.
	generation *generation

	// serial numbers the agents, the tools and the generations.
	serial atomic.Int64
	// heard is set by any output of a rank.
	heard atomic.Bool
	// activity, if set, describes what a step in the background is waiting for.
	activity atomic.Pointer[activity]
	// toolLines says what becomes of the lines that tools print.
	toolLines atomic.Int32

	mu sync.Mutex
	// hosts are the agents that serve the job's hosts, by name. agents also has the
	// others, until their last output has been published.
	hosts  map[string]*host
	agents map[*host]bool
	tools  map[*tool]bool
	// unswept are the agents that may have been killed together with their guards.
	unswept []*host
	// linked are the hosts whose links were last chosen together.
	linked []*host
	// warned holds the warnings that a restart would repeat.
	warned map[string]bool
	// self is the gorun that a scheduler starts on the hosts.
	self string

	headMu sync.Mutex
	head   *host
}

// New contacts no host.
func New(config Config) *Cluster {
	c := &Cluster{Config: config, hosts: map[string]*host{}, agents: map[*host]bool{}, tools: map[*tool]bool{}, warned: map[string]bool{},
		self: config.Plan.TaskGorun()}
	c.lasting, c.hangUp = context.WithCancel(context.Background())
	if user := tty.Of(c.Stdin); user != nil {
		c.stdin = stdin.NewFeeder(c.lasting, user)
	} else if c.Stdin != nil {
		c.stdin = stdin.NewFeeder(c.lasting, c.Stdin)
	}
	if c.Terminals != nil {
		c.followSize()
		if user := tty.Of(c.Stdin); user != nil {
			c.keyboard = &keyboard{user: user, bus: c.Bus}
		}
	}
	if c.reach = (logins{c}); c.Plan.Scheduler != nil {
		c.reach = scheduler{c}
	}
	return c
}

// Do carries out an order without waiting. Its answer, if it has one, goes to Tell.
func (c *Cluster) Do(order run.Order) {
	switch g := c.generation; o := order.(type) {
	case run.Open:
		c.open(o)
	case run.Prepare:
		g.tasks.Go(func() { c.Tell(g.prepare(o)) })
	case run.StartRanks:
		g.startRanks(o)
		c.standBy(o.Spares)
	case run.StopRanks:
		g.stopRanks(o)
	case run.SignalRanks:
		for _, h := range c.Agents() {
			h.Send(wire.Signal{Name: proctree.SignalName(o.Signal), Direct: o.Direct})
		}
	case run.Clear:
		g.stopStarting()
		go func() { c.Tell(g.clear(o)) }()
	case run.HangUp:
		c.hangUpOn(o.Hosts)
	case run.Close:
		go func() {
			c.Close()
			c.Tell(run.Closed{})
		}()
	case run.Join:
		g.join(o)
	case run.Drop:
		g.drop(o)
	case run.Regroup:
		g.regroup(o)
	case run.DismissWorker:
		g.store.Dismiss(o.Worker)
	case run.Notify:
		g.notify(o.Notice)
	}
}

// Agents returns those of the job's hosts, by name. Any goroutine may call it, and
// ask them things with fleet.Call.
func (c *Cluster) Agents() map[string]*fleet.Agent {
	c.mu.Lock()
	defer c.mu.Unlock()
	agents := make(map[string]*fleet.Agent, len(c.hosts))
	for name, h := range c.hosts {
		agents[name] = h.Agent
	}
	return agents
}

// Heard reports whether a rank has printed since the last call.
func (c *Cluster) Heard() bool { return c.heard.Swap(false) }

type activity struct {
	what  func() string
	since time.Time
}

// Waiting says what the hosts are being waited for, if anything. Since is zero where
// that is not known.
func (c *Cluster) Waiting() event.Waiting {
	if a := c.activity.Load(); a != nil {
		return event.Waiting{What: a.what(), Since: a.since}
	} else if what := c.awaitedEntries(); what != "" || c.generation == nil {
		return event.Waiting{What: what}
	}
	return event.Waiting{What: c.generation.waiting()}
}

// await makes what the answer of Waiting, until the function that it returns is called.
func (c *Cluster) await(what func() string) (done func()) {
	a := &activity{what, time.Now()}
	c.activity.Store(a)
	return func() { c.activity.CompareAndSwap(a, nil) }
}

func (c *Cluster) awaitText(what string) (done func()) {
	return c.await(func() string { return what })
}

// startTimeout bounds one step of the start-up.
func (c *Cluster) startTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := c.Plan.StartTimeout
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %v (--start-timeout)", limit))
}

func (c *Cluster) warnOnce(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.warned[text] {
		c.warned[text] = true
		c.Log.Warn().Msg(text)
	}
}

func (c *Cluster) allAgents() []*host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.agents))
}

// hangUpOn closes the connections to the named hosts or, for good, to all.
func (c *Cluster) hangUpOn(names []string) {
	for _, h := range c.allAgents() {
		if names == nil || slices.Contains(names, h.name) {
			h.dismiss()
			h.HangUp()
		}
	}
	if names == nil {
		c.hangUp()
	}
}

// Close returns when every agent has exited, or has been hung up on.
func (c *Cluster) Close() {
	defer c.Dialer.Close()
	defer c.hangUp()
	c.keyboard.remove(func(*rank) bool { return true })
	c.takeSpares(func(string) bool { return true })
	c.endSnapshots()
	c.headMu.Lock()
	head := c.head
	c.headMu.Unlock()
	c.dismissAndAwait(slices.DeleteFunc(c.allAgents(), func(h *host) bool { return h == head }))
	if head != nil {
		c.awaitSteps(c.allTools()...)
		c.dismissAndAwait([]*host{head})
	}
}

// Drained returns when all that the agents sent has been published, or ctx ends.
func (c *Cluster) Drained(ctx context.Context) {
	for _, h := range c.allAgents() {
		select {
		case <-h.drained:
		case <-ctx.Done():
		}
	}
}

func (c *Cluster) dismissAndAwait(hosts []*host) {
	for _, h := range hosts {
		h.dismiss()
	}
	defer c.await(func() string {
		return "the agents on " + fold(hosts, func(h *host) bool { return !isClosed(h.gone) }) + " to exit"
	})()
	awaitGone(hosts...)
}

// awaitGone hangs up on the dismissed agents that have not exited in time.
func awaitGone(hosts ...*host) {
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

// fold names the hosts that match.
func fold(hosts []*host, match func(*host) bool) string {
	var names []string
	for _, h := range hosts {
		if match(h) {
			names = append(names, h.name)
		}
	}
	slices.Sort(names)
	return hostfile.Fold(names)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
