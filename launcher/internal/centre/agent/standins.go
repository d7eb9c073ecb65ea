package agent

import (
	"errors"
	"slices"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// standIns holds the stand-ins that have connected to this agent since Listen. The agent's lock
// guards them.
type standIns struct {
	listeners []*task.Listener
	byID      map[int]*standIn
	lastID    int
}

type standIn struct {
	*task.Waiter
	gone bool
}

// listen serves a generation's stand-ins. If the job lists this machine under two
// names, the agent that comes first serves all that come to the common socket.
func (a *Agent) listen(m wire.Listen) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.standIns.listeners, a.standIns.byID = nil, map[int]*standIn{}
	for _, socket := range []string{m.Socket, m.Own} {
		if socket == "" {
			continue
		}
		listener, err := task.Listen(socket)
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		} else if err != nil {
			return err
		}
		a.standIns.listeners = append(a.standIns.listeners, listener)
		go listener.Serve(func(w *task.Waiter) { a.serveStandIn(listener, &standIn{Waiter: w}) })
	}
	return nil
}

func (a *Agent) serveStandIn(listener *task.Listener, s *standIn) {
	if s.Passed != 0 {
		a.takeStandIn(s.Waiter)
		return
	}
	a.mu.Lock()
	if !slices.Contains(a.standIns.listeners, listener) {
		a.mu.Unlock()
		closeAll(s.Files)
		return // its generation is over
	}
	a.standIns.lastID++
	a.standIns.byID[a.standIns.lastID] = s
	a.conn.Send(wire.Claim{ID: a.standIns.lastID, Rank: s.Rank, Host: s.Host, Command: s.Command})
	a.mu.Unlock()
	a.watchStandIn(s)
}

func (a *Agent) watchStandIn(s *standIn) {
	s.Wait(func(sig syscall.Signal) { a.signalled(sig, fromStandIn) })
	a.mu.Lock()
	defer a.mu.Unlock()
	s.gone = true
	for _, p := range a.current.running(nil) {
		if p.standIn == s && !p.stopped {
			a.conn.Send(wire.Abandoned{ID: p.id})
		}
	}
}

func (a *Agent) release(m wire.Release) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.standIns.byID[m.Claim]; s != nil && m.FilesOnly {
		s.CloseFiles()
	} else if s != nil {
		s.Release(m.Status)
	}
}

// close needs the agent's lock.
func (s *standIns) close() {
	for _, listener := range s.listeners {
		listener.Close()
	}
	for _, waiting := range s.byID {
		closeAll(waiting.Files) // those that no rank has taken
	}
	s.listeners, s.byID = nil, nil
}

// takeStandIn takes a stand-in that another agent has passed on, as into a container.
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
