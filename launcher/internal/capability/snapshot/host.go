package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Guard removes files should their owner be killed.
type Guard interface {
	Own(path string)
	Disown(path string)
}

// Host is one machine's part in one job's snapshot. It is safe for concurrent use.
type Host struct {
	environ []string
	guard   Guard
	// ctx ends with Close.
	ctx  context.Context
	stop context.CancelFunc

	// opened is set by Open.
	opened atomic.Pointer[other]
	// supply is that of the last update, and peer is where the one under way takes its parts from.
	supply atomic.Pointer[supply]
	peer   atomic.Pointer[peer]

	mu sync.Mutex
	// moved wakes the requests that wait for their turn.
	moved sync.Cond
	// user, dir and tree are set by Open.
	user string
	dir  snapshotDir
	tree string
	// made says whether an Open made the snapshot, by its Token, until a Survey has asked.
	made map[string]bool
	// inUse is the user's file, which is locked while it is open.
	inUse *os.File
	// expecting says that other hosts' files may be lying beside the tree.
	expecting bool
	// update is the one under way, if any, and failure is the error that ended the last one.
	update  *update
	failure error
}

// NewHost touches no file. The environment is the host's own, and guard may be nil.
func NewHost(environ []string, guard Guard) *Host {
	h := &Host{environ: environ, guard: guard, made: map[string]bool{}}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.moved.L = &h.mu
	return h
}

// Answer carries out a request, which may take long.
func (h *Host) Answer(r Request) (reply Reply, err error) {
	if r.Ledgers != nil {
		return Reply{Ledgers: Ledgers(h.environ, *r.Ledgers, "")}, nil
	} else if r.OfJob != nil {
		return h.answerOfJob(r)
	}
	// These go side by side with each other, and with a copy that holds the lock.
	if dir := h.opened.Load(); dir != nil && (r.Read != nil || r.Hash != nil || r.List != nil) {
		return dir.look(h.ctx, dir.tree, r)
	} else if dir != nil && r.Write != nil {
		return reply, dir.write(*r.Write)
	} else if dir != nil && r.Prune {
		dir.prune(h.ctx)
		return reply, nil
	}
	switch {
	case r.Offer:
		reply.Ticket, err = h.supply.Load().offer(h.ctx)
		return reply, err
	case r.Follow != "":
		source, err := dialPeer(h.ctx, r.Follow)
		h.peer.Swap(source).close()
		return reply, err
	case r.Put != nil && r.Put.Sum != nil:
		data, err := h.peer.Load().take(*r.Put)
		if err != nil {
			return Reply{Missed: err.Error()}, nil
		}
		defer data.release()
		r.Put = &Put{Offset: r.Put.Offset, Data: data}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.moved.Broadcast()
	notMade := r.IfMade != "" && !h.awaitOpen(r.IfMade)
	switch {
	case h.ctx.Err() != nil:
		err = errors.New("the job is over")
	case r.Open != nil:
		reply.Place, err = h.open(*r.Open)
		reply.LacksVenv = r.Open.Venv != "" && !exists(r.Open.Venv)
		h.made[r.Open.Token] = err == nil && reply.Place.Token == r.Open.Token
	case notMade:
		reply.NotMade = true
	case h.dir == "":
		err = errors.New("no snapshot is open")
	case r.Survey:
		h.settle(errors.New("another copy has begun"))
		h.update, err = newUpdate(h.ctx, h.dir, h.tree, h.user)
		if err != nil {
			break
		}
		reply.Has = h.update.old.digest
		if text := h.dir.knownManifest(r.BeginIf); text != nil && reply.Has == "" {
			reply, err = h.begin(Update{Manifest: text})
			reply.Begun = true
			h.settle(err)
		}
	case r.Update != nil:
		reply, err = h.begin(*r.Update)
		h.settle(err)
	case r.Put != nil:
		err = h.put(*r.Put)
	case r.Finish:
		reply.Wrote, err = h.dir.firstOutput(h.ctx, h.tree)
		if errors.Is(err, errUnfinished) {
			err = nil
		}
	case r.Expect != nil:
		h.expecting = *r.Expect != ""
		err = h.dir.expect(*r.Expect)
	case r.Install != nil:
		reply.Replaced, err = h.dir.install(h.tree, *r.Install)
		h.expecting = err != nil
	case r.Agree != nil:
		err = h.dir.agree(h.tree, r.Agree.Outputs)
	case r.SetUp:
		err = h.dir.noteSetUp(h.ctx, h.tree)
	case r.Keep != nil:
		err = r.Keep.save(h.dir.meta(ledgerName))
	}
	return reply, err
}

// answerOfJob answers a request about any job's snapshot.
func (h *Host) answerOfJob(r Request) (Reply, error) {
	for _, store := range stores(h.environ, r.OfJob.Under) {
		dir := snapshotDir(filepath.Join(store, r.OfJob.ID))
		if place, err := dir.place(); err == nil && isName(r.OfJob.ID) && checkStore(store) == nil && exists(place.Dir) {
			reply, err := dir.look(h.ctx, place.Dir, r)
			reply.Place = place
			return reply, err
		}
	}
	return Reply{}, fmt.Errorf("it has no snapshot of job %s", r.OfJob.ID)
}

// look answers the requests that change nothing.
func (d snapshotDir) look(ctx context.Context, tree string, r Request) (reply Reply, err error) {
	switch {
	case r.List != nil:
		reply, err = d.list(ctx, tree, *r.List)
	case r.Read != nil:
		reply.Data, err = readPart(tree, *r.Read)
	case r.Hash != nil:
		reply.Hashes, err = hashAll(tree, r.Hash)
	}
	return reply, err
}

func (h *Host) userFile() string { return h.dir.meta("users/" + h.user) }

func (h *Host) open(o Open) (Place, error) {
	if h.user == "" {
		h.user = rand.Text()
		go h.renew()
	}
	dir, err := open(h.ctx, h.environ, o, h.user)
	if err != nil {
		return Place{}, err
	}
	h.dir = dir
	if h.guard != nil {
		h.guard.Own(h.userFile())
	}
	if h.inUse == nil {
		h.inUse, _ = lock(h.userFile()) // Without the lock, the file's time still shows that it is in use.
	}
	place, err := dir.place()
	if err != nil {
		return place, err
	}
	h.tree = place.Dir
	h.opened.Store(&other{snapshotDir: dir, tree: place.Dir})
	return place, dir.providePython(place.Dir, o.Origins)
}

// awaitOpen waits for the Open with a token, since an agent answers calls side by side. It reports
// whether that made the snapshot.
func (h *Host) awaitOpen(token string) bool {
	for h.ctx.Err() == nil {
		made, answered := h.made[token]
		if answered {
			delete(h.made, token)
			return made
		}
		h.moved.Wait()
	}
	return false
}

// renew shows other jobs that this one is still there.
func (h *Host) renew() {
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-time.After(abandonedAfter / 100):
			h.mu.Lock()
			if h.dir != "" {
				_ = touch(h.userFile()) // there are many more tries
			}
			h.mu.Unlock()
		}
	}
}

func (h *Host) begin(r Update) (_ Reply, err error) {
	if h.update == nil || h.update.want != nil {
		return Reply{}, errors.New("the snapshot has not been surveyed")
	}
	u, want := h.update, h.update.old.manifest
	if r.Manifest != nil {
		want, err = parseManifest(r.Manifest)
	}
	if err == nil {
		err = u.begin(want)
		h.supply.Store(u.supply())
	}
	return Reply{Need: slices.Clone(u.need), Replaced: u.aside.to, Moved: u.moved, Held: u.held}, err
}

// put waits for the parts before its own, since an agent answers calls side by side.
func (h *Host) put(p Put) error {
	for h.update != nil && h.update.offset < p.Offset && h.ctx.Err() == nil {
		h.moved.Wait()
	}
	if h.update == nil || h.update.offset != p.Offset {
		return cmp.Or(h.failure, errors.New("no copy is under way"))
	}
	err := h.update.put(p.Data)
	h.settle(err)
	return err
}

// settle ends the update, if it has failed or is complete.
func (h *Host) settle(err error) {
	u := h.update
	if u == nil || err == nil && (u.want == nil || u.file != nil) {
		return
	}
	if u.file != nil {
		_ = u.file.Close()
	}
	if err != nil && u.live {
		_ = removeAll(u.staging) // The disk may be full of the file that was arriving.
	}
	// The disk may be full, and half a copy is of no use. But if the staging directory
	// is gone, the tree is now the work of another host that shares it.
	if err != nil && !u.live && h.ctx.Err() == nil && exists(u.staging) {
		if _, err := h.dir.manifest(); errors.Is(err, errUnfinished) {
			_ = removeAll(h.tree)
		}
	}
	h.update, h.failure = nil, err
	h.peer.Swap(nil).close()
}

// Close lets other jobs remove the snapshot, so no rank may be left. It does not wait
// for a request that is under way: the guard then does the same, once that has ended.
func (h *Host) Close() {
	h.stop()
	if !h.mu.TryLock() {
		return
	}
	defer h.mu.Unlock()
	h.settle(h.ctx.Err())
	h.moved.Broadcast()
	if h.expecting {
		_ = h.dir.expect("")
	}
	if h.inUse != nil {
		_ = h.inUse.Close()
	}
	if h.dir != "" && os.Remove(h.userFile()) == nil && h.guard != nil {
		h.guard.Disown(h.userFile())
	}
}
