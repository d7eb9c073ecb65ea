package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/stdin"
	"github.com/gorun/gorun/launcher/internal/tty"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// process is a rank or a tool. It is known from the message that asks for it, so
// that it can be stopped while it is still being started.
type process struct {
	id int
	// rank is nil for a tool.
	rank *wire.Rank
	// standIn is the one whose place a rank takes, or nil.
	standIn *standIn
	// input is nil unless it gets the launcher's standard input.
	input *stdin.Writer
	// env is what a rank is started with.
	env []string
	// gone is closed when it has exited, or could not be started.
	gone chan struct{}
	// relayed, if not nil, is closed after the rank's last request to a tool's PMI server.
	relayed  chan struct{}
	oomKills int
	// preloads says that a rank may take a waiting Python, and leaves one.
	preloads bool

	// pid is 0, and streams and pipes are empty, until it has started.
	pid     int
	streams streams
	pipes   []*pipe
	// size is that of the last wire.Resize, if there was one.
	size tty.Size
	// typed are the keys that came while it was being started.
	typed []byte
	// pending is the signal that it should have had while it was being started.
	pending syscall.Signal
	// stopped is set when it is meant to end.
	stopped, exited bool
	// open counts its pipes that have not ended.
	open int
}

// spawn starts p, whose standard streams it puts in the first three of spec.Files.
func (g *generation) spawn(p *process, spec *proctree.Spec) error {
	path, problems := hostinfo.CheckProgram(spec.Dir, spec.Args[:1], spec.Env)
	if len(problems) > 0 {
		return errors.New(problems[0].What)
	}
	spec.Path = path
	tree, err := g.openTree()
	if err != nil {
		return err
	}
	var want tty.Request
	if p.rank != nil && p.rank.Slot.LocalRank < maxTerminalRanks {
		want = p.rank.Terminal
	}
	ours, err := openStreams(want, spec.Files)
	if err != nil {
		return err
	}

	exits := make(chan proctree.Status, 1)
	exited := func(status proctree.Status) { exits <- status }
	var pid int
	if p.preloads {
		pid, err = g.agent.preloaded.Start(tree, p.rank.Slot, *spec, exited)
	} else {
		pid, err = tree.Start(*spec, exited)
	}
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		// A script with no #! line is a shell script, as it is to execvp.
		spec.Path, spec.Args = "/bin/sh", append([]string{"sh", path}, spec.Args[1:]...)
		pid, err = tree.Start(*spec, exited)
	}
	if err != nil {
		ours.close()
		return fmt.Errorf("cannot start %s: %w", path, err)
	}

	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	p.pid, p.streams = pid, ours
	if p.size != (tty.Size{}) {
		ours.resize(p.size)
	}
	if p.pending != 0 {
		g.signalGroup(p, p.pending)
	}
	g.pump(p)
	if ours.keyboard != nil {
		go g.watchKeyboard(p, ours.keyboard)
	} else {
		g.feed(p, ours.files[0])
	}
	p.typeKeys(p.typed)
	go func() {
		status := <-exits
		if p.input != nil && ours.keyboard == nil {
			p.input.Stop()
		}
		g.exited(p, status)
		_ = ours.files[0].Close()
	}()
	return nil
}

func (g *generation) openTree() (Processes, error) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	if g.agent.over {
		return nil, errors.New("the job is ending")
	}
	if g.tree == nil {
		g.tree = g.agent.host.Processes()
	}
	return g.tree, nil
}

// collectorPause is held by the goroutine that has the garbage collector turned off.
var collectorPause sync.Mutex

// startLater runs start in the background, after the starts before it. The agent's
// lock is held.
//
// The garbage collector is off meanwhile. A collection waits for every thread, also
// for one whose child is stuck in exec on a stalled file system, and the heartbeats
// would stop with it.
func (g *generation) startLater(start func()) {
	before, done := g.lastStart, make(chan struct{})
	g.lastStart = done
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		collectorPause.Lock()
		defer collectorPause.Unlock()
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		start()
	}()
}

// awaitStarts returns when every process that has been asked for has started, or not.
func (g *generation) awaitStarts() {
	g.agent.mu.Lock()
	last := g.lastStart
	g.agent.mu.Unlock()
	if last != nil {
		<-last
	}
}

func (g *generation) notStarted(p *process, err error) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	p.exited = true
	close(p.gone)
	g.forget(p)
	g.agent.conn.Send(wire.Output{ID: p.id})
	g.agent.conn.Send(wire.Exit{ID: p.id, Status: 1, Error: err.Error(), Stopped: p.stopped})
}

func (g *generation) exited(p *process, status proctree.Status) {
	a := g.agent
	if status.Code == 0 || status.Code == 1 {
		p.awaitAbort()
	}
	exit := wire.Exit{ID: p.id, PID: p.pid, Status: status.Code, Signal: status.Signal, PeakMemory: status.PeakMemory,
		OutOfMemory: status.Signal == "SIGKILL" && proctree.OOMKills() > p.oomKills}
	a.mu.Lock()
	p.exited, exit.Stopped, exit.Abandoned = true, p.stopped, p.standIn != nil && p.standIn.gone
	server := g.pmi
	close(p.gone)
	a.mu.Unlock()
	if status.Code != 0 || p.rank == nil {
		g.flush(p)
	}
	a.mu.Lock()
	a.conn.Send(exit)
	g.forget(p)
	a.mu.Unlock()
	if p.rank != nil {
		defer g.printing.Done()
		if status.Code != 0 && !exit.Stopped {
			g.litter.look() // its neighbours may be about to die too
		}
		if server != nil {
			server.Exited(p.rank.Slot.Rank)
		}
	}
}

// forget drops a process once nothing more will be heard of it.
func (g *generation) forget(p *process) {
	if p.exited && p.open == 0 {
		delete(g.processes, p.id)
	}
}

// feed passes the launcher's input to a process that takes any.
func (g *generation) feed(p *process, pipe *os.File) {
	if p.input == nil {
		_ = pipe.Close()
		return
	}
	p.input.Start(pipe, func(n int) { g.agent.conn.Send(wire.InputTaken{ID: p.id, Bytes: n}) })
}

func (g *generation) input(m wire.Input) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	if p := g.processes[m.ID]; p != nil && p.input != nil {
		p.input.Put(m.Data)
	}
}

func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	head, _ := io.ReadAll(io.LimitReader(f, 128))
	return !bytes.Contains(head, []byte{0})
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // nil entries stand for closed descriptors
	}
}
