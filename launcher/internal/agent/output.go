package agent

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/wire"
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

// take may overdraw, so that a chunk never has to be split.
func (w *window) take(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.free <= 0 && !w.closed {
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

// pump sends what p prints until both its pipes end.
func (a *Agent) pump(p *process) {
	var open atomic.Int32
	open.Store(int32(len(p.outputs)))
	for i, pipe := range p.outputs {
		if p.isRank() {
			a.pumps.Add(1)
		}
		go func() {
			a.copy(wire.Output{ID: p.ID, Stderr: i == 1}, pipe)
			if open.Add(-1) == 0 {
				a.conn.Send(wire.Output{ID: p.ID})
			}
			if p.isRank() {
				a.pumps.Done()
			}
		}()
	}
}

// copy runs to the pipe's end or, once its deadline has passed, takes what it
// holds and stops: a process that is not ours may keep it open for good.
func (a *Agent) copy(output wire.Output, pipe *os.File) {
	const pipeCapacity = 64 << 10
	defer func() { _ = pipe.Close() }()
	buffer := make([]byte, 1024) // most ranks print little, and there may be hundreds
	for last := false; !last; {
		n, err := pipe.Read(buffer)
		if last = errors.Is(err, os.ErrDeadlineExceeded); last {
			buffer = make([]byte, pipeCapacity)
			raw, _ := pipe.SyscallConn()
			_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
		}
		if n <= 0 {
			return
		}
		output.Data = buffer[:n]
		a.window.take(n)
		a.conn.Send(output)
		if n == len(buffer) && n < pipeCapacity {
			buffer = make([]byte, pipeCapacity)
		}
	}
}
