// Package cluster carries out the orders of a run.Run on a fleet's hosts, and tells the run
// what they report. It decides nothing about the job's fate.
//
// What differs between backends is behind one interface, starter.
package cluster

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/stdin"
)

// Config is what a Cluster is made of.
type Config struct {
	Job
	// Stdin goes to each generation's rank 0, or as Plan.Stdin says. It may be nil.
	Stdin io.Reader
	Hooks []Hook
	// Complete makes the whole plan of a provisional one, by asking a host that has the
	// ranks' software. It is not called again once it has succeeded.
	Complete func(context.Context, *fleet.Member) (*plan.Job, error)
}

// Cluster is a job's ranks on its hosts. One goroutine calls Do and Waiting.
type Cluster struct {
	Config
	stages []*fleet.Stage
	// stdin is nil if the job has no input.
	stdin  *stdin.Feeder
	spares spares
	// whole is the completed plan of a job whose first plan is provisional. completing is held while it
	// is made.
	whole      atomic.Pointer[plan.Job]
	completing sync.Mutex
	// generation is the current one. Only Do changes it.
	generation atomic.Pointer[generation]
	// heard is set by any output of a rank.
	heard atomic.Bool
	// linked names the hosts that last passed the network test. Only prepare uses it.
	linked map[string]bool

	mu sync.Mutex
	// serving has the agents whose loss concerns the run, by their hosts' names.
	serving map[string]*fleet.Host
	// warned holds the warnings that a restart would repeat.
	warned map[string]bool
}

// New contacts no host.
func New(config Config) *Cluster {
	c := &Cluster{Config: config, stages: stagesOf(config.Hooks), serving: map[string]*fleet.Host{}, warned: map[string]bool{}}
	c.spares.checks = map[string]*spareCheck{}
	if c.Stdin != nil {
		c.stdin = stdin.NewFeeder(c.Fleet.Lasting(), c.Stdin)
	}
	c.Fleet.Observe(observer{c})
	return c
}

// Ready is the one way in which a job's hosts get ready, whoever wants them. It fills in
// the stages, and the plan unless that is given.
func (c *Cluster) Ready(ctx context.Context, want fleet.Want) ([]*fleet.Member, error) {
	want.Plan, want.Stages = cmp.Or(want.Plan, c.LatestPlan()), c.stages
	if want.Complete == nil {
		want.Complete = c.WholePlan
	}
	return c.Fleet.Ready(ctx, want)
}

// LatestPlan returns the whole plan, if there is one yet.
func (c *Cluster) LatestPlan() *plan.Job { return cmp.Or(c.whole.Load(), c.Plan) }

// WholePlan returns the plan, which the member helps to make if it is still provisional.
func (c *Cluster) WholePlan(ctx context.Context, m *fleet.Member) (*plan.Job, error) {
	c.completing.Lock()
	defer c.completing.Unlock()
	if p := c.LatestPlan(); !p.Provisional {
		return p, nil
	}
	defer c.Fleet.AwaitText(m.Name + " to examine the program")()
	whole, err := c.Complete(ctx, m)
	c.whole.Store(whole)
	return whole, err
}

// Do carries out an order without waiting. Its answer, if it has one, goes to Tell.
func (c *Cluster) Do(order run.Order) {
	g := c.generation.Load()
	switch o := order.(type) {
	case run.Open:
		c.open(o)
	case run.Prepare:
		g.tasks.Go(func() { c.Tell(g.prepare(o)) })
	case run.StartRanks:
		g.startRanks(o)
		if g.attempt == 0 && !g.fallback && c.Plan.Elastic == nil {
			c.dismissUnneeded(o.Spares)
		}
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

// Agents returns the agents of the job's hosts, by the hosts' names. Any goroutine may call it, and
// ask them things with fleet.Call.
func (c *Cluster) Agents() map[string]*fleet.Agent {
	c.mu.Lock()
	defer c.mu.Unlock()
	agents := make(map[string]*fleet.Agent, len(c.serving))
	for name, h := range c.serving {
		if h.Answers() {
			agents[name] = h.Agent
		}
	}
	return agents
}

// Heard reports whether a rank has printed since the last call.
func (c *Cluster) Heard() bool { return c.heard.Swap(false) }

// Waiting says what the hosts are being waited for, if anything.
func (c *Cluster) Waiting() event.Waiting {
	waiting := c.Fleet.Waiting()
	if g := c.generation.Load(); waiting.What == "" && waiting.Since.IsZero() && g != nil {
		waiting.What = g.waiting()
	}
	return waiting
}

// Drained returns when all that the agents sent has been published, or ctx ends.
func (c *Cluster) Drained(ctx context.Context) { c.Fleet.Drained(ctx) }

func (c *Cluster) warnOnce(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.warned[text] {
		c.warned[text] = true
		c.Fleet.Log.Warn().Msg(text)
	}
}

// hangUpOn closes the connections to the named hosts. Given nil, it closes all of them for good.
func (c *Cluster) hangUpOn(names []string) {
	if names == nil {
		c.Fleet.HangUp()
	}
	for _, h := range c.Fleet.All() {
		if slices.Contains(names, h.Name) {
			h.Dismiss()
			h.HangUp()
		}
	}
}

// Close returns when every agent has exited, or has been hung up on.
func (c *Cluster) Close() {
	c.endSpareChecks(func(string) bool { return true })
	last := map[string]bool{}
	if g := c.generation.Load(); g != nil {
		for _, m := range g.allMembers() {
			last[m.Name] = true
		}
	}
	for _, hook := range slices.Backward(c.Hooks) {
		if hook.Close != nil {
			hook.Close(last)
		}
	}
	c.Fleet.Close()
}
