package agent

import (
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// This file has what an agent does for its hooks. Any goroutine may call these methods.

// Conn returns the connection to the launcher.
func (a *Agent) Conn() *wire.Conn { return a.conn }

// Guard returns what cleans up if the agent is killed.
func (a *Agent) Guard() Guard { return a.host.Guard }

// Settings returns the launcher's first message, and Marks returns the variables that every process
// of the job must have.
func (a *Agent) Settings() wire.Settings { return a.settings }
func (a *Agent) Marks() []string         { return a.marks }

// Environ returns the variables of the login that started the agent.
func (a *Agent) Environ() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.host.Environ
}

// ActFor replaces the agent's login variables with another agent's, as inside a container.
func (a *Agent) ActFor(login []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.host.Environ = login
}

// fatal is an error that Serve returns as it is, with no explanation in front.
type fatal struct{ error }

// Fail ends the job on this host, and has the agent exit with the error.
func (a *Agent) Fail(err error) { a.conn.Fail(fatal{err}) }

// Tree returns the process tree, through which all of the agent's children must be started.
func (a *Agent) Tree() (Processes, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return nil, errEnding
	}
	if a.tree == nil {
		a.tree = a.host.Processes()
	}
	return a.tree, nil
}

// Examine calls look with the current generation's host, and keeps that generation
// from being retired meanwhile.
func Examine[R any](a *Agent, look func(*site.Host) (R, error)) (none R, _ error) {
	g := a.generation()
	if g.site == nil {
		return none, errNoSetup
	}
	g.examining.RLock()
	defer g.examining.RUnlock()
	return look(g.site)
}

// Descendants lists the current generation's processes.
func (a *Agent) Descendants() []proctree.Process {
	g := a.generation()
	g.examining.RLock()
	defer g.examining.RUnlock()
	return g.descendants()
}

// DescendantsOf lists those that may belong to one rank or tool. As a daemon's origin is
// unknown, it leaves out only those that plainly belong to another.
func (a *Agent) DescendantsOf(id int) []proctree.Process {
	var others []int
	a.mu.Lock()
	g := a.current
	for _, p := range g.processes {
		if p.id != id && p.pid != 0 && !p.exited {
			others = append(others, p.pid)
		}
	}
	a.mu.Unlock()
	g.examining.RLock()
	defer g.examining.RUnlock()
	return slices.DeleteFunc(g.list(others), func(p proctree.Process) bool { return slices.Contains(others, p.Group) })
}

// RunAlone kills all of the job's processes, the hooks' own too, and then calls run. What
// that leaves running lasts for the job, or until the next call. No rank may be running.
func (a *Agent) RunAlone(run func(Processes) error) (leftDaemons bool, _ error) {
	g := a.generation()
	tree, err := a.Tree()
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	a.daemons = nil
	a.mu.Unlock()
	deadline := time.Now().Add(shortGrace)
	g.sweep(nil, func() bool { return time.Now().Before(deadline) })
	proctree.Kill(func() []proctree.Process { return tree.Descendants(nil) })
	if err := run(tree); err != nil {
		return false, err
	}
	left := g.descendants()
	a.mu.Lock()
	for _, p := range left {
		a.daemons = append(a.daemons, p.PID)
	}
	a.mu.Unlock()
	return len(left) > 0, nil
}

// RankPIDs returns the process of each running rank, by ID.
func (a *Agent) RankPIDs() map[int]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	pids := map[int]int{}
	for _, p := range a.current.running(nil) {
		if p.pid != 0 {
			pids[p.id] = p.pid
		}
	}
	return pids
}

// SignalGroup signals a rank's process group, if the rank is running.
func (a *Agent) SignalGroup(id int, sig syscall.Signal) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.current.processes[id]; p != nil && p.pid != 0 && !p.exited {
		a.tree.Signal(-p.pid, sig)
	}
}

// Flush returns when all that a rank has printed so far has been sent.
func (a *Agent) Flush(id int) {
	a.mu.Lock()
	g := a.current
	p := g.processes[id]
	a.mu.Unlock()
	if p != nil {
		g.flush(p)
	}
}

// Input gives a rank more standard input, if it takes any through a pipe. It never waits.
func (a *Agent) Input(m wire.Input) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.current.processes[m.ID]; p != nil && p.input != nil {
		p.input.Put(m.Data)
	}
}

// GuardSignal acts on a signal that the guard got, without asking the hooks.
func (a *Agent) GuardSignal(sig syscall.Signal) { a.signalled(sig, fromGuard) }

// TakeStandIns returns the stand-ins that wait at the agent, by the ids of their claims. The agent then
// forgets them.
func (a *Agent) TakeStandIns() map[int]*task.Waiter {
	a.mu.Lock()
	defer a.mu.Unlock()
	waiting := map[int]*task.Waiter{}
	for id, s := range a.standIns.byID {
		waiting[id] = s.Waiter
	}
	clear(a.standIns.byID)
	return waiting
}
