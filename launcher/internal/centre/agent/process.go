package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/stdin"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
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
	// gone is closed when it has exited, or could not be started.
	gone chan struct{}
	// relayed, if not nil, is closed after the rank's last request to a tool's PMI server.
	relayed  chan struct{}
	oomKills int

	// pid is 0, and pipes is empty, until it has started.
	pid   int
	pipes []*pipe
	// pending is the signal that it should have had while it was being started.
	pending syscall.Signal
	// owed are the other signals that came meanwhile, such as USR1, which do not stop it.
	owed []syscall.Signal
	// stopped is set when it is meant to end.
	stopped, exited bool
	// open counts its pipes that have not ended.
	open int
}

// spawn starts p. It takes over the streams, and puts the process's ends in the first three
// of spec.Files, which the caller closes.
func (g *generation) spawn(p *process, spec *proctree.Spec, s Streams) (err error) {
	terminals, err := s.addPipes()
	copy(spec.Files, s.Theirs[:])
	exits, pid := make(chan proctree.Status, 1), 0
	if err == nil {
		pid, err = g.fork(p, *spec, func(status proctree.Status) { exits <- status })
	}
	if err != nil {
		closeAll(s.Ours[:])
		return err
	}
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	p.pid = pid
	if p.pending != 0 {
		g.signalGroup(p, p.pending)
	}
	for _, sig := range p.owed {
		g.agent.tree.Signal(pid, sig)
	}
	g.pump(p, s, terminals)
	piped := p.input != nil && !terminals[0]
	if piped {
		p.input.Start(s.Ours[0], func(n int) { g.agent.conn.Send(wire.InputTaken{ID: p.id, Bytes: n}) })
	} else if !terminals[0] {
		_ = s.Ours[0].Close()
	}
	go func() {
		status := <-exits
		if piped {
			p.input.Stop()
		}
		g.exited(p, status)
		_ = s.Ours[0].Close()
	}()
	return nil
}

// addPipes fills in the streams that are not terminals, and says which are.
func (s *Streams) addPipes() (terminals [standardFiles]bool, err error) {
	for fd := 0; fd < standardFiles && err == nil; fd++ {
		switch {
		case s.Ours[fd] != nil:
			terminals[fd] = true
		case fd == 0:
			s.Theirs[fd], s.Ours[fd], err = os.Pipe()
		default:
			s.Ours[fd], s.Theirs[fd], err = os.Pipe()
		}
	}
	return terminals, err
}

func (g *generation) fork(p *process, spec proctree.Spec, exited func(proctree.Status)) (pid int, _ error) {
	path, problems := hostinfo.CheckProgram(spec.Dir, spec.Args[:1], spec.Env)
	if len(problems) > 0 {
		return 0, errors.New(problems[0].What)
	}
	spec.Path = path
	tree, err := g.agent.Tree()
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(g.agent.hooks, func(h Hook) bool { return h.Spawn != nil }); i >= 0 && p.rank != nil {
		pid, err = g.agent.hooks[i].Spawn(tree, p.rank.Slot, spec, exited)
	} else {
		pid, err = tree.Start(spec, exited)
	}
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		// A script with no #! line is a shell script, as it is to execvp.
		spec.Path, spec.Args = "/bin/sh", append([]string{"sh", path}, spec.Args[1:]...)
		pid, err = tree.Start(spec, exited)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot start %s: %w", path, err)
	}
	return pid, nil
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

// awaitStarts returns when every process that has been asked for has started, or has failed to start.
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
		OutOfMemory: status.Signal == "SIGKILL" && p.outOfMemory()}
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
			g.segments.look() // its neighbours may be about to die too
		}
		if server != nil {
			server.Exited(p.rank.Slot.Rank)
		}
	}
}

// forget drops a process once it has exited and its output has ended.
func (g *generation) forget(p *process) {
	if !p.exited || p.open > 0 {
		return
	}
	delete(g.processes, p.id)
	if len(g.processes) == 0 && p.rank != nil && !p.stopped {
		go g.reportQuiet(wire.Quiet{Ranks: g.ranksAsked})
	}
}

// reportQuiet saves the job's end a round trip, unless the ranks have left a process behind.
func (g *generation) reportQuiet(quiet wire.Quiet) {
	g.examining.RLock()
	defer g.examining.RUnlock()
	if len(g.descendants()) == 0 {
		g.send(quiet)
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

// outOfMemory reports whether the out-of-memory killer has struck since the process started.
func (p *process) outOfMemory() bool {
	kills, _ := procfs.OOMKills()
	return kills > p.oomKills
}
