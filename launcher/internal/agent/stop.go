package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/wire"
)

const (
	// linger is how long a finished job's leftovers may go on printing, as a
	// tee does that a wrapper script started.
	linger = 250 * time.Millisecond
	// notice is the time from TERM to KILL where no grace period applies.
	notice = 400 * time.Millisecond
)

// stopping is set once the whole job has been told to stop.
type stopping struct{ deadline time.Time }

// running returns the ranks with these ids, or all, that have not exited.
func (a *Agent) running(ids []int) []*process {
	var ranks []*process
	for _, p := range a.processes {
		if p.isRank() && !p.exited && (len(ids) == 0 || slices.Contains(ids, p.ID)) {
			ranks = append(ranks, p)
		}
	}
	return ranks
}

func (a *Agent) stopRanks(m wire.Stop) {
	held := m.Signalled && m.Grace > 0 && a.scheduled()
	if held {
		m.Grace += lagging // the wait for the scheduler's TERM is not the ranks' time
	}
	a.mu.Lock()
	if len(m.IDs) == 0 {
		a.stop = &stopping{time.Now().Add(m.Grace)}
	}
	for _, p := range a.running(m.IDs) {
		p.stopped = true
		if m.Grace > 0 && !held {
			a.terminate(p)
		}
	}
	a.mu.Unlock()
	if held {
		a.signalled(syscall.SIGTERM, fromLauncher)
	}
	time.AfterFunc(m.Grace, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, p := range a.running(m.IDs) {
			a.tree.Signal(-p.pid, syscall.SIGKILL)
		}
	})
}

// terminate sends TERM to a rank's process group, once.
func (a *Agent) terminate(p *process) {
	if !p.termed {
		p.stopped, p.termed = true, true
		a.tree.Signal(-p.pid, syscall.SIGTERM)
		a.tree.Signal(-p.pid, syscall.SIGCONT)
	}
}

// finish ends what the ranks left behind, and sends the last of their output.
func (a *Agent) finish() {
	drained := make(chan struct{})
	go func() {
		a.pumps.Wait()
		close(drained)
	}()
	a.mu.Lock()
	tree, stopped := a.tree, a.stop != nil
	var services []int
	var pipes []*os.File
	for _, p := range a.processes {
		if p.isRank() {
			pipes = append(pipes, p.outputs...)
		} else if !p.exited {
			services = append(services, p.pid)
		}
	}
	a.mu.Unlock()

	if !stopped {
		a.awaitOutput(drained)
	}
	// A wrapper script may die of a scheduler's TERM before the agent has had it.
	for tree != nil && a.holdingTerm() && len(tree.Descendants(services)) > 0 {
		time.Sleep(50 * time.Millisecond)
	}
	// After a stop the grace period still holds, for a program that is saving
	// its state although the script that started it has exited.
	deadline := time.Now().Add(notice)
	a.sweep(services, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.stop != nil {
			return time.Now().Before(a.stop.deadline) && !a.over
		}
		return time.Now().Before(deadline)
	})
	for _, pipe := range pipes {
		_ = pipe.SetReadDeadline(time.Now()) // most are closed by now
	}
	<-drained
}

// awaitOutput gives leftovers their moment. Time spent waiting for the console
// does not count, up to an amount of output that only a daemon would exceed.
func (a *Agent) awaitOutput(drained <-chan struct{}) {
	const step, enough = 10 * time.Millisecond, 16 << 20
	before, _ := a.window.state()
	for waited := time.Duration(0); waited < linger; {
		select {
		case <-drained:
			return
		case <-time.After(step):
		}
		if sent, exhausted := a.window.state(); !exhausted || sent-before > enough {
			waited += step
		}
	}
}

// sweep sends TERM to the descendants that have not had it, waits for them for
// as long as patient, and kills the rest. It returns any that would not die.
func (a *Agent) sweep(spared []int, patient func() bool) []proctree.Process {
	a.mu.Lock()
	tree, allTold := a.tree, a.allTermed
	told := map[int]bool{}
	for _, p := range a.processes {
		told[p.pid] = p.termed
	}
	a.mu.Unlock()
	if tree == nil {
		return nil
	}
	list := func() []proctree.Process { return tree.Descendants(spared) }
	left := list()
	if len(left) == 0 {
		return nil
	}
	for _, p := range left {
		if !allTold && !told[p.Group] {
			tree.Signal(p.PID, syscall.SIGTERM)
		}
	}
	for pause := time.Millisecond; len(left) > 0 && patient(); pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
		left = list()
	}
	return proctree.Kill(list)
}

// cutShort reports, once Serve has returned, whether ranks may have been killed.
func (a *Agent) cutShort() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stop != nil || !errors.Is(a.conn.Err(), errQuit)
}

// end leaves nothing of the job on this host.
func (a *Agent) end() error {
	a.mu.Lock()
	a.over = true
	cleanups := a.cleanups
	a.mu.Unlock()
	deadline := time.Now().Add(notice)
	left := a.sweep(nil, func() bool { return time.Now().Before(deadline) })
	for _, cleanup := range cleanups {
		cleanup()
	}
	if len(left) > 0 {
		return fmt.Errorf("process %d and %d more did not die of SIGKILL", left[0].PID, len(left)-1)
	}
	return nil
}
