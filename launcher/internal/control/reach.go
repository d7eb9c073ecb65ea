package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/gorun/gorun/launcher/internal/record"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// VisitRole is the argument that makes gorun pass a request on, on a launcher's machine.
const VisitRole = "_visit"

const (
	loginWait = 15 * time.Second
	// deadAfter is how long a launcher that cannot be reached may leave its record alone.
	deadAfter = 8 * record.Pulse
)

// errCutOff is a connection that ended before its answer did.
var errCutOff = errors.New("the connection to its launcher broke")

// A caller puts requests to the launchers in a store.
type caller struct {
	store record.Store
	// environ is for logging in. A visitor has none, and goes no further.
	environ []string
}

// A visit is the first thing that a visitor is told.
type visit struct {
	Store   record.Store
	ID      string
	Request request
}

// ask gets an answer from the job's door, from a login on its machine, or failing both
// from its files. It passes all but the last reply to hear. An error is hear's own,
// errCutOff, or a file's.
func (c caller) ask(ctx context.Context, r record.Record, q request, hear func(reply) error) (reply, error) {
	var knockErr error
	if !r.Over() {
		conn, err := r.Key.Knock(ctx)
		if knockErr = err; err == nil {
			return c.exchange(r, conn, q, hear)
		}
		r = c.reload(r)
	}
	shut := errors.Is(knockErr, transport.ErrShut)
	switch {
	case r.Over() && (!r.Copy || q.Question != askLogs):
	case r.Key.Here() && shut:
		r.State, r.Message = record.Stale, died(r)
		_ = c.store.Save(r) // or it is found out again
	case r.Key.Here() || c.environ == nil:
		r.State, r.Message = record.Unreachable, fmt.Sprintf("its launcher, pid %d on %s, may be suspended (%v)", r.PID, r.Launcher, knockErr)
	default:
		stream, hangUp, err := c.logIn(ctx, r.Login)
		if err == nil {
			defer hangUp()
			return c.exchange(r, stream, visit{r.Store, r.ID, q}, hear)
		}
		switch r = c.reload(r); {
		case r.Over() && r.Copy:
			return reply{}, fmt.Errorf("its output is on %s: %w", r.Launcher, err)
		case r.Over():
		case shut || !r.Copy && time.Since(r.Written) > deadAfter:
			r.State, r.Message = record.Stale, died(r)
		default:
			r.State, r.Message = record.Unreachable, fmt.Sprintf("its launcher on %s does not answer (%v), nor can gorun log in there (%v)", r.Launcher, knockErr, err)
		}
	}
	return c.fromFiles(r, q, hear)
}

func died(r record.Record) string {
	return fmt.Sprintf("its launcher, pid %d on %s, was killed or lost its machine, which ends a job", r.PID, r.Launcher)
}

// reload finds the verdict of a job that has ended since its record was read.
func (c caller) reload(r record.Record) record.Record {
	now, err := c.store.Load(r.ID)
	if errors.Is(err, fs.ErrNotExist) {
		return forgotten(r)
	} else if err != nil {
		return r
	}
	return now
}

// forgotten is a job whose record has gone, as a foreground job's does when it ends.
func forgotten(r record.Record) record.Record {
	r.State, r.Detached, r.Message = record.Ended, false, "nothing is kept of it"
	return r
}

func (c caller) fromFiles(r record.Record, q request, hear func(reply) error) (last reply, err error) {
	if q.Question == askLogs && r.Detached && !r.Copy {
		_, err = c.store.Log(r.ID).Read(q.From, q.Last, func(chunk record.Chunk) error { return hear(reply{Output: &chunk}) })
		last.Done = r.Over()
	}
	last.Job = &r.Job
	return last, err
}

func (c caller) logIn(ctx context.Context, login record.Login) (io.ReadWriteCloser, func(), error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	config := login.Config()
	config.Self, config.Environ, config.Role, config.Once = self, c.environ, VisitRole, true
	dialer, err := transport.New(config)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, loginWait)
	defer cancel()
	stream, err := dialer.Dial(ctx, login.Host, nil)
	if err != nil {
		dialer.Close()
	}
	return stream, dialer.Close, err
}

func (c caller) exchange(r record.Record, stream io.ReadWriteCloser, first any, hear func(reply) error) (reply, error) {
	defer func() { _ = stream.Close() }()
	talk := wire.NewTalk(stream)
	for err := talk.Send(first); err == nil; {
		var next reply
		// The time that hear takes, as under a pager, does not count.
		giveUp := time.AfterFunc(silence, func() { _ = stream.Close() })
		err = talk.Receive(&next)
		giveUp.Stop()
		switch {
		case err != nil:
		case next.Job == nil:
			if err := hear(next); err != nil {
				return reply{}, err
			}
		case next.Job.ID == "":
			return reply{Job: new(forgotten(r).Job), Refusal: next.Refusal}, nil
		default:
			if r.Copy && !r.Over() && next.Job.State != record.Unreachable {
				r.Job = *next.Job
				_ = c.store.Save(r) // or the next command asks again
			}
			return next, nil
		}
	}
	return reply{}, errCutOff
}

// Visit plays VisitRole on a stream. It asks as "gorun job" would on this machine, and
// passes the replies back.
func Visit(stream io.ReadWriter) error {
	if _, err := io.WriteString(stream, transport.Greeting); err != nil {
		return err
	}
	talk := wire.NewTalk(stream)
	var v visit
	if err := talk.Receive(&v); err != nil {
		return err
	}
	respond(talk, func(ctx context.Context, send func(reply) error) reply {
		r, err := v.Store.Load(v.ID)
		if errors.Is(err, fs.ErrNotExist) {
			return reply{Job: &record.Job{}}
		}
		var last reply
		if err == nil {
			last, err = caller{store: v.Store}.ask(ctx, r, v.Request, send)
		}
		if err != nil && !errors.Is(err, errCutOff) {
			return reply{Job: &r.Job, Refusal: err.Error()}
		}
		return last // with no Job it is a beat, and the caller is cut off too
	})
	return nil
}
