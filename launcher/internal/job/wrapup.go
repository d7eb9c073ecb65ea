package job

import (
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// patience bounds the wait for what has been killed, or has nothing left to do.
const patience = 6 * time.Second

// wrapUp leaves nothing of the attempt, and decides how it ended.
func (a *attempt) wrapUp() {
	defer a.close()
	a.stopping, a.onStep = true, func() {}
	a.stopStarting()
	a.stopRanks()
	a.finishNodes()
	for _, p := range a.ranks {
		a.release(p)
	}
	// A launcher that ends by itself removes its own files.
	helpersOver := func() bool {
		return a.launched.IsZero() || !slices.ContainsFunc(a.helpers, func(h *helper) bool { return !h.over })
	}
	if a.mpirun != nil {
		a.awaitEnd(patience, func() string { return a.mpirun.name + " to exit" }, func() bool { return a.mpirun.over || a.launched.IsZero() || len(a.lostHosts) > 0 })
	}
	a.dismissAndAwait(slices.DeleteFunc(slices.Clone(a.nodes), func(n *node) bool { return n == a.head }))
	if a.head != nil {
		a.awaitEnd(patience, func() string { return "the scheduler to end the job step" }, helpersOver)
		a.dismissAndAwait([]*node{a.head})
	}
	a.awaitEnd(forever, nil, all(a.nodes, func(n *node) bool { return n.drained && !n.sweeping }))

	if a.killedByDelegate() {
		a.noteAborts()
	}
	a.Ending, a.Ended = outcome.Blame(a.endings), time.Now()
	a.restoreAbortCode(a.Ending)
	if a.Ending != nil && a.Ending.Kind == outcome.HostLost && a.Scheduler != nil && a.Elastic == nil && len(a.helpers) > 0 {
		a.explainLoss(a.Ending)
	}
	for _, p := range a.ranks {
		p.record.LastLine = p.output.LastLine()
	}
	// Ranks that went with their host may have left a line unfinished.
	closed := false
	a.background(func() func() {
		for _, p := range a.ranks {
			a.writing(p.output.Close)
		}
		return func() { closed = true }
	})
	a.awaitEnd(forever, nil, func() bool { return closed })
}

// awaitEnd is await for a user who may lose patience.
func (a *attempt) awaitEnd(limit time.Duration, what func() string, done func() bool) bool {
	return a.await(limit, what, func() bool { return done() || a.givenUp() })
}

// all returns a test that every node is as wanted, for a state that lasts. It
// does not look at a node twice, as there may be thousands.
func all(nodes []*node, wanted func(*node) bool) func() bool {
	return func() bool {
		for len(nodes) > 0 && wanted(nodes[0]) {
			nodes = nodes[1:]
		}
		return len(nodes) == 0
	}
}

func (a *attempt) stopRanks() {
	if a.live == 0 && !a.ending() {
		return
	}
	grace := a.Grace
	if !a.hurried.IsZero() {
		grace = 0
	}
	termed := slices.ContainsFunc(a.endings, func(e *outcome.Ending) bool { return e.Status == 128+int(syscall.SIGTERM) })
	a.broadcast(wire.Stop{Grace: grace, Signalled: termed})
	running := func() string { return a.which((*process).running, " to stop") }
	// A silent host is waited for: it may be the cause, and must not be used again.
	limit := grace + max(patience, a.HostTimeout*7/4)
	a.await(limit, running, func() bool { return a.live == 0 || !a.hurried.IsZero() && a.givenUp() })
	if a.live > 0 {
		a.Log.Warn().Msgf("%s; a process that survives KILL is usually stuck in a driver or a file system",
			a.which((*process).running, " did not confirm that they had ended"))
	}
}

// finishNodes has the agents end what the ranks left behind.
func (a *attempt) finishNodes() {
	busy := map[*node]bool{}
	for _, n := range a.nodes {
		if len(n.ranks) > 0 && !n.gone && !n.dismissed {
			busy[n] = true
			a.background(func() func() {
				_, _ = fleet.Call[wire.Reply](a.lasting, n.Agent, wire.Finish{}) // a host's loss is told elsewhere
				return func() { delete(busy, n) }
			})
		}
	}
	what := func() string {
		if a.writers.Load() > 0 {
			return ""
		}
		return "the job's last processes on " + a.names(func(n *node) bool { return busy[n] })
	}
	a.awaitEnd(forever, what, func() bool { return len(busy) == 0 })
}

// dismiss tells an agent to end all that it started, and to exit.
func (a *attempt) dismiss(n *node) {
	n.dismissed = true
	n.Send(wire.Quit{})
}

func (a *attempt) dismissAndAwait(nodes []*node) {
	for _, n := range nodes {
		a.dismiss(n)
	}
	what := func() string {
		return "the agents on " + a.names(func(n *node) bool { return n.dismissed && !n.gone }) + " to exit"
	}
	a.awaitEnd(patience, what, all(nodes, func(n *node) bool { return n.gone }))
	for _, n := range nodes {
		if !n.gone {
			n.HangUp()
		}
	}
}

func (a *attempt) names(match func(*node) bool) string {
	var names []string
	for _, n := range a.nodes {
		if match(n) {
			names = append(names, n.host.Name)
		}
	}
	return hostfile.Fold(names)
}
