package agent

import (
	"errors"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// claim is a stand-in that waits here.
type claim struct {
	*task.Waiter
	gone bool
}

// listen serves the job's stand-ins. If the job lists this machine under two
// names, the agent that comes first serves them all.
func (a *Agent) listen(socket string) {
	if socket == "" {
		return
	}
	listener, err := task.Listen(socket)
	if err != nil {
		if !errors.Is(err, syscall.EADDRINUSE) {
			a.conn.Fail(err)
		}
		return
	}
	a.mu.Lock()
	a.cleanups = append(a.cleanups, listener.Close)
	a.mu.Unlock()
	go listener.Serve(func(w *task.Waiter) {
		c := &claim{Waiter: w}
		a.mu.Lock()
		a.claims = append(a.claims, c)
		a.conn.Send(wire.Claim{ID: len(a.claims), Rank: w.Rank, Host: w.Host, Command: w.Command})
		a.mu.Unlock()
		w.Wait(func(sig syscall.Signal) { a.signalled(sig, fromStandIn) })
		a.mu.Lock()
		defer a.mu.Unlock()
		c.gone = true
		// Its launcher meant to kill the rank. MPI_Abort even returns otherwise.
		for _, p := range a.running(nil) {
			if a.claim(p.Claim) == c && !p.stopped {
				a.conn.Send(wire.Abandoned{ID: p.ID})
				a.terminate(p)
			}
		}
	})
}

func (a *Agent) release(m wire.Release) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.claim(m.Claim); c != nil && m.FilesOnly {
		c.CloseFiles()
	} else if c != nil {
		c.Release(m.Status)
	}
}

func (a *Agent) claim(id int) *claim {
	if id < 1 || id > len(a.claims) {
		return nil
	}
	return a.claims[id-1]
}
