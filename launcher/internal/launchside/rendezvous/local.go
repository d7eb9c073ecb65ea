package rendezvous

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

// maxBacklog is how many unsent bytes make a node skip the server's copy of the output, so
// that a slow link never slows a rank.
const maxBacklog = 4 << 20

// A localJob runs a node's ranks for one assignment, and reports their events to the server.
type localJob struct {
	job    *job.Job
	conn   *wire.Conn
	proven bool
	// firstID is the server's ID for the first rank.
	firstID int
	// explained is set once the server knows, or is about to know, why ranks are stopped.
	// Without that it would take a job of stopped ranks for a success.
	explained atomic.Bool
	// ended gets the job's verdict. Reported, which counts exits, is final by then.
	ended    chan *outcome.Attempt
	reported int
}

func runLocal(n *Node, firstID int, j *job.Job, done func()) *localJob {
	l := &localJob{job: j, conn: n.conn, proven: n.proven, firstID: firstID, ended: make(chan *outcome.Attempt, 1)}
	read := j.Bus.Subscribe(event.Reader{Read: l.read, Patience: event.Forever})
	go func() {
		last := j.Run(context.Background())
		<-read
		done()
		l.ended <- last
	}()
	return l
}

func (l *localJob) read(e event.Event) {
	switch e := e.(type) {
	case event.RankStarted:
		l.conn.Send(wire.Started{PIDs: map[int]int{e.Source.Slot.LocalRank: e.PID}})
	case event.Output:
		if l.proven && l.conn.Unsent() < maxBacklog {
			l.conn.Send(wire.Output{ID: e.Source.Slot.LocalRank, Stderr: e.Stderr, Data: e.Data})
		}
	case event.RankEnded:
		l.report(&e.Rank)
	}
}

func (l *localJob) report(r *outcome.Rank) {
	if r.State == outcome.Failed {
		l.explained.Store(true)
	}
	if r.ExitCode == nil || r.State == outcome.Stopped && !l.explained.Load() {
		return
	}
	m := Ended{Victim: r.Victim(), Exit: wire.Exit{
		ID: r.LocalRank, Status: *r.ExitCode, Stopped: r.State == outcome.Stopped, OutOfMemory: r.OutOfMemory, PeakMemory: r.PeakMemory}}
	if r.Signal != nil {
		m.Signal = *r.Signal
	}
	if l.proven {
		m.Stderr = r.Words.Stderr
	}
	l.conn.Send(m)
	l.reported++
}

// inspect passes the server's question to this host's agent. The receiver may be nil.
func (l *localJob) inspect(ctx context.Context, request inspect.Request) (reply inspect.Reply) {
	if l == nil {
		return reply
	}
	ids := map[int]int{}
	for _, r := range l.job.Ranks() {
		ids[r.ID] = l.firstID + r.Number
	}
	if agent := l.job.Agents()[LocalHost]; agent != nil {
		reply, _ = fleet.Call[inspect.Reply](ctx, agent, request) // with none, the ranks show as ended
	}
	for i := range reply.Ranks {
		reply.Ranks[i].ID = ids[reply.Ranks[i].ID]
	}
	return reply
}
