package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// deadAfter is how long a launcher that cannot be reached may leave its record alone.
const deadAfter = 8 * record.Heartbeat

// errCutOff is a connection that ended before its answer did.
var errCutOff = errors.New("the connection to its launcher broke")

// A client puts requests to the launchers in a store.
type client struct {
	store record.Store
	// environ is for logging in. A proxy has none, and logs in nowhere.
	environ []string
}

// ask gets an answer from the launcher's port, from a login on its machine, or failing
// both from its files. It passes all but the last reply to hear. An error is hear's own,
// errCutOff, or a file's.
//
// A refused connection does not show that a launcher is dead, as a firewall or another
// network namespace refuses too. Only its process does, or a record that has gone quiet.
func (c client) ask(ctx context.Context, r record.Record, q request, hear func(reply) error) (reply, error) {
	var dialErr error
	var runs, known bool
	if !r.Over() {
		conn, err := r.Key.Dial(ctx)
		if err == nil {
			return c.exchange(ctx, r, conn, q, hear)
		}
		// The process is looked at first, because it makes its record final before it exits.
		dialErr = err
		runs, known = launcherRuns(r, dialErr)
		r = c.reload(r)
	}
	mayLogIn := c.environ != nil && (r.Copy || !known && !r.Key.Here())
	switch {
	case r.Over() && (!r.Copy || q.Question != askLogs && q.Question != askRemove):
	case mayLogIn:
		return c.askByLogin(ctx, r, q, hear, dialErr)
	case runs:
		r.State, r.Message = record.Unreachable, fmt.Sprintf("its launcher, pid %d on %s, exists but does not answer (%v); "+
			"it may be suspended, or in another network namespace", r.PID, r.Launcher, dialErr)
	case known:
		r = stale(r)
		if r.Process.Space != "" {
			_ = c.store.Save(r) // This tells the other machines, which cannot see the process.
		}
	default:
		r = c.judgeByAge(r, fmt.Sprintf("its launcher on %s does not answer (%v)", r.Launcher, dialErr))
	}
	return c.fromFiles(r, q, hear)
}

// launcherRuns is like lineage.Process.Runs, and also takes a record that has only a pid.
func launcherRuns(r record.Record, dialErr error) (runs, known bool) {
	if r.Process.Space != "" {
		return r.Process.Runs()
	}
	return false, r.Key.Here() && errors.Is(dialErr, transport.ErrNoListener) && !lineage.Exists(r.PID)
}

func (c client) askByLogin(ctx context.Context, r record.Record, q request, hear func(reply) error, dialErr error) (reply, error) {
	stream, hangUp, err := c.startProxy(ctx, r.Login)
	if err == nil {
		defer hangUp()
		return c.exchange(ctx, r, stream, proxyRequest{r.Store, r.ID, q}, hear)
	}
	r = c.reload(r)
	if r.Over() && r.Copy {
		return reply{}, fmt.Errorf("its record and output are on %s: %w", r.Launcher, err)
	}
	r = c.judgeByAge(r, fmt.Sprintf("its launcher on %s does not answer (%v), nor can gorun log in there (%v)", r.Launcher, dialErr, err))
	return c.fromFiles(r, q, hear)
}

// judgeByAge gives the state of a job whose launcher cannot be seen. The result is not
// saved, since the launcher may yet come back.
func (c client) judgeByAge(r record.Record, why string) record.Record {
	switch {
	case r.Over():
	case !r.Copy && c.store.Now().Sub(r.Written) > deadAfter:
		return stale(r)
	default:
		r.State, r.Message = record.Unreachable, why
	}
	return r
}

func stale(r record.Record) record.Record {
	r.State, r.Message = record.Stale, fmt.Sprintf("its launcher, pid %d on %s, was killed or lost its machine, which ends a job", r.PID, r.Launcher)
	return r
}

// reload finds the verdict of a job that has ended since its record was read.
func (c client) reload(r record.Record) record.Record {
	now, err := c.store.Load(r.ID)
	if errors.Is(err, fs.ErrNotExist) {
		return forgotten(r)
	} else if err != nil {
		return r
	}
	return now
}

// forgotten is a job whose record has gone, as when the history is off.
func forgotten(r record.Record) record.Record {
	r.State, r.Detached, r.Transient, r.Message = record.Ended, false, true, "nothing is kept of it"
	return r
}

func (c client) fromFiles(r record.Record, q request, hear func(reply) error) (last reply, err error) {
	switch {
	case r.Copy:
	case q.Question == askRemove && r.Over():
		err = c.store.Delete(r.ID)
		last.Done = err == nil
	case q.Question == askLogs && (r.Detached || r.Version > 1 && !r.Transient):
		_, err = c.store.Log(r.ID).Read(q.From, q.Last, func(chunk record.Chunk) error { return hear(reply{Output: &chunk}) })
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
			if r.LogBytes > 0 || r.Detached {
				err = hear(reply{Output: new(record.Gap(q.From))})
			}
		}
		last.Done = r.Over()
	}
	last.Job, last.Details = &r.Job, r.Details
	return last, err
}

func (c client) exchange(ctx context.Context, r record.Record, stream io.ReadWriteCloser, first any, hear func(reply) error) (reply, error) {
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	defer func() { _ = stream.Close() }()
	talk := wire.NewTalk(stream)
	if talk.Send(first) != nil {
		return reply{}, errCutOff
	}
	for {
		var next reply
		// The time that hear takes, as under a pager, does not count.
		giveUp := time.AfterFunc(silence, func() { _ = stream.Close() })
		err := talk.Receive(&next)
		giveUp.Stop()
		switch {
		case err != nil:
			return reply{}, errCutOff
		case next.Job != nil:
			return c.conclude(r, next), nil
		}
		if err := hear(next); err != nil {
			return reply{}, err
		}
	}
}

// conclude completes a last reply, and brings a copy of the record up to date with it.
func (c client) conclude(r record.Record, last reply) reply {
	switch {
	case last.Job.ID != "":
	case last.Refusal != "":
		last.Job, last.Details = &r.Job, r.Details
		return last
	case r.Copy:
		last.Job, last.Details = new(forgotten(r).Job), r.Details
	default:
		// The login may have led past the launcher's container, or to a machine of the same name.
		r = c.judgeByAge(c.reload(r), fmt.Sprintf("its launcher does not answer, and a login to %s finds no record of it", r.Launcher))
		last.Job, last.Details = &r.Job, r.Details
	}
	if r.Copy && !r.Over() && last.Job.State != record.Unreachable {
		r.Job, r.Details = *last.Job, last.Details
		r.Detached = true   // A job that is forgotten says otherwise.
		_ = c.store.Save(r) // If this fails, the next command asks again.
	}
	return last
}
