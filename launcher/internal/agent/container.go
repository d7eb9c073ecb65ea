package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/container"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/lookup"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/snapshot"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// A job with a container has two agents on each host. The outer one keeps the
// connection to the launcher, so a slow pull is never silence, and it outlasts the
// container, so it can remove that. The inner one does all the rest, and to the
// launcher the two are one.

// containerEnded is the outer agent's reason to exit.
type containerEnded struct{ error }

func (a *Agent) startContainer(ctx context.Context, e *entry) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	env, name := a.asLogin(e), "gorun-"+a.watching.Mark+"-"+strings.ToLower(rand.Text()[:6])
	// "module load apptainer" may have been run where the job was typed, or at the login.
	env["PATH"] += ":" + lookup.Value(a.host.Environ, "PATH")
	command, err := e.Container.Command(container.Host{Env: env.List(), Dir: e.Dir, Self: self, Role: []string{task.AgentRole}, Name: name})
	if err != nil {
		return err
	}
	a.mu.Lock()
	e.runtime = command.Run
	a.mu.Unlock()
	tree, err := a.generation().openTree()
	if err != nil {
		return err
	}
	if e.container, err = container.Start(tree, command, e.output); err != nil {
		return err
	}
	a.host.GuardContainer(e.container.Remains)
	if err := e.container.Await(ctx); err != nil {
		return err
	}
	inner := wire.NewConn(e.container)
	introduced := context.AfterFunc(ctx, func() { inner.Fail(errQuit) })
	err = a.introduce(inner, name)
	if introduced(); err != nil {
		inner.Fail(err)
		return fmt.Errorf("the agent in the container did not start: %w%s", err, e.output.LastWords())
	}
	// Closing the stream would lose the messages on their way, such as the stand-ins' statuses.
	context.AfterFunc(ctx, func() { inner.Send(wire.Quit{}) })
	a.mu.Lock()
	defer a.mu.Unlock()
	if e.sharesHome = command.SharesHome; a.entry == e {
		a.inner = inner
		inner.Send(a.forInside(e.Enter, e.sharesHome))
	}
	go a.relay(inner, e.Dir)
	go func() {
		if err := inner.Err(); errors.Is(err, wire.ErrSilent) {
			a.conn.Fail(containerEnded{errors.New("the agent in the container was silent (--host-timeout)")})
		} else if ctx.Err() == nil {
			fate, said := e.container.Fate(), strings.TrimPrefix(e.output.Last(), "gorun: ")
			a.conn.Fail(containerEnded{errors.New(strings.TrimSuffix("the container ended, and "+fate+": "+said, ": "))})
		}
	}()
	return nil
}

// forInside returns the message as the inner agent gets it.
func (a *Agent) forInside(m wire.Enter, sharesHome bool) wire.Enter {
	m.Container, m.Outside = container.Spec{}, &wire.Outside{Login: a.host.Environ, SharesHome: sharesHome}
	return m
}

// introduce tells the inner agent what this one has heard so far, and passes it the
// stand-ins of a job step, which have all come before the launcher sends Enter.
func (a *Agent) introduce(inner *wire.Conn, socket string) error {
	watch := a.watching
	watch.Beacon = false
	inner.Send(watch)
	go inner.Watch(watch, func() bool { return false })
	if _, err := inner.Receive(); err != nil { // its Hello
		return err
	}
	a.mu.Lock()
	waiting := maps.Clone(a.standIns.byID)
	clear(a.standIns.byID)
	a.mu.Unlock()
	if len(waiting) == 0 {
		return nil
	}
	inner.Send(wire.Listen{Socket: socket})
	inner.SendCall(1, wire.Sweep{}) // which does nothing, and is answered once it listens
	if _, err := inner.Receive(); err != nil {
		return err
	}
	for id, s := range waiting {
		if err := s.Pass(socket, id); err != nil {
			return fmt.Errorf("passing it the task of rank %d: %w", s.Rank, err)
		}
	}
	return nil
}

// takeStandIn is the inner agent's side of that.
func (a *Agent) takeStandIn(carrier *task.Waiter) {
	w, err := carrier.Unwrap()
	if err != nil {
		a.conn.Fail(err)
		return
	}
	s := &standIn{Waiter: w}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.standIns.byID != nil {
		a.standIns.byID[w.Passed] = s
		go a.watchStandIn(s)
	}
}

// relay passes the inner agent's messages on to the launcher. Dir is the ranks'.
func (a *Agent) relay(inner *wire.Conn, dir string) {
	for {
		frame, err := inner.Receive()
		if err != nil {
			return
		}
		switch m := frame.Message.(type) {
		case site.Report:
			hostinfo.InContainer(m.Problems, dir)
		case hostinfo.Facts:
			hostinfo.InContainer(m.ProgramProblems, dir)
			hostinfo.InContainer(m.ScriptProblems, dir)
		}
		a.conn.SendCall(frame.Call, frame.Message)
	}
}

// passInside gives one of the launcher's messages to the inner agent, if there is one
// and the message is not about the host itself. It reports whether it did.
func (a *Agent) passInside(frame wire.Frame) bool {
	switch frame.Message.(type) {
	case wire.Watch, wire.Enter, wire.Quit, snapshot.Request:
		return false
	}
	a.mu.Lock()
	inner := a.inner
	a.mu.Unlock()
	if inner != nil {
		inner.SendCall(frame.Call, frame.Message)
	}
	return inner != nil
}

// guardSignalled takes a signal that the guard got. Of a container's two guards only
// the outer shows what a scheduler did, as a runtime repeats its signals to the inner.
func (a *Agent) guardSignalled(sig syscall.Signal) {
	a.mu.Lock()
	inner, inside := a.inner, a.entry != nil && a.entry.Outside != nil
	a.mu.Unlock()
	switch {
	case inner != nil:
		inner.Send(wire.GuardSignal{Name: proctree.SignalName(sig)})
	case !inside:
		a.signalled(sig, fromGuard)
	case !proctree.ForRanks(sig):
		a.conn.Send(wire.Signal{Name: proctree.SignalName(sig)})
	}
}
