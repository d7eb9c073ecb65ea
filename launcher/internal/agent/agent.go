// Package agent owns gorun's work on each host: it checks the host, starts the
// ranks, carries their input, output and rendezvous, and sees that nothing of
// the job is left when the launcher has gone.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// Processes is a *proctree.Tree, or a simulation of one.
type Processes interface {
	Start(spec proctree.Spec, exited func(proctree.Status)) (pid int, err error)
	Signal(pid int, sig syscall.Signal)
	Descendants(spared []int) []proctree.Process
}

// Host is what an agent runs on.
type Host struct {
	Environ []string
	// Processes is called when the first process is to start. Until then the
	// host's checks are free to run commands of their own.
	Processes func() Processes
	// Temporary hears of each directory to be removed when the agent has gone.
	Temporary func(dir string)
}

// Agent serves one launcher.
type Agent struct {
	host   Host
	conn   *wire.Conn
	window window
	pumps  sync.WaitGroup

	mu        sync.Mutex
	over      bool
	cleanups  []func()
	setup     wire.Setup
	site      *site.Host
	relay     *gloo.Relay
	pmi       *pmi.Server
	tree      Processes
	processes map[int]*process
	claims    []*claim
	episodes  []*episode
	stop      *stopping
	// allTermed is set once a scheduler has sent TERM to every process here.
	allTermed bool
}

// New returns the agent for the launcher at the other end of stream.
func New(stream io.ReadWriteCloser, host Host) *Agent {
	a := &Agent{host: host, conn: wire.NewConn(stream), processes: map[int]*process{}}
	a.window.changed.L = &a.window.mu
	return a
}

var errQuit = errors.New("told to quit")

// Serve returns when the launcher has gone and the job's processes have too.
func (a *Agent) Serve() error {
	hello := wire.Hello{Version: wire.Version}
	if name := environ.From(a.host.Environ)["SLURMD_NODENAME"]; name != "" {
		hello.Names = append(hello.Names, name)
	}
	if name, err := os.Hostname(); err == nil {
		hello.Names = append(hello.Names, name)
	}
	hello.Executable, _ = os.Executable() // an empty one differs from any other
	var reachable func() bool
	hello.Beacon, reachable = a.conn.ListenBeacon()
	a.conn.Send(hello)
	go a.receive(reachable)

	err := a.conn.Err()
	a.window.close()
	if endErr := a.end(); endErr != nil {
		return endErr
	}
	if errors.Is(err, errQuit) || errors.Is(err, io.EOF) {
		return nil
	}
	if errors.Is(err, errGuard) {
		return err
	}
	return fmt.Errorf("ended the job, as the connection to the launcher failed: %w", err)
}

func (a *Agent) receive(reachable func() bool) {
	for {
		frame, err := a.conn.Receive()
		if err != nil {
			return
		}
		if watch, ok := frame.Message.(wire.Watch); ok {
			go a.conn.Watch(watch, reachable)
			a.window.give(watch.Window)
			a.listen(watch.Socket)
		} else if frame.Call != 0 {
			go func() { a.conn.SendCall(frame.Call, a.answer(frame.Message)) }()
		} else if err := a.obey(frame.Message); err != nil {
			a.conn.Fail(err)
		}
	}
}

// obey handles, in order, the messages that need no reply.
func (a *Agent) obey(message any) error {
	a.mu.Lock()
	relay, server := a.relay, a.pmi
	a.mu.Unlock()
	switch m := message.(type) {
	case wire.Credit:
		a.window.give(m.Bytes)
	case wire.Rendezvous:
		if relay != nil {
			return relay.Receive(m.Data)
		}
	case wire.PMI:
		if server != nil {
			return server.Receive(m.Data)
		}
	case wire.Signal:
		a.signalled(unix.SignalNum(m.Name), fromLauncher)
	case wire.Start:
		a.start(m)
	case wire.Stop:
		a.stopRanks(m)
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
		reply, err = a.prepare(m)
	case netprobe.Request:
		reply = netprobe.Check(context.Background(), m)
	case wire.Survey:
		reply = a.survey(m)
	case wire.Scratch:
		err = a.scratch(m)
	case wire.Input:
		err = a.input(m)
	case wire.Exchange:
		reply, err = exchange(m)
	case wire.Finish:
		a.finish()
	case wire.Sweep:
		proctree.Kill(func() []proctree.Process { return proctree.Marked(jobMark + m.JobID) })
	default:
		err = fmt.Errorf("unexpected request %T", m)
	}
	if err != nil {
		return wire.Reply{Error: err.Error()}
	}
	return reply
}
