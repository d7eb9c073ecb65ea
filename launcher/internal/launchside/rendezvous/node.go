package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// Local makes the job that runs this host's own ranks, for an assignment that has been
// checked. The caller calls done once that job has run.
type Local func(Assignment) (j *job.Job, done func(), err error)

// Node is one process's side of the rendezvous. Only one goroutine may use it.
type Node struct {
	config Config
	conn   *wire.Conn
	proven bool
	// server is set for the node that runs in the server's own process. Its user gets messages
	// from the job itself, so it shows no notices.
	server *Server
	local  Local
	log    zerolog.Logger

	// running is nil while no rank runs. condition is what the last local job saw of this
	// host.
	running   *localJob
	condition outcome.Condition
	// finish is the server's call that waits for the local job to end, or 0.
	finish uint32
	// result is set once the node is leaving, and only waits for its local job to end.
	result *Result
	// releaseHost gives up the claim that keeps a second copy off this host.
	releaseHost func()
	// responder is nil outside a test of the network. endCheck stops this node's dialling.
	responder *netprobe.Responder
	endCheck  func()
}

// Result is the status with which a node exits, and its last message.
type Result struct {
	Status  int
	Message string
}

func newNode(c Config, l link) *Node {
	n := &Node{config: c, conn: wire.NewConn(l), proven: l.proven, endCheck: func() {}, releaseHost: func() {}}
	n.conn.Send(wire.NewHello())
	go n.conn.KeepAlive(heartbeat, func() bool { return false })
	return n
}

// Run carries out the server's assignments until the job has ended, or this process must leave
// it. When it returns, none of this host's ranks is left.
func (n *Node) Run(local Local, signals <-chan os.Signal, log zerolog.Logger) Result {
	n.local, n.log = local, log
	defer n.releaseHost()
	defer n.endNetworkTest()
	frames := make(chan wire.Frame)
	go func() {
		defer close(frames)
		for {
			frame, err := n.conn.Receive()
			if err != nil {
				return
			}
			frames <- frame
		}
	}()
	for incoming := frames; n.result == nil || n.running != nil; {
		var ended <-chan *outcome.Attempt
		if n.running != nil {
			ended = n.running.ended
		}
		select {
		case frame, open := <-incoming:
			if !open {
				incoming = nil
				n.lost()
			} else if err := n.obey(frame); err != nil {
				n.conn.Fail(err)
				incoming = nil // whatever else it has sent
				n.lost()
			}
		case received := <-signals:
			sig, _ := received.(syscall.Signal)
			n.signalled(sig)
		case last := <-ended:
			n.localEnded(last)
		}
	}
	// The server hangs up once it has read everything before this.
	n.conn.Send(wire.Quit{})
	defer time.AfterFunc(hangUpWait, func() { n.conn.Fail(io.EOF) }).Stop()
	for range frames {
	}
	return *n.result
}

// obey handles every message that a server may send. Any other ends the connection.
func (n *Node) obey(frame wire.Frame) error {
	switch m := frame.Message.(type) {
	case wire.Settings, wire.Credit: // meant for an agent's flow of output
	case DescribeNetwork:
		n.conn.SendCall(frame.Call, n.describeNetwork())
	case netprobe.Request:
		return n.checkNetwork(frame.Call, m)
	case Assignment:
		n.endNetworkTest()
		return n.startLocal(m)
	case wire.Stop:
		switch sig := unix.SignalNum(m.Signal); {
		case m.Grace > 0 && proctree.Stops(sig) && sig != syscall.SIGTERM:
			// This host's own INT may be on its way, and must not count as a second one.
			n.stop(run.Overruled{Status: 128 + int(sig)})
		case m.Grace > 0 && m.Signalled:
			n.stop(run.Signalled{Signal: syscall.SIGTERM})
		default:
			n.stop(run.Overruled{Status: 1, Kill: m.Grace == 0})
		}
	case wire.Signal:
		if sig := unix.SignalNum(m.Name); proctree.ForRanks(sig) {
			n.signalled(sig)
		}
	case wire.Finish:
		n.finish = frame.Call
		n.answerFinish()
	case Notice:
		n.notice(m)
	case inspect.Request:
		if !n.proven {
			return errors.New("it asked to look into this host's ranks, without the secret")
		}
		go func(l *localJob) { n.conn.SendCall(frame.Call, l.inspect(context.Background(), m)) }(n.running)
	default:
		return fmt.Errorf("it sent a %T, which no rendezvous server may", m)
	}
	return nil
}

func (n *Node) startLocal(a Assignment) error {
	within := func(first, count, size int) bool {
		return first >= 0 && size <= hostfile.MaxRanks && first <= size-count && size > 0
	}
	switch {
	case n.running != nil:
		return errors.New("it assigned ranks while the last ones still ran")
	case !within(a.Host, 1, a.Hosts), a.Hosts < n.config.MinHosts, a.Hosts > n.config.MaxHosts, n.config.Static && a.Host != n.config.NodeRank,
		!within(a.FirstRank, n.config.Ranks, a.Size), !within(a.FirstRoleRank, n.config.Ranks, a.RoleSize), a.Attempt < 0,
		!IsName(a.JobID), a.MasterAddr != "" && !IsName(a.MasterAddr), a.MasterPort < 1, a.MasterPort > 65535:
		return errors.New("it sent an assignment that does not fit this host's command line")
	}
	if n.config.Static {
		a.MasterAddr, a.MasterPort = n.config.Host, n.config.Port
	} else if a.MasterAddr == "" {
		a.MasterAddr = n.config.Host
	}
	a.Link, n.condition = ownLink(a.Link), outcome.Condition{}
	j, done, err := n.local(a)
	if err != nil {
		n.notStarted(err.Error())
		return nil
	}
	n.running = runLocal(n, a.FirstID, j, done)
	return nil
}

// notStarted keeps the reason on this host, as it may name files.
func (n *Node) notStarted(why string) {
	n.log.Error().Msg(why)
	for local := range n.config.Ranks {
		n.conn.Send(Ended{Exit: wire.Exit{ID: local, Status: 1, Error: "not started"}})
	}
}

// stop ends the local job, for a reason that the server knows of.
func (n *Node) stop(how run.Input) {
	if n.running != nil {
		n.running.explained.Store(true)
		n.running.job.Tell(how)
	}
}

func (n *Node) leave(status int, message string) {
	if n.result == nil {
		n.result = &Result{status, message}
	}
}

func (n *Node) signalled(sig syscall.Signal) {
	if proctree.ForRanks(sig) {
		if n.running != nil {
			n.running.job.Tell(run.Signalled{Signal: sig})
		}
		return
	}
	name := proctree.SignalName(sig)
	n.conn.Send(wire.Signal{Name: name})
	n.leave(128+int(sig), "stopped by "+name)
	n.stop(run.Signalled{Signal: sig})
}

func (n *Node) lost() {
	why := "the connection failed: " + cause(n.conn.Err()).Error()
	if err := n.conn.Err(); errors.Is(err, wire.ErrSilent) {
		why = fmt.Sprintf("it was silent for %v", heartbeat.Timeout)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		why = "it closed the connection"
	}
	n.leave(1, fmt.Sprintf("lost %s, and so the job: %s", n.config.serverName(), why))
	n.stop(run.Cancelled{Why: why})
}

func (n *Node) notice(m Notice) {
	const longest = 4 << 10
	switch text := m.Text[:min(len(m.Text), longest)]; {
	case m.Last:
		if m.Status < 0 || m.Status > 255 {
			m.Status = 1
		}
		n.leave(m.Status, text)
		n.stop(run.Overruled{Status: 1})
	case n.server != nil:
	case n.running != nil:
		n.running.job.Log.Warn().Msg(text) // clear of the ranks' lines
	default:
		n.log.Info().Msg(text)
	}
}

// localEnded reports the ranks of which the server has not heard.
func (n *Node) localEnded(last *outcome.Attempt) {
	l, e := n.running, last.Ending
	n.running, n.condition = nil, last.Conditions[LocalHost]
	defer n.answerFinish()
	if e == nil {
		return
	}
	why := strings.ReplaceAll(e.Headline(), LocalHost+": ", "")
	switch {
	case e.Kind == outcome.NotStarted && len(last.Ranks) == 0:
		n.notStarted(why)
	case e.Kind == outcome.NotStarted:
		n.log.Error().Msg(why)
	case len(last.Ranks) == 0 && l.explained.Load():
		for local := range n.config.Ranks {
			n.conn.Send(Ended{Exit: wire.Exit{ID: local, Status: 128 + int(syscall.SIGTERM), Stopped: true}})
		}
	case e.Kind == outcome.OutputFailed || l.reported < n.config.Ranks:
		// No rank's exit tells of this, and another attempt would fare no better.
		if n.result == nil && n.server != nil {
			n.server.job.Tell(run.Overruled{Status: e.Status, Why: why})
		}
		n.leave(e.Status, why)
	}
}

func (n *Node) answerFinish() {
	if n.finish == 0 || n.running != nil || n.result != nil {
		return
	}
	if !n.proven {
		n.condition = outcome.Condition{}
	}
	n.conn.SendCall(n.finish, n.condition)
	n.finish = 0
}
