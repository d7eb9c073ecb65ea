package agent

import (
	"cmp"
	"maps"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

const (
	// leftoverOutput is how long processes that outlived a successful rank may go on
	// printing, as a tee does that a wrapper script started.
	leftoverOutput = 250 * time.Millisecond
	// shortGrace is the time from TERM to KILL where --grace does not apply.
	shortGrace = 400 * time.Millisecond
)

// ending records which of a generation's processes have been told to end, and with which signal.
type ending struct {
	// graceEnds is when the last rank that was told to stop will be killed.
	graceEnds time.Time
	// stopped is set once all ranks have been told to stop.
	stopped bool
	// had holds the last signal to end that each process group was sent. AllHad is one
	// that a scheduler has sent to every process.
	had    map[int]syscall.Signal
	allHad syscall.Signal
	// workers were left out when their group was signalled. Each has the pid of the
	// program that it works for.
	workers map[int]int
	// awaitsScheduler is set while the launcher's signal is held back. SchedulerStops is
	// set once a scheduler's has come, which takes its place.
	awaitsScheduler, schedulerStops bool
	episodes                        []*episode
}

// running returns the processes with these ids, or all ranks, that have not exited.
// The caller holds the agent's lock, as it does for terminate, signalGroup and askToEnd.
func (g *generation) running(ids []int) []*process {
	var ranks []*process
	for _, p := range g.processes {
		if !p.exited && (len(ids) == 0 && p.rank != nil || slices.Contains(ids, p.id)) {
			ranks = append(ranks, p)
		}
	}
	return ranks
}

// terminate sends a signal to each rank's process group, once. It leaves out the workers
// of a program that handles the signal, which would fail without them as it saves its state.
func (g *generation) terminate(ranks []*process, sig syscall.Signal) {
	var all []proctree.Process
	if len(ranks) > 0 && g.agent.tree != nil {
		all = g.agent.tree.Descendants(nil)
	}
	for _, p := range ranks {
		p.stopped = true
		if g.had[p.pid] == sig {
			continue
		}
		group := slices.DeleteFunc(slices.Clone(all), func(other proctree.Process) bool { return other.Group != p.pid })
		workers := proctree.Workers(group, sig)
		if len(workers) == 0 {
			g.signalGroup(p, sig)
			continue
		}
		maps.Copy(g.workers, workers)
		g.had[p.pid] = sig
		for _, member := range group {
			if workers[member.PID] == 0 {
				g.agent.tree.Signal(member.PID, sig)
			}
		}
		g.agent.tree.Signal(-p.pid, syscall.SIGCONT)
	}
}

func (g *generation) signalGroup(p *process, sig syscall.Signal) {
	if p.pid == 0 {
		p.pending = sig
		return
	}
	g.had[p.pid] = sig
	g.agent.tree.Signal(-p.pid, sig)
	if sig != syscall.SIGKILL {
		g.agent.tree.Signal(-p.pid, syscall.SIGCONT) // or a suspended rank would not see it
	}
}

// askToEnd sends the launcher's signal to the ranks that have had no other. A second one
// could cut short what they do about the first.
func (g *generation) askToEnd(m wire.Stop) {
	if !g.stopUnsettled() {
		ranks := slices.DeleteFunc(g.running(m.IDs), func(p *process) bool { return g.had[p.pid] != 0 })
		g.terminate(ranks, cmp.Or(unix.SignalNum(m.Signal), syscall.SIGTERM))
	}
}

func (g *generation) stop(m wire.Stop) {
	a := g.agent
	g.segments.look()
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case m.Grace == 0:
		g.awaitsScheduler = false
	case m.Signalled && a.scheduled():
		m.Grace += proctree.SchedulerLag // the wait for the scheduler's signal is not the ranks' time
		g.awaitsScheduler = true
		time.AfterFunc(proctree.SchedulerLag, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			g.awaitsScheduler = false
			g.askToEnd(m)
		})
	default:
		g.askToEnd(m)
	}
	g.graceEnds, g.stopped = time.Now().Add(m.Grace), g.stopped || len(m.IDs) == 0
	for _, p := range g.running(m.IDs) {
		p.stopped = true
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
	// A wrapper script may die of a scheduler's signal before the agent has had it.
	for g.holding() && len(g.list(tools)) > 0 {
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
	g.segments.remove()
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

// list returns the agent's descendants, except the spared processes and their descendants.
func (g *generation) list(spared []int) []proctree.Process {
	g.agent.mu.Lock()
	tree := g.agent.tree
	if !g.agent.over {
		spared = slices.Concat(g.agent.children(), g.agent.daemons, spared)
	}
	g.agent.mu.Unlock()
	if tree == nil {
		return nil
	}
	return tree.Descendants(spared)
}

func (g *generation) descendants() []proctree.Process { return g.list(nil) }

// sweep sends TERM to the descendants that have not been told to end, waits for them while keepWaiting
// returns true, and kills the rest. It returns any that would not die.
func (g *generation) sweep(spared []int, keepWaiting func() bool) []proctree.Process {
	left := g.list(spared)
	if len(left) == 0 {
		return nil
	}
	g.terminateRest(left)
	for pause := time.Millisecond; len(left) > 0 && keepWaiting(); pause = min(2*pause, 50*time.Millisecond) {
		g.terminateIdleWorkers(left)
		time.Sleep(pause)
		left = g.list(spared)
	}
	return proctree.Kill(func() []proctree.Process { return g.list(spared) })
}

func (g *generation) terminateRest(left []proctree.Process) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	// A shell's background jobs ignore INT and QUIT, so those have told them nothing.
	untold := slices.DeleteFunc(slices.Clone(left), func(p proctree.Process) bool {
		had := cmp.Or(g.allHad, g.had[p.Group])
		return had == syscall.SIGTERM || had != 0 && !proctree.Ignores(p.PID, had)
	})
	maps.Copy(g.workers, proctree.Workers(untold, syscall.SIGTERM))
	for _, p := range untold {
		if g.workers[p.PID] == 0 {
			g.agent.tree.Signal(p.PID, syscall.SIGTERM)
		}
	}
}

// terminateIdleWorkers sends TERM to the workers whose program has exited.
func (g *generation) terminateIdleWorkers(left []proctree.Process) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	for _, p := range left {
		program := g.workers[p.PID]
		if program != 0 && !slices.ContainsFunc(left, func(other proctree.Process) bool { return other.PID == program }) {
			delete(g.workers, p.PID)
			g.agent.tree.Signal(p.PID, syscall.SIGTERM)
		}
	}
}

// abandon ends the processes of a launcher that has gone. A scheduler that ends the job may
// kill the launcher first, with its batch script, and the ranks then keep their grace.
func (g *generation) abandon() []proctree.Process {
	a := g.agent
	since := time.Now()
	saving := func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return g.schedulerStops && len(g.running(nil)) > 0 && time.Now().Before(cmp.Or(g.graceEnds, since.Add(a.settings.Grace)))
	}
	for saving() {
		time.Sleep(50 * time.Millisecond)
	}
	deadline := time.Now().Add(shortGrace)
	return g.sweep(nil, func() bool { return time.Now().Before(deadline) || saving() })
}
