package agent

import (
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/wire"
)

const (
	// leftoverOutput is how long processes that outlived a successful rank may go on
	// printing, as a tee does that a wrapper script started.
	leftoverOutput = 250 * time.Millisecond
	// shortGrace is the time from TERM to KILL where --grace does not apply.
	shortGrace = 400 * time.Millisecond
)

// running returns the processes with these ids, or all ranks, that have not exited.
// The agent's lock is held, as it is for the next two.
func (g *generation) running(ids []int) []*process {
	var ranks []*process
	for _, p := range g.processes {
		if !p.exited && (len(ids) == 0 && p.rank != nil || slices.Contains(ids, p.id)) {
			ranks = append(ranks, p)
		}
	}
	return ranks
}

// terminate sends TERM to a rank's process group, once.
func (g *generation) terminate(p *process) {
	if p.stopped = true; !g.termed[p.pid] && !g.allTermed {
		g.signalGroup(p, syscall.SIGTERM)
	}
}

func (g *generation) signalGroup(p *process, sig syscall.Signal) {
	if p.pid == 0 {
		p.pending = sig
		return
	}
	g.termed[p.pid] = true
	g.tree.Signal(-p.pid, sig)
	if sig == syscall.SIGTERM {
		g.tree.Signal(-p.pid, syscall.SIGCONT) // or a suspended rank would not see it
	}
}

func (g *generation) stop(m wire.Stop) {
	a := g.agent
	g.litter.look()
	held := m.Signalled && m.Grace > 0 && a.scheduled()
	if held {
		m.Grace += schedulerLag // the wait for the scheduler's TERM is not the ranks' time
	}
	a.mu.Lock()
	g.graceEnds, g.stopped = time.Now().Add(m.Grace), g.stopped || len(m.IDs) == 0
	ranks := g.running(m.IDs)
	for _, p := range ranks {
		if p.stopped = true; m.Grace > 0 && !held {
			g.terminate(p)
		}
	}
	a.mu.Unlock()
	if held {
		a.signalled(syscall.SIGTERM, fromLauncher)
	}
	for _, p := range ranks {
		go g.killAfter(m.Grace, p)
	}
}

func (g *generation) killAfter(grace time.Duration, p *process) {
	select {
	case <-p.gone:
	case <-time.After(grace):
		g.agent.mu.Lock()
		defer g.agent.mu.Unlock()
		if !p.exited {
			g.signalGroup(p, syscall.SIGKILL)
		}
	}
}

// finish ends what the ranks left behind, and sends the last of their output.
func (g *generation) finish() {
	a := g.agent
	g.awaitStarts()
	printed := make(chan struct{})
	go func() {
		g.printing.Wait()
		close(printed)
	}()
	a.mu.Lock()
	stopped := g.stopped
	var tools []int
	var pipes []*pipe
	for _, p := range g.processes {
		if p.rank != nil {
			pipes = append(pipes, p.pipes...)
		} else if !p.exited {
			tools = append(tools, p.pid)
		}
	}
	a.mu.Unlock()

	if !stopped {
		a.awaitOutput(printed)
	}
	// A wrapper script may die of a scheduler's TERM before the agent has had it.
	for g.holdingTerm() && len(g.list(tools)) > 0 {
		time.Sleep(50 * time.Millisecond)
	}
	// The grace also holds for a program that is saving its state although the script
	// that started it has exited. A later Stop may shorten it.
	deadline := time.Now().Add(shortGrace)
	g.sweep(tools, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return !a.over && (time.Now().Before(g.graceEnds) || !g.stopped && time.Now().Before(deadline))
	})
	for _, from := range pipes {
		a.window.interrupt(from, func() { from.last = true })
	}
	<-printed
	g.closeServers()
	g.litter.remove()
}

// awaitOutput waits up to leftoverOutput for the ranks' pipes to end. Time spent
// waiting for the console does not count, up to an amount of output that only a
// daemon would exceed.
func (a *Agent) awaitOutput(printed <-chan struct{}) {
	const step, enough = 10 * time.Millisecond, 16 << 20
	before, _ := a.window.state()
	for waited := time.Duration(0); waited < leftoverOutput; {
		select {
		case <-printed:
			return
		case <-time.After(step):
		}
		if sent, exhausted := a.window.state(); !exhausted || sent-before > enough {
			waited += step
		}
	}
}

// list returns the agent's descendants, less the spared and theirs.
func (g *generation) list(spared []int) []proctree.Process {
	g.agent.mu.Lock()
	tree := g.tree
	if !g.agent.over {
		spared = slices.Concat(g.agent.preloaded.PIDs(), g.agent.daemons, spared)
	}
	g.agent.mu.Unlock()
	if tree == nil {
		return nil
	}
	return tree.Descendants(spared)
}

func (g *generation) descendants() []proctree.Process { return g.list(nil) }

// sweep sends TERM to the descendants that have not had it, waits for them for
// as long as patient, and kills the rest. It returns any that would not die.
func (g *generation) sweep(spared []int, patient func() bool) []proctree.Process {
	left := g.list(spared)
	if len(left) == 0 {
		return nil
	}
	g.agent.mu.Lock()
	for _, p := range left {
		if !g.allTermed && !g.termed[p.Group] {
			g.tree.Signal(p.PID, syscall.SIGTERM)
		}
	}
	g.agent.mu.Unlock()
	for pause := time.Millisecond; len(left) > 0 && patient(); pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
		left = g.list(spared)
	}
	return proctree.Kill(func() []proctree.Process { return g.list(spared) })
}
