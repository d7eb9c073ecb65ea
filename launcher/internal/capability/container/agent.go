package container

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// A job with a container has two agents on each host. The outer one keeps the
// connection to the launcher, so a slow pull is never silence, and it outlasts the
// container, so it can remove that. The inner one does all the rest, and to the
// launcher the two are one.

type (
	// start has the outer agent start the container, unless that is up.
	start struct {
		Request site.Request
		Spec    Spec
	}
	// outside tells the inner agent of its host. Login is the outer agent's environment.
	outside struct {
		Login      []string
		SharesHome bool
	}
	// guardSignal tells the inner agent of a signal that the host's guard got.
	guardSignal struct{ Name string }
	// describe asks the inner agent for a description.
	describe    struct{ Request site.Request }
	description struct {
		site.Installed
		SharesHome bool
	}
)

var _ = wire.Register(start{}, outside{}, guardSignal{}, describe{}, description{})

// Stage returns the stage that starts a host's container.
func Stage(spec Spec) *fleet.Stage {
	return &fleet.Stage{Name: doing, Installs: true, Run: func(ctx context.Context, m *fleet.Member) error {
		if _, err := fleet.Work[wire.Reply](ctx, m, start{m.Request(), spec}); err != nil {
			return err
		}
		inside, err := fleet.Work[description](ctx, m, describe{m.Request()})
		// The start-up files in the home would bring the host's software into the container.
		m.Installed, m.HideHome = inside.Installed, inside.SharesHome
		m.Explain = append(m.Explain, func(problems []hostinfo.Problem) { hostinfo.InContainer(problems, m.Dir) })
		return err
	}}
}

const doing = "the container"

// host is a container's state in either of its agents.
type host struct {
	agent *agent.Agent
	work  agent.Work[wire.Reply]
	// container and inner are set in the outer agent once the container is up, and outside
	// is set in the inner one.
	container *Container
	inner     atomic.Pointer[wire.Conn]
	outside   atomic.Pointer[outside]
	// runtime is the pid of the container's runtime, or 0.
	runtime atomic.Int64
}

// Serve returns the agent's hook. The hooks that come before it stay outside the container.
func Serve(a *agent.Agent) agent.Hook {
	h := &host{agent: a}
	return agent.Hook{
		Intercept: h.passInside, GuardSignalled: h.guardSignalled,
		// An attempt that ends during the container's start must spare it. The inner agent
		// would take that TERM for the scheduler's.
		Children: func() []int { return []int{int(h.runtime.Load())} },
		Handlers: []agent.Handler{
			agent.Answer(func(m start) (wire.Reply, error) {
				return h.work.Do(a, doing, "", func(ctx context.Context, output *tail.Pipe) (wire.Reply, error) {
					return wire.Reply{}, h.start(ctx, m, output)
				})
			}),
			agent.On(func(m outside) error {
				a.ActFor(m.Login)
				h.outside.Store(&m)
				return nil
			}),
			agent.On(func(m guardSignal) error {
				a.GuardSignal(unix.SignalNum(m.Name))
				return nil
			}),
			agent.Answer(h.describe),
		},
		Ending: func() {
			h.work.Close()
			h.end()
		},
	}
}

func (h *host) describe(m describe) (description, error) {
	r, o := m.Request, h.outside.Load()
	env := Environment(r.Environ(o.Login), environ.From(os.Environ()), environ.From(r.Set).Names(), r.Dir, o.SharesHome)
	return description{r.Install(o.Login, env), o.SharesHome}, nil
}

// start returns once the inner agent answers. The container then lasts until ctx ends.
func (h *host) start(ctx context.Context, m start, output *tail.Pipe) error {
	a := h.agent
	h.end() // An earlier try may have left its container.
	self, err := os.Executable()
	if err != nil {
		return err
	}
	env, name := m.Request.AsLogin(a.Environ()), "gorun-"+a.Settings().Mark+"-"+strings.ToLower(rand.Text()[:6])
	// "module load apptainer" may have been run where the job was typed, or at the login.
	env["PATH"] += ":" + lookup.Value(a.Environ(), "PATH")
	command, err := m.Spec.Command(Host{Env: env.List(), Dir: m.Request.Dir, Self: self, Role: []string{task.AgentRole}, Name: name, Own: a.Guard().Own})
	if err != nil {
		return err
	}
	a.Conn().Send(wire.Progress{Doing: "running " + transport.Quote(command.Run)})
	tree, err := a.Tree()
	if err != nil {
		return err
	}
	c, err := Start(tree, command, output)
	if err != nil {
		return err
	}
	h.container = c
	h.runtime.Store(int64(c.PID))
	a.Guard().Clear(c.Remains)
	if err := c.Await(ctx); err != nil {
		return err
	}
	inner := wire.NewConn(c)
	stopWatching := context.AfterFunc(ctx, func() { inner.Fail(io.EOF) })
	err = h.introduce(inner, name, command.SharesHome)
	stopWatching()
	if err != nil {
		inner.Fail(err)
		return fmt.Errorf("the agent in the container did not start: %w%s", err, output.LastWords())
	}
	// Closing the stream would lose the messages on their way, such as the stand-ins' statuses.
	context.AfterFunc(ctx, func() { inner.Send(wire.Quit{}) })
	h.inner.Store(inner)
	go h.relay(inner)
	go func() {
		if errors.Is(inner.Err(), wire.ErrSilent) {
			a.Fail(errors.New("the agent in the container was silent (--host-timeout)"))
		} else if ctx.Err() == nil {
			fate, said := c.Fate(), strings.TrimPrefix(output.Last(), "gorun: ")
			a.Fail(errors.New(strings.TrimSuffix("the container ended, and "+fate+": "+said, ": ")))
		}
	}()
	return nil
}

func (h *host) end() {
	if h.container != nil {
		h.container.End()
		h.container = nil
		h.runtime.Store(0)
		h.agent.Guard().Clear(agent.Remains{})
	}
}

// introduce tells the inner agent what this one has heard so far, and passes it the
// stand-ins of a job step, which have all come before any stage runs.
func (h *host) introduce(inner *wire.Conn, socket string, sharesHome bool) error {
	settings := h.agent.Settings()
	settings.Beacon = false
	inner.Send(settings)
	inner.Send(outside{h.agent.Environ(), sharesHome})
	go inner.KeepAlive(settings, func() bool { return false })
	if _, err := inner.Receive(); err != nil { // That is its Hello.
		return err
	}
	waiting := h.agent.TakeStandIns()
	if len(waiting) == 0 {
		return nil
	}
	inner.SendCall(1, wire.Listen{Socket: socket})
	if _, err := inner.Receive(); err != nil {
		return err
	}
	for id, w := range waiting {
		if err := w.Pass(socket, id); err != nil {
			return fmt.Errorf("passing it the task of rank %d: %w", w.Rank, err)
		}
	}
	return nil
}

// relay passes the inner agent's messages on to the launcher.
func (h *host) relay(inner *wire.Conn) {
	for {
		frame, err := inner.Receive()
		if err != nil {
			return
		}
		h.agent.Conn().SendCall(frame.Call, frame.Message)
	}
}

// passInside gives one of the launcher's messages to the inner agent, if there is one.
func (h *host) passInside(frame wire.Frame) bool {
	inner := h.inner.Load()
	if _, own := frame.Message.(start); own || inner == nil {
		return false
	}
	inner.SendCall(frame.Call, frame.Message)
	return true
}

// guardSignalled takes a signal that a guard got. Of a container's two guards only
// the outer shows what a scheduler did, as a runtime repeats its signals to the inner.
func (h *host) guardSignalled(sig syscall.Signal) bool {
	switch inner := h.inner.Load(); {
	case inner != nil:
		inner.Send(guardSignal{proctree.SignalName(sig)})
	case h.outside.Load() == nil:
		return false
	case !proctree.ForRanks(sig):
		h.agent.Conn().Send(wire.Signal{Name: proctree.SignalName(sig)})
	}
	return true
}
