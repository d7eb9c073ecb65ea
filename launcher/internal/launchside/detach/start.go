package detach

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/queue"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A Launcher is the way to a launcher that has been started, and is waiting for its order.
type Launcher struct {
	// Host takes the files of --sync, as an agent would.
	Host *fleet.Host

	fleet *fleet.Fleet
	heard listener
}

// listener is a fleet.Observer. After the last news it queues nil.
type listener struct{ *queue.Queue[*news] }

func (l listener) Lost(*fleet.Host, string) { l.Put(nil) }

func (l listener) Received(_ *fleet.Host, frame wire.Frame) error {
	if m, ok := frame.Message.(news); ok {
		l.Put(&m)
	}
	return nil
}

// Dial starts a launcher on a host, which may be this machine.
func Dial(ctx context.Context, config transport.Config, host hostfile.Host, timeout time.Duration, log zerolog.Logger) (*Launcher, error) {
	config.Role = RelayRole
	f, err := fleet.New(config)
	if err != nil {
		return nil, err
	}
	l := &Launcher{fleet: f, heard: listener{queue.New[*news]()}}
	f.LogTo(log)
	f.Observe(l.heard)
	// A launcher sends no heartbeats, as the start must outlast an outage or a suspended terminal.
	limits := &plan.Job{StartTimeout: timeout, HostTimeout: 365 * 24 * time.Hour}
	members, err := f.Ready(ctx, fleet.Want{Plan: limits, Hosts: []hostfile.Host{host}})
	if err != nil {
		l.Close()
		return nil, err
	}
	l.Host = members[0].Host
	return l, nil
}

// Close ends the login. A launcher that has had no order exits.
func (l *Launcher) Close() {
	l.fleet.HangUp()
	l.fleet.Close()
}

// Hand gives the launcher its order, whose type must be known to package wire, and passes its messages
// to stderr. It returns the job's record once the ranks have started, or else the status that the job
// ended with. Ending ctx stops the job.
func (l *Launcher) Hand(ctx context.Context, order any, stderr io.Writer) (*record.Record, int, error) {
	l.Host.Send(order)
	spare := context.AfterFunc(ctx, func() { l.Host.Send(stop{context.Cause(ctx).Error()}) })
	defer spare()
	for {
		<-l.heard.Ready()
		for _, m := range l.heard.Take() {
			switch {
			case m == nil:
				return nil, 0, errors.New("lost the launcher before the ranks had started; gorun job list says whether it lives")
			case m.Started != nil && spare():
				return m.Started, 0, nil
			case m.Status != nil:
				return nil, *m.Status, nil
			}
			_, _ = stderr.Write(m.Text) // the terminal may have gone
		}
	}
}

// Start reports a job's start over a link: gorun's messages as look would show them,
// and then the record.
type Start struct {
	link    *Link
	console event.Reader
	record  func() record.Record
	// attempt is the one in which ranks have been counted.
	attempt, ranks int
	// Began is set once a rank has started, and Done is set once all have started. They may be read
	// after the last event.
	Began, Done bool
}

// NewStart returns a Start whose Reader is yet to be subscribed.
func NewStart(link *Link, look output.Console, record func() record.Record) *Start {
	look.ShowRanks, look.Stdout, look.Stderr = "none", link, link
	return &Start{link: link, console: look.Readers()[0], record: record}
}

// Reader never makes the job wait.
func (s *Start) Reader() event.Reader {
	return event.Reader{Read: s.read, Wants: func(e event.Event) bool {
		_, started := e.(event.RankStarted)
		return started || s.console.Wants(e)
	}}
}

func (s *Start) read(e event.Event) {
	started, ok := e.(event.RankStarted)
	switch {
	case s.Done:
	case !ok:
		s.console.Read(e)
	default:
		if started.Source.Attempt != s.attempt {
			s.attempt, s.ranks = started.Source.Attempt, 0
		}
		s.ranks++
		s.Began, s.Done = true, s.ranks >= started.Source.Slot.Size
		if s.Done {
			s.link.conn.Send(news{Started: new(s.record())})
		}
	}
}
