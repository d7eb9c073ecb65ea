package meeting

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
)

// Local makes the job of this host's own ranks, for a turn that has been checked. It
// also returns what must be called once that job has run.
type Local func(wire.Turn) (j *job.Job, done func(), err error)

// Guest is one process's side of a meeting. One goroutine uses it.
type Guest struct {
	terms  Terms
	conn   *wire.Conn
	proven bool
	// hall is set for the chair's own guest, whose user hears from the job itself.
	hall  *Hall
	local Local
	log   zerolog.Logger

	// turn is nil while no rank runs. condition is what the last one saw of this host.
	turn      *turn
	condition outcome.Condition
	// finish is the chair's call that waits for the turn to end, or 0.
	finish uint32
	// parting is set once the guest only waits for its turn to end.
	parting *Parting
}

// Parting is what a guest exits with, and says.
type Parting struct {
	Status  int
	Message string
}

func newGuest(t Terms, l link, proven bool) *Guest {
	g := &Guest{terms: t, conn: wire.NewConn(l), proven: proven}
	g.conn.Send(wire.NewHello())
	go g.conn.Watch(watch, func() bool { return false })
	return g
}

// Attend takes turns until the job has ended, or this process must leave it. No rank of
// its own is then left.
func (g *Guest) Attend(local Local, signals <-chan os.Signal, log zerolog.Logger) Parting {
	g.local, g.log = local, log
	frames := make(chan wire.Frame)
	go func() {
		defer close(frames)
		for {
			frame, err := g.conn.Receive()
			if err != nil {
				return
			}
			frames <- frame
		}
	}()
	for incoming := frames; g.parting == nil || g.turn != nil; {
		var ended <-chan *outcome.Attempt
		if g.turn != nil {
			ended = g.turn.ended
		}
		select {
		case frame, open := <-incoming:
			if !open {
				incoming = nil
				g.lost()
			} else if err := g.obey(frame); err != nil {
				g.conn.Fail(err)
				incoming = nil // whatever else it has sent
				g.lost()
			}
		case received := <-signals:
			sig, _ := received.(syscall.Signal)
			g.signalled(sig)
		case last := <-ended:
			g.endTurn(last)
		}
	}
	// The chair hangs up once it has read everything before this.
	g.conn.Send(wire.Quit{})
	defer time.AfterFunc(farewell, func() { g.conn.Fail(io.EOF) }).Stop()
	for range frames {
	}
	return *g.parting
}

// obey has all that a chair can ask. Anything else ends the link.
func (g *Guest) obey(frame wire.Frame) error {
	switch m := frame.Message.(type) {
	case wire.Watch, wire.Credit: // meant for an agent's flow of output
	case wire.Turn:
		return g.takeTurn(m)
	case wire.Stop:
		switch sig := unix.SignalNum(m.Signal); {
		case m.Grace > 0 && proctree.Stops(sig) && sig != syscall.SIGTERM:
			// This host's own INT may be on its way, and must not count as a second one.
			g.stop(run.Overruled{Status: 128 + int(sig)})
		case m.Grace > 0 && m.Signalled:
			g.stop(run.Signalled{Signal: syscall.SIGTERM})
		default:
			g.stop(run.Overruled{Status: 1, Kill: m.Grace == 0})
		}
	case wire.Signal:
		if sig := unix.SignalNum(m.Name); proctree.ForRanks(sig) {
			g.signalled(sig)
		}
	case wire.Finish:
		g.finish = frame.Call
		g.answerFinish()
	case wire.Notice:
		g.notice(m)
	case inspect.Request:
		if !g.proven {
			return errors.New("it asked to look into this host's ranks, without the secret")
		}
		go func(t *turn) { g.conn.SendCall(frame.Call, t.inspect(context.Background(), m)) }(g.turn)
	default:
		return fmt.Errorf("it sent a %T, which no chair may", m)
	}
	return nil
}

func (g *Guest) takeTurn(t wire.Turn) error {
	within := func(first, count, size int) bool {
		return first >= 0 && size <= hostfile.MaxRanks && first <= size-count && size > 0
	}
	switch {
	case g.turn != nil:
		return errors.New("it gave a turn during another")
	case !within(t.Host, 1, t.Hosts), t.Hosts < g.terms.MinHosts, t.Hosts > g.terms.MaxHosts, g.terms.Static && t.Host != g.terms.NodeRank,
		!within(t.FirstRank, g.terms.Ranks, t.Size), !within(t.FirstRoleRank, g.terms.Ranks, t.RoleSize), t.Attempt < 0,
		!IsName(t.JobID), t.MasterAddr != "" && !IsName(t.MasterAddr), t.MasterPort < 1, t.MasterPort > 65535:
		return errors.New("it gave a turn that does not fit this host's command line")
	}
	if g.terms.Static {
		t.MasterAddr, t.MasterPort = g.terms.Host, g.terms.Port
	} else if t.MasterAddr == "" {
		t.MasterAddr = g.terms.Host
	}
	g.condition = outcome.Condition{}
	j, done, err := g.local(t)
	if err != nil {
		g.notStarted(err.Error())
		return nil
	}
	g.turn = beginTurn(g, t.FirstID, j, done)
	return nil
}

// notStarted keeps the reason on this host, as it may name files.
func (g *Guest) notStarted(why string) {
	g.log.Error().Msg(why)
	for local := range g.terms.Ranks {
		g.conn.Send(wire.Ended{Exit: wire.Exit{ID: local, Status: 1, Error: "not started"}})
	}
}

// stop ends the turn, for a reason that the chair knows of.
func (g *Guest) stop(how run.Input) {
	if g.turn != nil {
		g.turn.explained.Store(true)
		g.turn.job.Tell(how)
	}
}

func (g *Guest) part(status int, message string) {
	if g.parting == nil {
		g.parting = &Parting{status, message}
	}
}

func (g *Guest) signalled(sig syscall.Signal) {
	if proctree.ForRanks(sig) {
		if g.turn != nil {
			g.turn.job.Tell(run.Signalled{Signal: sig})
		}
		return
	}
	name := proctree.SignalName(sig)
	g.conn.Send(wire.Signal{Name: name})
	g.part(128+int(sig), "stopped by "+name)
	g.stop(run.Signalled{Signal: sig})
}

func (g *Guest) lost() {
	why := "the connection failed: " + cause(g.conn.Err()).Error()
	if err := g.conn.Err(); errors.Is(err, wire.ErrSilent) {
		why = fmt.Sprintf("it was silent for %v", watch.Timeout)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		why = "it closed the connection"
	}
	g.part(1, fmt.Sprintf("lost %s, and so the job: %s", g.terms.chairName(), why))
	g.stop(run.Cancelled{Why: why})
}

func (g *Guest) notice(m wire.Notice) {
	const longest = 4 << 10
	switch text := m.Text[:min(len(m.Text), longest)]; {
	case m.Last:
		if m.Status < 0 || m.Status > 255 {
			m.Status = 1
		}
		g.part(m.Status, text)
		g.stop(run.Overruled{Status: 1})
	case g.hall != nil:
	case g.turn != nil:
		g.turn.job.Log.Warn().Msg(text) // clear of the ranks' lines
	default:
		g.log.Info().Msg(text)
	}
}

// endTurn accounts for the ranks of which the chair has not heard.
func (g *Guest) endTurn(last *outcome.Attempt) {
	t, e := g.turn, last.Ending
	g.turn, g.condition = nil, last.Conditions[LocalHost]
	defer g.answerFinish()
	if e == nil {
		return
	}
	why := strings.ReplaceAll(e.Headline(), LocalHost+": ", "")
	switch {
	case e.Kind == outcome.NotStarted && len(last.Ranks) == 0:
		g.notStarted(why)
	case e.Kind == outcome.NotStarted:
		g.log.Error().Msg(why)
	case len(last.Ranks) == 0 && t.explained.Load():
		for local := range g.terms.Ranks {
			g.conn.Send(wire.Ended{Exit: wire.Exit{ID: local, Status: 128 + int(syscall.SIGTERM), Stopped: true}})
		}
	case e.Kind == outcome.OutputFailed || t.reported < g.terms.Ranks:
		// No rank's exit tells of this, and another turn would fare no better.
		if g.parting == nil && g.hall != nil {
			g.hall.job.Tell(run.Overruled{Status: e.Status, Why: why})
		}
		g.part(e.Status, why)
	}
}

func (g *Guest) answerFinish() {
	if g.finish == 0 || g.turn != nil || g.parting != nil {
		return
	}
	if !g.proven {
		g.condition = outcome.Condition{}
	}
	g.conn.SendCall(g.finish, g.condition)
	g.finish = 0
}
