// Package agent owns gorun's work on each host: it checks the host, starts the
// ranks, carries their input, output and rendezvous, and sees that nothing of
// the job is left when the launcher has gone.
//
// An agent lasts as long as the job, and holds one generation of ranks at a time.
// It decides nothing about the job: it obeys the launcher, and reports to it.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// Processes is a *proctree.Tree, or a simulation of one.
type Processes interface {
	Start(spec proctree.Spec, exited func(proctree.Status)) (pid int, err error)
	Signal(pid int, sig syscall.Signal)
	Descendants(spared []int) []proctree.Process
}

// Guard is what cleans up if the agent is killed or stopped.
type Guard interface {
	// Own has the guard remove a file or directory if the agent dies. Disown takes that back.
	Own(path string)
	Disown(path string)
	// Expect has the guard end the job if the agent is suspended or stuck for longer than timeout.
	Expect(timeout time.Duration)
	// Clear names what the guard must end with care, in place of what it named before.
	Clear(Remains)
}

// Host is what an agent runs on.
type Host struct {
	Environ []string
	// Processes is called when the agent's first process is to start.
	Processes func() Processes
	Guard     Guard
	// Capabilities has a function for each capability, which returns its side in the agent.
	Capabilities []func(*Agent) Hook
}

// Agent serves one launcher.
type Agent struct {
	host   Host
	conn   *wire.Conn
	window window
	// hooks has the capabilities' hooks, followed by the agent's own.
	hooks []Hook
	// marks are the variables that identify the job's processes. They are set by the
	// launcher's first message.
	marks []string
	// settings is that message.
	settings wire.Settings

	mu sync.Mutex
	// current is never nil. An agent that only runs a scheduler's tool gets no Setup, and so keeps its
	// first generation.
	current *generation
	// tree is nil until a process starts, and then serves every generation.
	tree Processes
	// over is set when the launcher has gone.
	over     bool
	standIns standIns
	// scratch lists the directories that are to be removed with the tools.
	scratch []string
	// daemons are the processes that RunAlone has left running.
	daemons []int
	// chosenPorts are those that the user chose. It needs no lock.
	chosenPorts ports.Claims
}

// New returns the agent for the launcher at the other end of stream.
func New(stream io.ReadWriteCloser, host Host) *Agent {
	a := &Agent{host: host, conn: wire.NewConn(stream)}
	a.window.changed.L = &a.window.mu
	a.current = a.newGeneration()
	for _, serve := range host.Capabilities {
		a.hooks = append(a.hooks, serve(a))
	}
	a.hooks = append(a.hooks, Hook{Handlers: a.handlers()})
	return a
}

var (
	errQuit   = errors.New("told to quit")
	errEnding = errors.New("the job is ending")
)

// Serve returns when the launcher has gone and the job's processes have ended.
func (a *Agent) Serve() error {
	hello := wire.NewHello()
	if name := lookup.Value(a.Environ(), "SLURMD_NODENAME"); name != "" {
		hello.Names = append(hello.Names, name)
	}
	if name, err := os.Hostname(); err == nil {
		hello.Names = append(hello.Names, name)
	}
	a.conn.Send(hello)
	go a.receive()

	err := a.conn.Err()
	a.window.close()
	if !errors.Is(err, errQuit) {
		a.awaitSteps()
	}
	if endErr := a.end(); endErr != nil {
		return endErr
	}
	if errors.Is(err, errQuit) || errors.Is(err, io.EOF) {
		return nil
	}
	if _, explained := errors.AsType[fatal](err); explained {
		return err
	}
	return fmt.Errorf("ended the job, as the connection to the launcher failed: %w", err)
}

// receive waits for nothing but the launcher, so that heartbeats are always read.
func (a *Agent) receive() {
	for {
		frame, err := a.conn.Receive()
		if err != nil {
			return
		}
		switch m := frame.Message.(type) {
		case wire.Settings:
			a.configure(m)
		case wire.Quit:
			a.conn.Fail(errQuit)
		default:
			a.dispatch(frame)
		}
	}
}

func (a *Agent) configure(m wire.Settings) {
	a.settings, a.marks = m, []string{jobVariable + "=" + m.JobID, markVariable + "=" + m.Mark}
	reachable := func() bool { return false }
	if m.Beacon {
		var beacon wire.Beacon
		beacon, reachable = a.conn.ListenBeacon()
		a.conn.Send(beacon)
	}
	go a.conn.KeepAlive(m, reachable)
	a.window.give(m.Window)
	a.host.Guard.Expect(m.Timeout)
}

func (a *Agent) generation() *generation {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.current
}

// handlers returns the handlers of the agent's own messages.
func (a *Agent) handlers() []Handler {
	return []Handler{
		do(func(m wire.Credit) { a.window.give(m.Bytes) }),
		do(a.Input),
		do(a.release),
		do(a.passSignal),
		do(func(m wire.RunTool) { a.generation().runTool(m) }),
		do(func(m wire.Stop) { a.generation().stop(m) }),
		do(func(wire.Idle) { a.generation().idle() }),
		do(func(wire.Finish) { a.generation().finish() }),
		do(func(wire.EndTools) { a.generation().endTools() }),
		On(func(m wire.Start) error { return a.generation().startRanks(m) }),
		On(func(m wire.Rendezvous) error { return a.generation().toRelay(m.Data) }),
		On(func(m wire.PMI) error { return a.generation().toPMI(m.Data) }),
		On(a.listen),
		On(func(m wire.ClaimPort) error { return a.chosenPorts.Take(m.Port, nil) }),
		On(a.makeScratch),
		On(sweepAfterOthers),
		Answer(a.setUp),
		Answer(exchange),
		Answer(func(q site.Question) (answer site.Answer, _ error) {
			proctree.WithoutReaping(func() { answer = q.Answer(context.Background(), a.Environ()) })
			return answer, nil
		}),
		Answer(func(r netprobe.Request) (netprobe.Result, error) { return netprobe.Check(context.Background(), r), nil }),
	}
}

// do is On for a handler that cannot fail.
func do[M any](handle func(M)) Handler {
	return On(func(m M) error {
		handle(m)
		return nil
	})
}

func (a *Agent) passSignal(m wire.Signal) {
	if m.Direct {
		a.generation().warn(unix.SignalNum(m.Name))
	} else {
		a.signalled(unix.SignalNum(m.Name), fromLauncher)
	}
}

// guardSignalled takes a signal that the guard got.
func (a *Agent) guardSignalled(sig syscall.Signal) {
	if !slices.ContainsFunc(a.hooks, func(h Hook) bool { return h.GuardSignalled != nil && h.GuardSignalled(sig) }) {
		a.GuardSignal(sig)
	}
}

// end leaves nothing of the job on this host.
func (a *Agent) end() error {
	a.mu.Lock()
	a.over = true
	g := a.current
	a.mu.Unlock()
	a.tell(func(h Hook) func() { return h.Ending })
	g.segments.look()
	left := g.abandon()
	g.closeServers()
	g.segments.remove()
	a.forgetTools()
	a.tell(func(h Hook) func() { return h.Ended })
	a.chosenPorts.Release()
	if len(left) > 0 {
		return fmt.Errorf("process %d and %d more did not die of SIGKILL", left[0].PID, len(left)-1)
	}
	return nil
}
