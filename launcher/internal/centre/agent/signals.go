package agent

import (
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// source is a way by which a signal reaches the agent.
type source int

const (
	fromLauncher source = 1 << iota
	fromStandIn
	fromGuard
	fromOutside
)

// episode is one signal from a scheduler, which may arrive from every source.
//
// Depending on how it tracks processes, a scheduler signals only the tasks that
// it started or all their descendants too. The guard and the agent are parent
// and child in different sessions, so if both got the signal, the ranks got it too.
type episode struct {
	signal  syscall.Signal
	sources source
	timer   *time.Timer
	// settled is when the ranks were found to have the signal, or were sent it.
	settled time.Time
}

const (
	// schedulerSpread is how long a scheduler may take over this host's processes.
	schedulerSpread = 500 * time.Millisecond
	// echoWindow is how long a late source is still taken for the same signal.
	echoWindow = 2 * time.Second
)

// scheduled reports whether a scheduler may signal the ranks itself. PBS does not:
// it signals only the sessions that it started.
func (a *Agent) scheduled() bool {
	return slices.ContainsFunc([]string{"SLURM_JOB_ID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR"}, func(name string) bool {
		return lookup.Value(a.host.Environ, name) != ""
	})
}

// signalled sees to it that each rank gets a signal once. The launcher passes on only
// those that stop nothing; for the others it sends a wire.Stop.
func (a *Agent) signalled(sig syscall.Signal, from source) {
	a.mu.Lock()
	defer a.mu.Unlock()
	g := a.current
	stops := proctree.Stops(sig)
	if stops {
		a.conn.Send(wire.Signal{Name: proctree.SignalName(sig)})
	}
	if !a.scheduled() {
		if from == fromLauncher {
			g.deliver(sig)
		}
		return
	}
	g.schedulerStops = g.schedulerStops || stops
	e := g.episode(sig, from)
	e.sources |= from
	switch {
	case !e.settled.IsZero():
	case e.sources&fromGuard != 0 && e.sources&fromOutside != 0:
		e.settled = time.Now()
		if stops {
			g.allHad = sig
			for _, p := range g.running(nil) {
				p.stopped = true
				if p.pid == 0 {
					p.pending = sig
				} else {
					g.had[p.pid] = sig
				}
			}
		}
	case from != fromLauncher:
		e.timer.Reset(schedulerSpread)
	}
}

// episode returns the oldest episode of sig that this source has yet to report, or a new one. Two
// can overlap: at the time limit Slurm 22.05 sends TERM twice in quick succession.
func (g *generation) episode(sig syscall.Signal, from source) *episode {
	g.episodes = slices.DeleteFunc(g.episodes, func(e *episode) bool {
		return !e.settled.IsZero() && time.Since(e.settled) > echoWindow
	})
	for _, e := range g.episodes {
		if e.signal == sig && e.sources&from == 0 {
			return e
		}
	}
	e := &episode{signal: sig}
	e.timer = time.AfterFunc(proctree.SchedulerLag, func() {
		g.agent.mu.Lock()
		defer g.agent.mu.Unlock()
		if e.settled.IsZero() {
			e.settled = time.Now()
			g.deliver(sig)
		}
	})
	g.episodes = append(g.episodes, e)
	return e
}

// holding reports whether it is still unknown if the ranks have had a signal to stop.
func (g *generation) holding() bool {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	return g.awaitsScheduler && !g.schedulerStops || g.stopUnsettled()
}

// stopUnsettled reports whether a scheduler's signal to stop may have yet to be passed on.
func (g *generation) stopUnsettled() bool {
	return slices.ContainsFunc(g.episodes, func(e *episode) bool { return proctree.Stops(e.signal) && e.settled.IsZero() })
}

func (g *generation) deliver(sig syscall.Signal) {
	if proctree.Stops(sig) {
		g.terminate(g.running(nil), sig)
	} else {
		g.signalPrograms(sig)
	}
}

// signalPrograms spares the rest of each rank's group, since a data loader's workers would
// die of the signal. So would a wrapper script, which is passed over.
func (g *generation) signalPrograms(sig syscall.Signal) {
	descendants := sync.OnceValue(func() []proctree.Process { return g.agent.tree.Descendants(nil) })
	for _, p := range g.running(nil) {
		if p.pid == 0 {
			p.owed = append(p.owed, sig)
			continue
		}
		for _, pid := range proctree.Recipients(p.pid, sig, descendants) {
			g.agent.tree.Signal(pid, sig)
		}
	}
}

// warn sends each rank a signal, and leaves it to them whether they end.
func (g *generation) warn(sig syscall.Signal) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	g.signalPrograms(sig)
}
