package agent

import (
	"context"
	"errors"
	"maps"
	"os"
	"time"

	"github.com/gorun/gorun/launcher/internal/container"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/setup"
	"github.com/gorun/gorun/launcher/internal/tail"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// entry is the work of one wire.Enter: starting a container, or else making the
// environment of the ranks.
type entry struct {
	wire.Enter
	output *tail.Pipe
	cancel context.CancelFunc
	// runtime is the command that starts the container. The agent's lock guards it.
	runtime []string
	// done is closed when the work has ended. The fields below are set by then.
	done chan struct{}
	err  error

	container  *container.Container
	sharesHome bool
	// env is the job's on this host, and change its difference from what it would be.
	env    environ.Env
	change environ.Change
	// left is nil unless the set-up left nothing but that.
	left *setup.Result
}

// enter returns at once.
func (a *Agent) enter(m wire.Enter) {
	a.mu.Lock()
	defer a.mu.Unlock()
	last := a.entry
	switch {
	case a.inner != nil:
		a.inner.Send(a.forInside(m, last.sharesHome))
		return
	case a.over, last != nil && last.Snapshot == m.Snapshot && !last.failed():
		return
	}
	if m.Outside != nil && last == nil {
		a.host.Environ = m.Outside.Login
	}
	ctx, cancel := context.WithCancel(context.Background())
	e := &entry{Enter: m, output: tail.NewPipe(), cancel: cancel, done: make(chan struct{})}
	a.entry = e
	go func() {
		defer close(e.done)
		if a.leave(last); m.Container.Image != "" {
			e.err = a.startContainer(ctx, e)
		} else {
			e.err = a.makeEnvironment(ctx, e)
		}
	}()
}

func (e *entry) failed() bool {
	select {
	case <-e.done:
		return e.err != nil
	default:
		return false
	}
}

// leave undoes an entry, which may be nil.
func (a *Agent) leave(e *entry) {
	if e == nil {
		return
	}
	e.cancel()
	if <-e.done; e.container != nil {
		e.container.End()
		a.host.GuardContainer(container.Remains{})
	}
}

// awaitEntry answers wire.AwaitEntry.
func (a *Agent) awaitEntry() (wire.Entry, error) {
	a.mu.Lock()
	e := a.entry
	a.mu.Unlock()
	if e == nil {
		return wire.Entry{}, errors.New("the agent has had no Enter")
	}
	state := wire.Entry{Doing: "--setup"}
	if e.Container.Image != "" {
		state.Doing = "the container"
	}
	select {
	case <-time.After(time.Second / 2):
	case <-e.done:
		if e.err != nil {
			state.Failure = e.err.Error()
		}
		// The agent in a container has its own work to do, and answers the next call.
		state.Done, state.Environ, state.Left = e.err != nil || e.container == nil, e.env.List(), e.left
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	state.Runtime, state.Printed = e.runtime, e.output.Last()
	return state, nil
}

// change returns what the set-up and the image do to the job's environment.
func (a *Agent) change() environ.Change {
	a.mu.Lock()
	e := a.entry
	a.mu.Unlock()
	if e == nil {
		return environ.Change{}
	}
	<-e.done
	return e.change
}

// asLogin returns the job's environment for a shell or a runtime on this host, whose
// files are in the host's own home.
func (a *Agent) asLogin(e *entry) environ.Env {
	env, login := e.Environ(a.host.Environ), environ.From(a.host.Environ)
	for _, name := range []string{"HOME", "SHELL", "USER", "LOGNAME"} {
		if login[name] != "" {
			env[name] = login[name]
		}
	}
	env.Set(e.Set...)
	return env
}

func (a *Agent) makeEnvironment(ctx context.Context, e *entry) (err error) {
	job, env := e.Environ(a.host.Environ), a.asLogin(e)
	if e.Outside != nil {
		env = container.Environment(job, environ.From(os.Environ()), environ.From(e.Set).Names(), e.Dir, e.Outside.SharesHome)
	}
	if e.Setup != "" {
		if env, err = a.runSetup(ctx, e, env); err != nil {
			return err
		}
	}
	env.Remove(e.Unset...)
	e.env, e.change = env, environ.Diff(job, env)
	return nil
}

// runSetup returns the environment that the user's command makes of env.
func (a *Agent) runSetup(ctx context.Context, e *entry, env environ.Env) (environ.Env, error) {
	if e.Known != nil {
		e.Known.Adopt()
		env.Apply(e.Known.Change)
		return env, nil
	}
	if _, problems := hostinfo.CheckProgram(e.Dir, nil, nil); problems != nil {
		return env, nil // the Setup that follows says so
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	shell := setup.Shell{Command: e.Setup, Dir: e.Dir, Env: maps.Clone(env), Firm: e.Set, Reporter: []string{self, task.AgentRole, reporting}}
	shell.Env.Set(a.marks...)
	if e.Outside != nil && e.Outside.SharesHome {
		// The start-up files there would bring the host's software into the container.
		shell.Firm, shell.Env["HOME"] = append([]string{"HOME=" + env["HOME"]}, e.Set...), "/nonexistent"
	}
	g := a.generation()
	tree, err := g.openTree()
	if err != nil {
		return nil, err
	}
	// An earlier run's daemons could hold a port that this one needs, and the Pythons
	// that wait for a restart have the environment that it left.
	a.mu.Lock()
	a.daemons = nil
	a.mu.Unlock()
	deadline := time.Now().Add(shortGrace)
	g.sweep(nil, func() bool { return time.Now().Before(deadline) })
	proctree.Kill(func() []proctree.Process { return tree.Descendants(nil) })
	result, err := shell.Run(ctx, tree, e.output)
	if err != nil {
		return nil, err
	}
	// What it has started lasts for the job.
	daemons := g.list(nil)
	a.mu.Lock()
	for _, p := range daemons {
		a.daemons = append(a.daemons, p.PID)
	}
	a.mu.Unlock()
	if g.retire(); len(daemons) == 0 {
		e.left = &result
	}
	result.Adopt()
	left := shell.Env
	left.Apply(result.Change)
	left.Take(env, jobVariable, markVariable)
	return left, nil
}
