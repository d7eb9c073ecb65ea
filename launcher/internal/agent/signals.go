package agent

import (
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
	began   time.Time
	sources source
}

const (
	// gathering is how long an episode waits for its other sources, and
	// echoing how long a late one is still taken for the same signal.
	gathering = 200 * time.Millisecond
	echoing   = 2 * time.Second
)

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
	if env := environ.From(a.host.Environ); env["SLURM_JOB_ID"] == "" && env["LSB_JOBID"] == "" {
		if from == fromLauncher {
			a.deliver(sig, false)
		}
		return
	}
	if e := a.episodes[sig]; e != nil && e.sources&from == 0 && time.Since(e.began) < echoing {
		e.sources |= from
		return
	}
	e := &episode{began: time.Now(), sources: from}
	a.episodes[sig] = e
	time.AfterFunc(gathering, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.deliver(sig, e.sources&fromGuard != 0 && e.sources&fromOutside != 0)
	})
}

func (a *Agent) deliver(sig syscall.Signal, hadIt bool) {
	for _, p := range a.running(nil) {
		switch {
		case sig == syscall.SIGTERM && hadIt:
			p.stopped, p.termed = true, true
		case sig == syscall.SIGTERM:
			a.terminate(p)
		case !hadIt:
			// Not to its group: a data loader's workers would die of it.
			a.tree.Signal(p.pid, sig)
		}
	}
}
