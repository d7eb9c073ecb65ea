package meeting

import (
	"context"
	"sync/atomic"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// LocalHost is the one host of a Local job.
const LocalHost = "localhost"

// maxBacklog is where the chair's copy of the output begins to miss some, so that a
// slow link never slows a rank.
const maxBacklog = 4 << 20

// A turn is a guest's own job, and the reader that tells the chair of it.
type turn struct {
	job    *job.Job
	conn   *wire.Conn
	proven bool
	// firstID is the chair's name for the first rank.
	firstID int
	// explained is set once the chair knows, or is about to know, why ranks are stopped.
	// Without that it would take a job of stopped ranks for a success.
	explained atomic.Bool
	// ended gets the job's verdict. Reported, which counts exits, is final by then.
	ended    chan *outcome.Attempt
	reported int
}

func beginTurn(g *Guest, firstID int, j *job.Job, done func()) *turn {
	t := &turn{job: j, conn: g.conn, proven: g.proven, firstID: firstID, ended: make(chan *outcome.Attempt, 1)}
	read := j.Bus.Subscribe(event.Reader{Read: t.read, Patience: event.Forever})
	go func() {
		last := j.Run(context.Background())
		<-read
		done()
		t.ended <- last
	}()
	return t
}

func (t *turn) read(e event.Event) {
	switch e := e.(type) {
	case event.RankStarted:
		t.conn.Send(wire.Started{PIDs: map[int]int{e.Source.Slot.LocalRank: e.PID}})
	case event.Output:
		if t.proven && t.conn.Unsent() < maxBacklog {
			t.conn.Send(wire.Output{ID: e.Source.Slot.LocalRank, Stderr: e.Stderr, Data: e.Data})
		}
	case event.RankEnded:
		t.report(&e.Rank)
	}
}

func (t *turn) report(r *outcome.Rank) {
	if r.State == outcome.Failed {
		t.explained.Store(true)
	}
	if r.ExitCode == nil || r.State == outcome.Stopped && !t.explained.Load() {
		return
	}
	m := wire.Ended{Victim: r.Victim(), Exit: wire.Exit{
		ID: r.LocalRank, Status: *r.ExitCode, Stopped: r.State == outcome.Stopped, OutOfMemory: r.OutOfMemory, PeakMemory: r.PeakMemory}}
	if r.Signal != nil {
		m.Signal = *r.Signal
	}
	if t.proven {
		m.Stderr = r.Words.Stderr
	}
	t.conn.Send(m)
	t.reported++
}

// inspect puts the chair's question to this host's agent. The turn may be nil.
func (t *turn) inspect(ctx context.Context, request inspect.Request) (reply inspect.Reply) {
	if t == nil {
		return reply
	}
	ids := map[int]int{}
	for _, r := range t.job.Ranks() {
		ids[r.ID] = t.firstID + r.Number
	}
	if agent := t.job.Agents()[LocalHost]; agent != nil {
		reply, _ = fleet.Call[inspect.Reply](ctx, agent, request) // with none, the ranks show as ended
	}
	for i := range reply.Ranks {
		reply.Ranks[i].ID = ids[reply.Ranks[i].ID]
	}
	return reply
}
