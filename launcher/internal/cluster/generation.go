package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/health"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// generation is what the hosts hold for one attempt: its ranks, their rendezvous
// and their tools. It lasts from run.Open to run.Cleared.
type generation struct {
	cluster *Cluster
	plan    *plan.Job
	attempt int
	reach   reach
	starter starter
	store   *gloo.Store

	// starting ends with run.Clear, and tasks counts the goroutines that it bounds.
	starting     context.Context
	stopStarting context.CancelFunc
	tasks        sync.WaitGroup
	// printing counts the ranks whose last output has yet to be published.
	printing sync.WaitGroup
	// reader is the rank that gets standard input through a pipe, or nil.
	reader atomic.Pointer[rank]
	// nested counts the ranks that have started a separate job.
	nested atomic.Int64
	// toolsEnded is set once a tool's exit is gorun's own doing.
	toolsEnded atomic.Bool

	// These are set by prepare, before it answers.
	hosts  []hostfile.Host
	size   int
	claims []int
	pmi    *wire.PMILayout

	mu      sync.Mutex
	hub     *pmi.Hub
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

// newName returns a name that nothing else in any job has.
func (c *Cluster) newName() string { return fmt.Sprint(c.JobID, "-", c.serial.Add(1)) }

func (c *Cluster) newGeneration(p *plan.Job, attempt int) *generation {
	return &generation{cluster: c, plan: p, attempt: attempt, store: gloo.NewStore(),
		members: map[string]*member{}, ranks: map[int]*rank{}, byNumber: map[int]*rank{}}
}

func (c *Cluster) open(o run.Open) {
	c.takeSnapshot(o.Asked)
	g := c.newGeneration(c.latestPlan(), o.Attempt)
	if o.Fallback {
		g.plan = g.plan.Fallback
	}
	if g.plan.Elastic != nil {
		g.store = g.elasticStore()
	}
	g.starting, g.stopStarting = context.WithCancel(c.lasting)
	g.reach, g.starter = backend(g)
	c.mu.Lock()
	c.generation = g
	c.mu.Unlock()
	c.toolLines.Store(holdLines)
}

func (g *generation) allMembers() []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.members))
}

// allRanks returns them oldest first.
func (g *generation) allRanks() []*rank {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.SortedFunc(maps.Values(g.ranks), func(a, b *rank) int { return a.source.ID - b.source.ID })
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
		c.toolLines.Store(hideLines)
	}
	g.tasks.Wait()
	members := g.allMembers()
	g.finish(members)
	if g.reader.Swap(nil) != nil {
		c.stdin.Attach(nil)
	}
	cleared := run.Cleared{Last: map[int]run.LastWords{}}
	if how.Look {
		cleared.Conditions = g.look(c.lasting, members, health.Look{AwaitGPUs: true})
	}
	g.starter.end(how)
	g.toolsEnded.Store(true)
	c.recheck(how.Recheck)

	for _, t := range c.allTools() {
		if words := t.lastWords(); t.ofScheduler && cleared.SchedulerSaid == "" {
			cleared.SchedulerSaid = words
		}
	}
	c.sweep()
	for _, t := range c.allTools() {
		t.takeHeld() // or the next attempt would show them
	}
	c.forgetTools()
	g.printing.Wait()
	for _, m := range members {
		m.leave()
	}
	for _, r := range g.allRanks() {
		var last run.LastWords
		if last.Line, _ = r.tail.Last(); how.Failed {
			last.Stderr = r.tail.Stderr()
		}
		cleared.Last[r.source.ID] = last
	}
	return cleared
}

// finish has the agents end what the ranks left behind.
func (g *generation) finish(members []*member) {
	var hosts []*host
	var finished sync.Map
	for _, m := range members {
		hosts = append(hosts, m.host)
	}
	defer g.cluster.await(func() string {
		if g.cluster.Bus.Holding() {
			return "" // it is the reader that is slow
		}
		return "the job's last processes on " + fold(hosts, func(h *host) bool { _, ok := finished.Load(h); return !ok })
	})()
	_ = onAll(hosts, func(h *host) fleet.Problems {
		h.order(wire.Finish{})
		finished.Store(h, true)
		return nil
	})
}
