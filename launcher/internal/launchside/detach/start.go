package detach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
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
	// Hand watches for silence. The launcher does not, as it must outlast an outage or a suspended terminal.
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

// A Watch says how Hand follows a start.
type Watch struct {
	// Stderr takes the launcher's messages.
	Stderr io.Writer
	// Recorded is called as soon as the job has a record, and again once its ranks have started.
	Recorded func(record.Record)
	// Silence is how long the launcher may go unheard.
	Silence time.Duration
	// Signal returns the one with which to stop the job, once Hand's context has ended.
	Signal func() syscall.Signal
}

// A Result is what is known of a start.
type Result struct {
	// Record is the last that the launcher sent, if any. Withdrawn says that the caller is to replace it.
	Record    *record.Record
	Withdrawn bool
	// Started says that every rank has started. If not, the job has ended with Status.
	Started bool
	Status  int
}

// Hand gives the launcher its order, whose type must be known to package wire, and waits until the ranks have
// started or the job has ended. Ending ctx stops the job. An error says why the launcher was lost, or is
// the cause of giveUp. The job may then be running.
func (l *Launcher) Hand(ctx, giveUp context.Context, order any, w Watch) (result Result, err error) {
	l.Host.Send(order)
	spare := context.AfterFunc(ctx, func() { l.Host.Send(stop{w.Signal()}) })
	defer spare()
	// Silence is counted in ticks, so that the time for which this process was suspended is left out.
	ticks := time.NewTicker(beat)
	defer ticks.Stop()
	patience := max(w.Silence, 4*beat)
	for silent := time.Duration(0); silent <= patience; {
		select {
		case <-giveUp.Done():
			l.Host.HangUp()
			return result, context.Cause(giveUp)
		case <-ticks.C:
			silent += beat
		case <-l.heard.Ready():
			silent = 0
		}
		for _, m := range l.heard.Take() {
			switch {
			case m == nil:
				return result, errors.New("the connection to the launcher broke")
			case m.Recorded != nil || m.Started != nil:
				result.Record = cmp.Or(m.Recorded, m.Started)
				w.Recorded(*result.Record)
				result.Started = m.Started != nil && spare()
				if result.Started {
					return result, nil
				}
			case m.Withdrawn != nil:
				result.Record, result.Withdrawn = m.Withdrawn, true
			case m.Status != nil:
				result.Status = *m.Status
				return result, nil
			case len(m.Text) > 0:
				_, _ = w.Stderr.Write(m.Text) // the terminal may have gone
			}
		}
	}
	l.Host.HangUp()
	return result, fmt.Errorf("the launcher was silent for %v (--host-timeout)", patience)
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

// NewStart sends the record as it stands, and returns a Start whose Reader is yet to be subscribed.
func NewStart(link *Link, look output.Console, record func() record.Record) *Start {
	link.conn.Send(news{Recorded: new(record())})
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
