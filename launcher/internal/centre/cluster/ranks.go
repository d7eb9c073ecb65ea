package cluster

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// rank is one of a generation's processes.
type rank struct {
	Running
	g *generation
	// number is its current rank number, which can change in an elastic job.
	number atomic.Int64
	// status is its exit status once over is set.
	status atomic.Int64
	over   atomic.Bool

	mu sync.Mutex
	// stopped is set when it is told to stop, and silent is set when its output has ended.
	stopped, silent bool
}

func (g *generation) rank(id int) *rank {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ranks[id]
}

func (g *generation) startRanks(o run.StartRanks) {
	c := g.cluster
	c.Fleet.ShowToolLines()
	requests := map[*member][]wire.Rank{}
	var reader *rank
	for _, source := range o.Ranks {
		m := g.member(source.Slot.Host)
		r := &rank{g: g, Running: Running{Source: source, Host: m.Host, Tail: tail.New()}}
		r.number.Store(int64(source.Slot.Rank))
		request := wire.Rank{ID: source.ID, Slot: source.Slot}
		if g.claims != nil {
			request.Claim = g.claims[source.Slot.Rank]
		}
		hooked := false
		for _, hook := range c.Hooks {
			hooked = hook.Starting != nil && hook.Starting(&r.Running) || hooked
		}
		if source.Slot.Rank == c.Plan.Stdin.Rank && !hooked && g.reader.Load() == nil && c.stdin != nil {
			reader = r
		}
		request.Stdin = reader == r || hooked && source.Slot.Rank == c.Plan.Stdin.Rank
		requests[m] = append(requests[m], request)
		g.mu.Lock()
		g.ranks[source.ID], g.byNumber[source.Slot.Rank] = r, r
		g.mu.Unlock()
		g.printing.Add(1)
		m.Track(source.ID, r)
	}
	g.mu.Lock()
	g.unstarted += len(requests)
	g.mu.Unlock()
	// Rank 0's host is told first. PyTorch sleeps for about half a second in any rank
	// that is ready before rank 0 listens.
	byRank := func(a, b *member) int { return requests[a][0].Slot.Rank - requests[b][0].Slot.Rank }
	for _, m := range slices.SortedFunc(maps.Keys(requests), byRank) {
		m.Used.Store(true)
		m.ranks.Add(int64(len(requests[m])))
		m.Send(wire.Start{Layout: m.Layout, PMI: g.pmi, Ranks: requests[m]})
	}
	if reader != nil {
		g.reader.Store(reader)
		c.stdin.Attach(func(data []byte) { reader.Host.Send(wire.Input{ID: reader.Source.ID, Data: data}) })
	}
	for _, hook := range c.Hooks {
		if hook.Started != nil {
			hook.Started()
		}
	}
}

// started passes on a host's remarks. Warnings wait for the other hosts', so that
// equal ones fold.
func (g *generation) started(m *member, started wire.Started) {
	c := g.cluster
	for _, note := range started.Notes {
		c.Fleet.Log.Debug().Msgf("%s: %s", m.Name, note)
	}
	g.mu.Lock()
	for _, warning := range started.Warnings {
		g.remarks = append(g.remarks, fleet.Problem{Host: m.Name, What: warning})
	}
	var remarks fleet.Problems
	g.unstarted--
	if g.unstarted == 0 {
		remarks, g.remarks = g.remarks, nil
	}
	g.mu.Unlock()
	if remarks != nil {
		slices.SortStableFunc(remarks, func(a, b fleet.Problem) int { return strings.Compare(a.Host, b.Host) })
		c.warnOnce(remarks.Error())
	}
	for _, id := range slices.Sorted(maps.Keys(started.PIDs)) {
		c.Tell(run.RankStarted{ID: id, PID: started.PIDs[id]})
	}
}

func (g *generation) stopRanks(o run.StopRanks) {
	c := g.cluster
	stop := wire.Stop{Grace: o.Grace, Signal: unix.SignalName(o.Signal), Signalled: o.Signalled}
	if o.IDs == nil {
		c.Fleet.HideToolLines()
		for _, r := range g.allRanks() {
			r.stop()
		}
		for _, h := range c.Fleet.All() {
			h.Send(stop)
		}
	}
	for _, id := range o.IDs {
		if r := g.rank(id); r != nil {
			r.stop()
			stop.IDs = []int{id}
			r.Host.Send(stop)
		}
	}
	c.Fleet.Bus.Wake()
}

// stop lets the rank's output pass slow readers. Otherwise the rank could spend its grace blocked on a
// pipe, and its last lines might not reach the logs.
func (r *rank) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped && !r.silent {
		r.Host.Stopping.Add(1)
	}
	r.stopped = true
}

// Printed, Lost and Exited make a rank a fleet.Process.
func (r *rank) Printed(m wire.Output) (show func()) {
	if len(m.Data) == 0 {
		return r.endOutput
	}
	c := r.g.cluster
	c.heard.Store(true)
	r.Tail.Add(m.Stderr, m.Data)
	return func() {
		c.Fleet.Bus.Print(event.Output{Source: r.Source, Stderr: m.Stderr, Data: m.Data}, r.Host.Urgent)
	}
}

func (r *rank) endOutput() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.silent {
		return
	}
	r.silent = true
	if r.stopped {
		r.Host.Stopping.Add(-1)
	}
	r.g.cluster.Fleet.Bus.Publish(event.OutputEnded{Source: r.Source})
	r.g.printing.Done()
}

func (r *rank) Lost() {
	r.end()
	r.endOutput()
}

func (r *rank) end() {
	r.over.Store(true)
	for _, hook := range r.g.cluster.Hooks {
		if hook.Ended != nil {
			hook.Ended(&r.Running)
		}
	}
}

func (r *rank) Exited(m wire.Exit, at time.Time) {
	r.status.Store(int64(m.Status))
	r.end()
	exited := run.RankExited{ID: m.ID, PID: m.PID, At: at, Status: m.Status, Signal: m.Signal, Error: m.Error,
		Stopped: m.Stopped, Abandoned: m.Abandoned, OutOfMemory: m.OutOfMemory, PeakMemory: m.PeakMemory}
	if m.Status != 0 && !m.Stopped {
		exited.Stderr, exited.Stdout = r.Tail.Stderr(), r.Tail.Stdout()
	}
	r.g.cluster.Tell(exited)
	if m.Status == 0 && !m.Stopped {
		r.g.starter.succeeded(r.Source.Slot.Rank)
	}
}

func (r *rank) aborted(status int, why string, at time.Time) {
	r.g.cluster.Tell(run.RankAborted{ID: r.Source.ID, At: at, Abort: outcome.Abort{Status: status, Why: why},
		Stderr: r.Tail.Stderr(), Stdout: r.Tail.Stdout()})
}

func (r *rank) record() *outcome.Rank {
	return &outcome.Rank{Rank: int(r.number.Load()), Host: r.Host.Name}
}

// Rank is what the cluster knows of a rank at some moment.
type Rank struct {
	ID, Number int
	Host       string
	Over       bool
	Tail       *tail.Rank
	// Unseen, if set, says why its host has no agent to ask.
	Unseen string
}

// Ranks returns the ranks of the current generation, oldest first. Any goroutine may call it.
func (c *Cluster) Ranks() []Rank {
	g := c.generation.Load()
	if g == nil {
		return nil
	}
	var ranks []Rank
	for _, r := range g.allRanks() {
		ranks = append(ranks, Rank{r.Source.ID, int(r.number.Load()), r.Host.Name, r.over.Load(), r.Tail, ""})
	}
	return ranks
}

// Roll describes the ranks that are running, for a job that has run out of time.
func (c *Cluster) Roll() string {
	var alive []outcome.Alive
	g := c.generation.Load()
	for _, r := range g.allRanks() {
		if !r.over.Load() {
			line, at := r.Tail.Last()
			alive = append(alive, outcome.Alive{Rank: r.record(), LastLine: line, LastOutput: at})
		}
	}
	text := outcome.Roll(alive, time.Now())
	if absent := g.absent(); absent != "" {
		text += "\n  The others were waiting for " + absent + "."
	}
	return text
}

// waiting says what the generation is waiting for, when the fleet is not waiting for anything.
func (g *generation) waiting() string {
	g.mu.Lock()
	running := len(g.ranks) > 0
	g.mu.Unlock()
	if g.starting.Err() != nil {
		return ""
	} else if !running {
		return g.membership.joiningNames()
	}
	return g.absent()
}

// absent names the ranks that others wait for in the rendezvous or in MPI_Init.
func (g *generation) absent() string {
	numbers, where := g.store.Absent(), "the rendezvous"
	if hub := g.hub.Load(); len(numbers) == 0 && hub != nil {
		numbers, where = hub.Absent(), "MPI's start-up"
	}
	if len(numbers) == 0 {
		return ""
	}
	// Of the ranks that have had a number, this takes the one that runs, or else the last.
	byNumber := map[int]*rank{}
	for _, r := range g.allRanks() {
		if old := byNumber[int(r.number.Load())]; old == nil || old.over.Load() {
			byNumber[int(r.number.Load())] = r
		}
	}
	var records []*outcome.Rank
	for _, number := range numbers {
		if r := byNumber[number]; r != nil {
			records = append(records, r.record())
		}
	}
	if records == nil {
		return ""
	}
	return outcome.Where(records) + " to reach " + where
}
