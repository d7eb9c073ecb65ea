package agent

import (
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/lookup"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/wire"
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
// and child in different sessions, so if both got the signal the ranks did.
type episode struct {
	signal  syscall.Signal
	sources source
	timer   *time.Timer
	// settled is when the ranks were found to have the signal, or were sent it.
	settled time.Time
}

const (
	// schedulerLag is how long after the launcher a scheduler may reach this host.
	schedulerLag = 3 * time.Second
	// schedulerSpread is how long it may take over this host's processes.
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

// signalled sees to it that each rank gets a signal once.
func (a *Agent) signalled(sig syscall.Signal, from source) {
	a.mu.Lock()
	defer a.mu.Unlock()
	g := a.current
	if !proctree.ForRanks(sig) {
		if from != fromLauncher {
			a.conn.Send(wire.Signal{Name: proctree.SignalName(sig)})
		}
		if sig != syscall.SIGTERM {
			return
		}
	}
	if !a.scheduled() {
		if from == fromLauncher {
			g.deliver(sig)
		}
		return
	}
	e := g.episode(sig, from)
	e.sources |= from
	switch {
	case !e.settled.IsZero():
	case e.sources&fromGuard != 0 && e.sources&fromOutside != 0:
		e.settled = time.Now()
		if sig == syscall.SIGTERM {
			g.allTermed = true
			for _, p := range g.running(nil) {
				p.stopped = true
			}
		}
	case from != fromLauncher:
		e.timer.Reset(schedulerSpread)
	}
}

// episode returns the oldest that a source has yet to report, or a new one. Two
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
	e.timer = time.AfterFunc(schedulerLag, func() {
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

// holdingTerm reports whether it is still unknown if the ranks have had a TERM.
func (g *generation) holdingTerm() bool {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	return slices.ContainsFunc(g.episodes, func(e *episode) bool { return e.signal == syscall.SIGTERM && e.settled.IsZero() })
}

func (g *generation) deliver(sig syscall.Signal) {
	for _, p := range g.running(nil) {
		if sig == syscall.SIGTERM {
			g.terminate(p)
		} else if p.pid != 0 {
			g.signalProgram(p, sig)
		}
	}
}

// signalProgram spares the rest of the rank's group, since a data loader's workers would
// die of the signal. So would a wrapper script, which is passed over.
func (g *generation) signalProgram(p *process, sig syscall.Signal) {
	for _, pid := range proctree.Recipients(p.pid, sig, func() []proctree.Process { return g.tree.Descendants(nil) }) {
		g.tree.Signal(pid, sig)
	}
}

// warn sends each rank a signal, and leaves it to them whether they end.
func (g *generation) warn(sig syscall.Signal) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	for _, p := range g.running(nil) {
		if p.pid != 0 {
			g.signalProgram(p, sig)
		}
	}
}
