package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// These bound the launcher's memory, and keep a distant host's link busy.
const (
	putWindow    = 8
	copiesAtOnce = 32
)

// ErrCopy matches the errors of a host that cannot take a snapshot.
var ErrCopy = errors.New("--sync cannot copy the files there")

// Job is the launcher's part in a job's snapshots. It is safe for concurrent use.
type Job struct {
	config *Config
	id     string
	log    zerolog.Logger
	// copying ends with Stop.
	copying context.Context
	stop    context.CancelFunc
	slots   *semaphore.Weighted
	// sent and due count the bytes of the copies that have begun, and received those
	// that have been fetched.
	sent, due, received atomic.Int64
	// steps grows whenever a fetch makes progress.
	steps atomic.Int64
	// relayed and toRelay count the bytes of the latest gather.
	relayed, toRelay atomic.Int64
	// large is set if the tree has more than lookLimit entries.
	large atomic.Bool
	// local has the names of the hosts that are this machine, and so take no part in a relay.
	local sync.Map

	mu     sync.Mutex
	latest *take
	copies map[string]*sharedCopy
	// relays are by a hash of the files that they carry.
	relays map[[sha256.Size]byte]*relay
}

// take is one reading of the user's directory. The rest is set when done is closed.
type take struct {
	done chan struct{}
	*frozen
	err error
}

// sharedCopy is the snapshot of all hosts with one Place.Token. Whichever comes first
// makes the copy, and the next takes over if that fails.
type sharedCopy struct {
	turn *semaphore.Weighted
	// digest is that of the manifest, once the copy is whole. The turn guards it.
	digest string
}

// NewJob reads no file.
func NewJob(config *Config, id string, log zerolog.Logger) *Job {
	j := &Job{config: config, id: id, log: log, slots: semaphore.NewWeighted(copiesAtOnce),
		copies: map[string]*sharedCopy{}, relays: map[[sha256.Size]byte]*relay{}}
	j.copying, j.stop = context.WithCancel(context.Background())
	return j
}

// Take starts to read the user's directory, for all later calls of Bring. If that
// fails, an earlier reading stays in use. If there is no earlier one, failed is called.
func (j *Job) Take(failed func(error)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	last, t := j.latest, &take{done: make(chan struct{})}
	j.latest = t
	go func() {
		defer close(t.done)
		if last != nil {
			<-last.done
		}
		// A spare's copy may still be reading the last one's file, which is therefore
		// left for the garbage collector to close.
		t.frozen, t.err = freeze(j.copying, j.config)
		switch {
		case t.err == nil:
			j.large.Store(len(t.entries) > lookLimit)
			j.log.Debug().Msgf("snapshot %s has %s of %s", t.digest, amount(t.entries), j.config.Dir)
		case j.copying.Err() != nil:
		case last != nil && last.err == nil:
			j.log.Warn().Msgf("the job keeps the files that it had: %v", t.err)
			t.frozen, t.err = last.frozen, nil
		default:
			failed(t.err)
		}
	}()
}

// Stop ends the copies that are under way, and frees the launcher's own.
func (j *Job) Stop() {
	j.stop()
	j.mu.Lock()
	defer j.mu.Unlock()
	if t := j.latest; t != nil {
		go func() {
			<-t.done
			if t.err == nil {
				_ = t.contents.Close()
			}
		}()
	}
}

// Progress describes the copies, for the "waiting for" message.
func (j *Job) Progress() string {
	if due := j.due.Load(); due > 0 {
		return fmt.Sprintf("--sync to copy the files (%s of %s)", visible.Size(j.sent.Load()), visible.Size(due))
	}
	return "--sync to compare the files"
}

// Copy is a whole snapshot on a host.
type Copy struct {
	Place
	*frozen
	// lacksVenv says that the host does not have the user's virtual environment.
	lacksVenv bool
}

// files returns the latest files. A Bring must have succeeded.
func (j *Job) files() *frozen {
	j.mu.Lock()
	t := j.latest
	j.mu.Unlock()
	<-t.done
	return t.frozen
}

// Bring returns once a host has the latest files. Take must have been called.
func (j *Job) Bring(ctx context.Context, host string, call Call) (Copy, error) {
	// A new snapshot gets its token from here. So the host that makes it has the first turn, and
	// can begin the copy without waiting for the answer to its Open.
	request, token := j.config.Open(j.id), rand.Text()
	request.Open.Token = token
	notNew := make(chan struct{})
	result, err := j.takeTurn(ctx, host, call, token, notNew)
	if err != nil {
		return Copy{}, err
	}
	opened, err := j.within(1, call)(ctx, request)
	if err != nil {
		return Copy{}, j.copyError(err)
	}
	j.log.Debug().Msgf("%s: the ranks start in %s", host, opened.Place.Dir)
	if opened.Place.Token != token {
		close(notNew)
		<-result // A Survey that was sent already is answered with the Open, and has done nothing.
		j.mu.Lock()
		delete(j.copies, token)
		j.mu.Unlock()
		result, err = j.takeTurn(ctx, host, call, opened.Place.Token, nil)
		if err != nil {
			return Copy{}, err
		}
	}
	select {
	case <-ctx.Done():
		return Copy{}, context.Cause(ctx)
	case r := <-result:
		if r.err != nil {
			return Copy{}, r.err
		}
		return Copy{opened.Place, r.frozen, opened.LacksVenv}, nil
	}
}

type refreshed struct {
	*frozen
	err error
}

// takeTurn waits until no other host is at work on the snapshot with a token, and starts to refresh it.
// If notNew is set, the token is that of an Open that is yet to be answered, and the caller closes
// notNew if that has made no snapshot.
func (j *Job) takeTurn(ctx context.Context, host string, call Call, token string, notNew <-chan struct{}) (<-chan refreshed, error) {
	j.mu.Lock()
	shared := cmp.Or(j.copies[token], &sharedCopy{turn: semaphore.NewWeighted(1)})
	j.copies[token] = shared
	j.mu.Unlock()
	if err := shared.turn.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	// The copy outlasts ctx. Its host would go on with it anyway, and the next host of
	// the same file system must not begin until then.
	result := make(chan refreshed, 1)
	go func() {
		defer shared.turn.Release(1)
		j.mu.Lock()
		t := j.latest
		j.mu.Unlock()
		survey := Request{Survey: true}
		if notNew != nil {
			survey.IfMade = token
			select {
			case <-t.done:
			case <-notNew:
				close(result)
				return
			}
		}
		err := j.refresh(host, j.within(10, call), shared, t, survey)
		result <- refreshed{t.frozen, err}
	}()
	return result, nil
}

func (j *Job) copyError(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, fleet.ErrGone) {
		return fmt.Errorf("%w: %w", ErrCopy, err) // Another directory would not help.
	}
	return fmt.Errorf("%w: %w\n  --sync-dir names another place for them", ErrCopy, err)
}

var errNoAnswer = errors.New("no answer")

// within returns a Call that fails after this multiple of the Config's Timeout.
func (j *Job) within(times time.Duration, call Call) Call {
	limit := times * min(j.config.Timeout, 24*time.Hour)
	return func(ctx context.Context, r Request) (Reply, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w within %v (see --start-timeout)", errNoAnswer, limit))
		defer cancel()
		return call(ctx, r)
	}
}

// refresh brings a shared copy up to date with a take. The caller holds shared.turn.
func (j *Job) refresh(host string, call Call, shared *sharedCopy, t *take, survey Request) error {
	if shared.digest != "" {
		<-t.done
		if t.err != nil || shared.digest == t.digest {
			return t.err
		}
	}
	shared.digest = ""
	// A host that may have files to look at does so while the user's are still being read. If they
	// have been read, and an earlier job sent the same, their list need not be sent again.
	if fleet.IsClosed(t.done) && t.err == nil {
		survey.BeginIf = t.digest
	}
	surveyed, err := call(j.copying, survey)
	<-t.done
	if t.err != nil || surveyed.NotMade {
		return t.err
	}
	begin := func() (Reply, error) {
		update := &Update{}
		switch {
		case surveyed.Begun:
			return surveyed, nil
		case surveyed.Has != t.digest:
			update.Manifest = t.text
		}
		return call(j.copying, Request{Update: update})
	}
	if err == nil {
		err = j.send(host, call, t.frozen, begin)
	}
	if err == nil {
		shared.digest = t.digest
	}
	return j.copyError(err)
}

// send begins an update, and then puts the files that the host needs.
func (j *Job) send(host string, call Call, f *frozen, begin func() (Reply, error)) error {
	ctx := j.copying
	if err := j.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer j.slots.Release(1)
	reply, err := begin()
	if err != nil {
		return err
	}
	if reply.Replaced != "" {
		j.log.Warn().Msgf("%s: your edits replace files that the ranks wrote, which are now in %s: %s", host, reply.Replaced, some(reply.Moved))
	}
	if reply.Held != nil {
		j.log.Warn().Msgf("%s: the ranks keep the files that they wrote, and do not get yours of the same names: %s", host, some(reply.Held))
	}
	contents, total, err := f.reader(reply.Need)
	if err != nil {
		return err
	}
	j.log.Debug().Msgf("%s: sending %d of the snapshot's files (%s)", host, len(reply.Need), visible.Size(total))
	j.due.Add(total)
	put, done := j.route(host, call, f, reply.Need, total)
	defer done()
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(putWindow)
	for offset := int64(0); offset < total; offset += chunkSize {
		data := make([]byte, min(chunkSize, total-offset))
		if _, err := io.ReadFull(contents, data); err != nil || ctx.Err() != nil {
			putErr := puts.Wait()
			return cmp.Or(putErr, err, context.Cause(ctx))
		}
		puts.Go(func() error {
			err := put(ctx, Put{Offset: offset, Data: data})
			j.sent.Add(int64(len(data)))
			return err
		})
	}
	return puts.Wait()
}
