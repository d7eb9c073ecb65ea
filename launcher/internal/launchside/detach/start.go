package detach

import (
	"context"
	"errors"
	"io"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// Hand gives a launcher its order, and passes its messages to stderr. It returns the
// job's record once the ranks have started, or else the status that the job ended
// with. Ending ctx stops the job.
func Hand(ctx context.Context, stream io.ReadWriter, order any, stderr io.Writer) (*record.Record, int, error) {
	talk := wire.NewTalk(stream)
	err := talk.Send(order)
	spare := context.AfterFunc(ctx, func() { _ = talk.Send(context.Cause(ctx).Error()) })
	defer spare()
	for err == nil {
		var news News
		err = talk.Receive(&news)
		switch {
		case news.Started != nil && spare():
			return news.Started, 0, nil
		case news.Status != nil:
			return nil, *news.Status, nil
		}
		_, _ = stderr.Write(news.Text) // the terminal may have gone
	}
	return nil, 0, errors.New("lost the launcher before the ranks had started; gorun job list says whether it lives")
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
			s.link.Tell(News{Started: new(s.record())})
		}
	}
}
