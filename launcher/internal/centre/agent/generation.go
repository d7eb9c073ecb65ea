package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// The variables that every process of the job has.
const (
	jobVariable = "GORUN_JOB_ID"
	// markVariable finds an agent's processes once the agent itself has been killed.
	markVariable = "GORUN_AGENT_ID"
)

var errNoSetup = errors.New("the agent has had no Setup")

// generation is one start of the ranks on this host, with their servers and tools.
// The agent's lock guards it.
type generation struct {
	agent *Agent
	// site and relay are set before the generation becomes current.
	site  *site.Host
	relay *gloo.Relay
	pmi   *pmi.Server
	// open is cancelled once the generation's servers must send nothing more.
	open  context.Context
	close context.CancelFunc

	// processes are those that run or still have output, by id.
	processes map[int]*process
	// ranksAsked counts the ranks that the launcher has asked for.
	ranksAsked int
	// lastStart, if not nil, is closed when no process is waiting to be started.
	lastStart chan struct{}
	// printing counts the ranks that have not exited, and their pipes that have not ended.
	printing sync.WaitGroup
	segments segments
	// examining is held for reading while a hook looks at the generation. It needs no other lock.
	examining sync.RWMutex

	ending
}

func (a *Agent) newGeneration() *generation {
	g := &generation{agent: a, processes: map[int]*process{}, ending: ending{had: map[int]syscall.Signal{}, workers: map[int]int{}}}
	g.open, g.close = context.WithCancel(context.Background())
	g.segments = segments{dir: sharedMemory, guard: a.host.Guard, processes: g.descendants}
	return g
}

// setUp checks the host, and makes a new generation current.
func (a *Agent) setUp(m wire.Setup) (site.Report, error) {
	a.generation().retire()
	g := a.newGeneration()
	host, report, err := site.Open(a.Environ(), m.Request)
	if err != nil {
		return report, err
	}
	// The rendezvous is served on every backend: a Horovod that has only Gloo, and
	// that no inspection saw, would otherwise run as jobs of one rank.
	g.site = host
	g.relay, err = gloo.ListenRelay(func(data []byte) { g.send(wire.Rendezvous{Data: data}) })
	if err != nil {
		host.Close()
		return report, fmt.Errorf("serving the rendezvous: %w", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.current = g
	return report, nil
}

// retire gives up what a finished generation still holds.
func (g *generation) retire() {
	g.examining.Lock()
	defer g.examining.Unlock()
	g.agent.tell(func(h Hook) func() { return h.Retire })
	g.closeServers()
}

// send passes on a message of the generation's servers. None can follow the reply
// to Finish, where the next generation would take it for its own.
func (g *generation) send(message any) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	if g.open.Err() == nil {
		g.agent.conn.Send(message)
	}
}

func (g *generation) closeServers() {
	g.agent.mu.Lock()
	open := g.open.Err() == nil && g.site != nil
	g.close()
	g.agent.mu.Unlock()
	if open {
		_ = g.relay.Close() // its clients have gone
		g.site.Close()
	}
}

func (g *generation) toRelay(data []byte) error {
	if g.relay == nil {
		return errNoSetup
	}
	return g.relay.Receive(data)
}

// toPMI needs no lock, as the goroutine that calls it is the one that sets pmi.
func (g *generation) toPMI(data []byte) error {
	if g.pmi == nil {
		return errors.New("unexpected PMI message")
	}
	return g.pmi.Receive(data)
}

func exchange(m wire.Exchange) (wire.Reply, error) {
	deadline := time.Now().Add(m.Timeout)
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", "127.0.0.1:"+strconv.Itoa(m.Port))
	if err != nil {
		return wire.Reply{}, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(deadline)
	if _, err := conn.Write(m.Data); err != nil {
		return wire.Reply{}, err
	}
	answer, err := io.ReadAll(io.LimitReader(conn, int64(m.Limit)))
	return wire.Reply{Data: answer}, err
}
