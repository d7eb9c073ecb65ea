package agent

import (
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/environ"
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
	// lagging is how long after the launcher a scheduler may reach this host.
	lagging = 3 * time.Second
	// gathering is how long it may take over this host's processes.
	gathering = 500 * time.Millisecond
	// echoing is how long a late source is still taken for the same signal.
	echoing = 2 * time.Second
)

func (a *Agent) scheduled() bool {
	env := environ.From(a.host.Environ)
	return env["SLURM_JOB_ID"] != "" || env["LSB_JOBID"] != ""
}

// signalled sees to it that each rank gets a signal once.
func (a *Agent) signalled(sig syscall.Signal, from source) {
	a.mu.Lock()
	defer a.mu.Unlock()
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
			a.deliver(sig)
		}
		return
	}
	e := a.episode(sig, from)
	e.sources |= from
	switch {
	case !e.settled.IsZero():
	case e.sources&fromGuard != 0 && e.sources&fromOutside != 0:
		e.settled = time.Now()
		if sig == syscall.SIGTERM {
			a.allTermed = true
			for _, p := range a.running(nil) {
				p.stopped, p.termed = true, true
			}
		}
	case from != fromLauncher:
		e.timer.Reset(gathering)
	}
}

// episode returns the oldest that a source has yet to report, or a new one. Two
// can overlap: at the time limit Slurm 22.05 sends TERM twice in quick succession.
func (a *Agent) episode(sig syscall.Signal, from source) *episode {
	a.episodes = slices.DeleteFunc(a.episodes, func(e *episode) bool {
		return !e.settled.IsZero() && time.Since(e.settled) > echoing
	})
	for _, e := range a.episodes {
		if e.signal == sig && e.sources&from == 0 {
			return e
		}
	}
	e := &episode{signal: sig}
	e.timer = time.AfterFunc(lagging, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if e.settled.IsZero() {
			e.settled = time.Now()
			a.deliver(sig)
		}
	})
	a.episodes = append(a.episodes, e)
	return e
}

// holdingTerm reports whether it is still unknown if the ranks have had a TERM.
func (a *Agent) holdingTerm() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.episodes, func(e *episode) bool { return e.signal == syscall.SIGTERM && e.settled.IsZero() })
}

func (a *Agent) deliver(sig syscall.Signal) {
	for _, p := range a.running(nil) {
		if sig == syscall.SIGTERM {
			a.terminate(p)
		} else {
			// Not to its group: a data loader's workers would die of it.
			a.tree.Signal(p.pid, sig)
		}
	}
}
