package agent

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// window is the launcher's allowance for output. With none left the ranks'
// pipes fill, so a slow reader slows the ranks while heartbeats still pass.
type window struct {
	mu      sync.Mutex
	changed sync.Cond
	free    int
	sent    int64
	closed  bool
}

func (w *window) give(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free += n
	w.changed.Broadcast()
}

// take waits for room, unless the pipe is being flushed. It may overdraw, so that
// a chunk never has to be split.
func (w *window) take(n int, from *pipe) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.free <= 0 && !w.closed && from.flushes == nil {
		w.changed.Wait()
	}
	w.free -= n
	w.sent += int64(n)
}

func (w *window) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.changed.Broadcast()
}

func (w *window) state() (sent int64, exhausted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sent, w.free <= 0 && !w.closed
}

// pipe is a process's stdout or stderr. The window's lock guards it.
type pipe struct {
	file *os.File
	// terminal says that it is a pseudo-terminal. prompted is the Prompted of its Streams.
	terminal bool
	prompted func()
	// flushes are closed when what the pipe held at the time has been sent.
	flushes []chan struct{}
	// last says that the pipe is to be closed after that, and ended says that it has been closed.
	last, ended bool
}

// pump sends what p prints until both its pipes end. The agent's lock is held.
func (g *generation) pump(p *process, s Streams, terminals [standardFiles]bool) {
	a := g.agent
	for fd := 1; fd < standardFiles; fd++ {
		p.pipes = append(p.pipes, &pipe{file: s.Ours[fd], terminal: terminals[fd], prompted: s.Prompted})
	}
	p.open = len(p.pipes)
	if p.rank != nil {
		g.printing.Add(len(p.pipes) + 1) // and one for its Exit
	}
	for i, from := range p.pipes {
		go func() {
			a.copy(wire.Output{ID: p.id, Stderr: i == 1}, from)
			a.mu.Lock()
			defer a.mu.Unlock()
			p.open--
			if p.open == 0 {
				a.conn.Send(wire.Output{ID: p.id})
				g.forget(p)
			}
			if p.rank != nil {
				g.printing.Done()
			}
		}()
	}
}

// flush returns when all that p has printed so far has been sent, whatever the
// window. So the launcher has a rank's last words when it hears of its failure,
// however slow the console is.
func (g *generation) flush(p *process) {
	g.agent.mu.Lock()
	pipes := p.pipes
	g.agent.mu.Unlock()
	for _, from := range pipes {
		flushed := make(chan struct{})
		if g.agent.window.interrupt(from, func() { from.flushes = append(from.flushes, flushed) }) {
			<-flushed
		}
	}
}

// interrupt makes a change to a pipe that has not ended, and wakes the goroutine that copies it.
func (w *window) interrupt(from *pipe, change func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !from.ended {
		change()
		_ = from.file.SetReadDeadline(time.Unix(1, 0)) // it is open, and a pipe
		w.changed.Broadcast()
	}
	return !from.ended
}

// copy runs to the pipe's end, or until it is told to take what the pipe holds and
// stop: a process that is not ours may keep it open for good.
func (a *Agent) copy(output wire.Output, from *pipe) {
	const chunk = 64 << 10
	w := &a.window
	buffer := make([]byte, 1024) // most ranks print little, and there may be hundreds
	send := func(n int) {
		output.Data = buffer[:n]
		w.take(n, from)
		a.conn.Send(output)
		if from.prompted != nil && buffer[n-1] != '\n' {
			from.prompted()
		}
		if n == len(buffer) && n < chunk {
			buffer = make([]byte, chunk)
		}
	}
	for ended := false; !ended; {
		n, err := from.file.Read(buffer)
		if n > 0 {
			send(n)
			continue
		}
		w.mu.Lock()
		_ = from.file.SetReadDeadline(time.Time{})
		flushes := len(from.flushes)
		ended = from.last || !errors.Is(err, os.ErrDeadlineExceeded)
		w.mu.Unlock()
		// A child that goes on printing must not keep this from ending.
		for left := from.unread(); left > 0; left -= n {
			n = readNow(from.file, buffer[:min(left, len(buffer))])
			if n <= 0 {
				break
			}
			send(n)
		}
		w.mu.Lock()
		from.ended = ended
		if ended {
			flushes = len(from.flushes)
		}
		for _, flushed := range from.flushes[:flushes] {
			close(flushed)
		}
		from.flushes = append([]chan struct{}(nil), from.flushes[flushes:]...)
		w.mu.Unlock()
	}
	_ = from.file.Close()
}

// readNow reads without waiting, and whatever the file's deadline.
func readNow(file *os.File, buffer []byte) (n int) {
	raw, _ := file.SyscallConn()
	_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
	return n
}

// unread returns how many bytes wait to be read. A terminal counts only the first of its
// buffers, so for a terminal the result is more than all of its buffers can hold.
func (from *pipe) unread() (n int) {
	if from.terminal {
		return 256 << 10
	}
	raw, _ := from.file.SyscallConn()
	_ = raw.Control(func(fd uintptr) { n = proctree.Unread(int(fd)) })
	return n
}
