package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
)

// generation is what the hosts hold for one attempt: its ranks, their rendezvous
// and their tools. It lasts from run.Open to run.Cleared.
type generation struct {
	cluster *Cluster
	attempt int
	// fallback says that it runs the plan's fallback.
	fallback bool
	// starter is set before the first rank starts.
	starter starter
	store   *gloo.Store

	// starting is cancelled by run.Clear, and tasks counts the goroutines that use it.
	starting     context.Context
	stopStarting context.CancelFunc
	tasks        sync.WaitGroup
	// printing counts the ranks whose last output has yet to be published.
	printing sync.WaitGroup
	// reader is the rank that gets standard input through a pipe, or nil.
	reader atomic.Pointer[rank]
	// hub is nil unless the agents serve PMI.
	hub atomic.Pointer[pmi.Hub]
	// toolsEnded is set once a tool's exit is gorun's own doing.
	toolsEnded atomic.Bool

	// These are set by prepare, before it answers.
	hosts  []hostfile.Host
	size   int
	claims []int
	pmi    *wire.PMILayout

	mu      sync.Mutex
	members map[string]*member
	ranks   map[int]*rank
	// byNumber has the latest rank that started under each number.
	byNumber map[int]*rank
	// remarks are the hosts' warnings about starting ranks, and unstarted counts the
	// hosts that may add more.
	remarks   fleet.Problems
	unstarted int

	membership membership
}

func (c *Cluster) open(o run.Open) {
	for _, hook := range c.Hooks {
		if hook.Opened != nil {
			hook.Opened(o)
		}
	}
	g := &generation{cluster: c, attempt: o.Attempt, fallback: o.Fallback, starter: direct{}, store: gloo.NewStore(),
		members: map[string]*member{}, ranks: map[int]*rank{}, byNumber: map[int]*rank{}}
	if c.Plan.Elastic != nil {
		g.store = g.elasticStore()
	}
	g.starting, g.stopStarting = context.WithCancel(c.Fleet.Lasting())
	c.generation.Store(g)
	c.Fleet.HoldToolLines()
}

// plan is provisional only until the generation's first host is ready.
func (g *generation) plan() *plan.Job {
	if g.fallback {
		return g.cluster.LatestPlan().Fallback
	}
	return g.cluster.LatestPlan()
}

// allRanks returns the generation's ranks, oldest first.
func (g *generation) allRanks() []*rank {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.SortedFunc(maps.Values(g.ranks), func(a, b *rank) int { return a.Source.ID - b.Source.ID })
}

func (g *generation) rankNumbered(number int) *rank {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byNumber[number]
}

// clear returns when nothing of the generation is left on any host that answers.
func (g *generation) clear(how run.Clear) run.Cleared {
	c := g.cluster
	if how.Failed {
		c.Fleet.HideToolLines()
	}
	g.tasks.Wait()
	members := g.allMembers()
	g.finish(members, how.Final())
	if g.reader.Swap(nil) != nil {
		c.stdin.Attach(nil)
	}
	cleared := run.Cleared{Last: map[int]run.LastWords{}}
	for _, hook := range c.Hooks {
		if hook.After != nil {
			cleared.Services = append(cleared.Services, hook.After(how)...)
		}
	}
	for _, hook := range c.Hooks {
		if how.Look && hook.Look != nil {
			cleared.Conditions = hook.Look(c.Fleet.Lasting(), inFleet(members))
		}
	}
	g.starter.end(how)
	g.toolsEnded.Store(true)
	c.Fleet.Sweep(c.Plan)
	c.recheck(how.Recheck)
	cleared.SchedulerSaid = c.Fleet.EndAttempt()
	g.printing.Wait()
	for _, m := range members {
		m.leave()
	}
	for _, r := range g.allRanks() {
		var last run.LastWords
		last.Line, _ = r.Tail.Last()
		if how.Failed {
			last.Stderr, last.Stdout = r.Tail.Stderr(), r.Tail.Stdout()
		}
		cleared.Last[r.Source.ID] = last
	}
	return cleared
}

// finish has the agents end what the ranks left behind.
func (g *generation) finish(members []*member, final bool) {
	f := g.cluster.Fleet
	var hosts []*fleet.Host
	var finished sync.Map
	for _, m := range members {
		hosts = append(hosts, m.Host)
	}
	defer f.Await(func() string {
		if f.Bus.Holding() {
			return "" // It is the reader that is slow.
		}
		return "the job's last processes on " + fleet.Fold(hosts, func(h *fleet.Host) bool {
			_, done := finished.Load(h)
			return !done
		})
	})()
	_ = fleet.Each(members, func(m *member) fleet.Problems {
		m.finish(final)
		finished.Store(m.Host, true)
		return nil
	})
}
