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
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/bandwidth"
	"github.com/gorun/gorun/launcher/internal/container"
	"github.com/gorun/gorun/launcher/internal/health"
	"github.com/gorun/gorun/launcher/internal/inspect"
	"github.com/gorun/gorun/launcher/internal/lookup"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/ports"
	"github.com/gorun/gorun/launcher/internal/preload"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/snapshot"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// Processes is a *proctree.Tree, or a simulation of one.
type Processes interface {
	Start(spec proctree.Spec, exited func(proctree.Status)) (pid int, err error)
	Signal(pid int, sig syscall.Signal)
	Descendants(spared []int) []proctree.Process
	Close()
}

// Guard is what cleans up if the agent is killed or stopped.
type Guard interface {
	// Own says that a file or directory is the job's, and Disown that it is gone.
	Own(path string)
	Disown(path string)
	// Expect has the guard end the job should the agent stand still for so long.
	Expect(timeout time.Duration)
}

// Host is what an agent runs on.
type Host struct {
	Environ []string
	// Processes is called when a generation's first process is to start. Until then
	// the host's checks are free to run commands of their own.
	Processes func() Processes
	Guard     Guard
	// GuardContainer tells the guard of the container, or that there is none now.
	GuardContainer func(container.Remains)
}

// Agent serves one launcher.
type Agent struct {
	host      Host
	conn      *wire.Conn
	window    window
	inspector inspect.Inspector
	// marks are the variables that tell the job's processes. They are set by the
	// launcher's first message.
	marks []string
	// watching is that message.
	watching wire.Watch

	mu sync.Mutex
	// current is never nil. An agent that only runs a scheduler's tool has no Setup,
	// and keeps its first.
	current *generation
	// over is set when the launcher has gone.
	over     bool
	standIns standIns
	// scratch lists the directories that are to be removed with the tools.
	scratch []string
	// preloaded are Pythons that outlast a generation. It needs no lock.
	preloaded preload.Pool
	// chosenPorts are those that the user chose. It needs no lock.
	chosenPorts ports.Claims
	// snapshot is the job's, under --sync. It needs no lock.
	snapshot *snapshot.Host
	// entry is the latest wire.Enter, or nil. Inner is the agent in its container, once
	// that is up, and daemons are the processes that its set-up left running.
	entry   *entry
	inner   *wire.Conn
	daemons []int
}

// New returns the agent for the launcher at the other end of stream.
func New(stream io.ReadWriteCloser, host Host) *Agent {
	a := &Agent{host: host, conn: wire.NewConn(stream), snapshot: snapshot.NewHost(host.Environ, host.Guard)}
	a.window.changed.L = &a.window.mu
	a.current = a.newGeneration()
	return a
}

var errQuit = errors.New("told to quit")

// Serve returns when the launcher has gone and the job's processes have too.
func (a *Agent) Serve() error {
	hello := wire.Hello{Version: wire.Version}
	if name := lookup.Value(a.host.Environ, "SLURMD_NODENAME"); name != "" {
		hello.Names = append(hello.Names, name)
	}
	if name, err := os.Hostname(); err == nil {
		hello.Names = append(hello.Names, name)
	}
	hello.Executable, _ = os.Executable() // an empty one differs from any other
	a.conn.Send(hello)
	go a.receive()

	err := a.conn.Err()
	a.window.close()
	if endErr := a.end(); endErr != nil {
		return endErr
	}
	if errors.Is(err, errQuit) || errors.Is(err, io.EOF) {
		return nil
	}
	if _, ended := errors.AsType[containerEnded](err); ended || errors.Is(err, errGuard) {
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
		if a.passInside(frame) {
			continue
		}
		if watch, ok := frame.Message.(wire.Watch); ok {
			a.watch(watch)
		} else if frame.Call != 0 {
			go func() { a.conn.SendCall(frame.Call, a.answer(frame.Message)) }()
		} else if err := a.obey(frame.Message); err != nil {
			a.conn.Fail(err)
		}
	}
}

func (a *Agent) watch(m wire.Watch) {
	a.watching, a.marks = m, []string{jobVariable + "=" + m.JobID, markVariable + "=" + m.Mark}
	reachable := func() bool { return false }
	if m.Beacon {
		var beacon wire.Beacon
		beacon, reachable = a.conn.ListenBeacon()
		a.conn.Send(beacon)
	}
	go a.conn.Watch(m, reachable)
	a.window.give(m.Window)
	a.host.Guard.Expect(m.Timeout)
}

func (a *Agent) generation() *generation {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.current
}

// rankPIDs returns the process of each running rank, by ID.
func (a *Agent) rankPIDs() map[int]int {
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

// obey handles, in order, the messages that need no reply.
func (a *Agent) obey(message any) error {
	switch m := message.(type) {
	case wire.Credit:
		a.window.give(m.Bytes)
	case wire.Rendezvous:
		return a.generation().toRelay(m.Data)
	case wire.PMI:
		return a.generation().toPMI(m.Data)
	case wire.Signal:
		if m.Direct {
			a.generation().warn(unix.SignalNum(m.Name))
		} else {
			a.signalled(unix.SignalNum(m.Name), fromLauncher)
		}
	case wire.GuardSignal:
		a.signalled(unix.SignalNum(m.Name), fromGuard)
	case wire.Enter:
		a.enter(m)
	case wire.Start:
		return a.generation().startRanks(m)
	case wire.RunTool:
		a.generation().runTool(m)
	case wire.Input:
		a.generation().input(m)
	case wire.Keys:
		a.generation().typeKeys(m)
	case wire.Resize:
		a.generation().resize(m)
	case wire.Stop:
		a.generation().stop(m)
	case wire.Listen:
		return a.listen(m.Socket)
	case wire.Release:
		a.release(m)
	case wire.Quit:
		return errQuit
	default:
		return fmt.Errorf("unexpected message %T", m)
	}
	return nil
}

// answer handles a call, which may take long.
func (a *Agent) answer(request any) any {
	var reply any = wire.Reply{}
	var err error
	switch m := request.(type) {
	case wire.Setup:
		reply, err = a.setUp(m)
	case wire.AwaitEntry:
		reply, err = a.awaitEntry()
	case site.Question:
		reply = m.Answer(context.Background())
	case netprobe.Request:
		reply = netprobe.Check(context.Background(), m)
	case wire.ClaimPort:
		err = a.chosenPorts.Take(m.Port, nil)
	case wire.Survey:
		reply, err = a.generation().survey(m)
	case inspect.Request:
		reply = a.inspector.Answer(m, a.rankPIDs())
	case health.Check, health.Look:
		reply, err = a.generation().examine(m)
	case bandwidth.Request:
		reply, err = bandwidth.Answer(m)
	case snapshot.Request:
		reply, err = a.snapshot.Answer(m)
	case wire.Scratch:
		err = a.makeScratch(m)
	case wire.Exchange:
		reply, err = exchange(m)
	case wire.Finish:
		a.generation().finish()
	case wire.EndTools:
		a.generation().awaitStarts()
		a.generation().sweep(nil, func() bool { return false })
		a.forgetTools()
	case wire.Sweep:
		for _, mark := range m.Marks {
			proctree.Kill(func() []proctree.Process { return proctree.Marked(markVariable + "=" + mark) })
		}
		err = removeScratch(m.Dirs)
	default:
		err = fmt.Errorf("unexpected request %T", m)
	}
	if err != nil {
		return wire.Reply{Error: err.Error()}
	}
	return reply
}

// end leaves nothing of the job on this host.
func (a *Agent) end() error {
	a.mu.Lock()
	a.over = true
	g, entry := a.current, a.entry
	a.mu.Unlock()
	a.leave(entry)
	a.mu.Lock()
	if g.tree == nil && a.daemons != nil {
		g.tree = a.host.Processes() // to find them with
	}
	a.mu.Unlock()
	g.litter.look()
	left := g.abandon()
	g.closeServers()
	g.litter.remove()
	a.forgetTools()
	a.snapshot.Close()
	a.chosenPorts.Release()
	if len(left) > 0 {
		return fmt.Errorf("process %d and %d more did not die of SIGKILL", left[0].PID, len(left)-1)
	}
	return nil
}
