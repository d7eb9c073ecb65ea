package agent

import (
	"net"
	"os"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
)

// catchAborts takes over the socket to a tool's PMI server, and returns the one
// that the rank gets in its place.
func (g *generation) catchAborts(p *process, socket *os.File) (*os.File, error) {
	// Closing a File would not end a blocked read, and Hydra watches for the close.
	server, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		_ = server.Close()
		return nil, err
	}
	_ = socket.Close()
	p.relayed = make(chan struct{})
	go func() {
		defer close(p.relayed)
		pmi.Relay(ours, server, g.segments.look, func(status int, why string) {
			g.beforeAbort(p)
			g.send(wire.Aborted{ID: p.id, Status: status, Why: why})
		})
	}()
	return theirs, nil
}

// beforeAbort sends the library's message first, which tells whether the abort
// only echoes another rank's failure.
func (g *generation) beforeAbort(p *process) {
	g.flush(p)
	g.segments.look()
}

// awaitAbort keeps an exit from overtaking an abort: MPI_Abort may return, and the
// program then exit 0. Slurm's PMI-2 library exits 1, whatever the abort's code.
// The limit is for a child that keeps the socket open.
func (p *process) awaitAbort() {
	if p.relayed != nil {
		select {
		case <-p.relayed:
		case <-time.After(leftoverOutput):
		}
	}
}
