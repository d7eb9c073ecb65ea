package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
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

	mu sync.Mutex
	// moved wakes the Puts that wait for their turn.
	moved sync.Cond
	// user, dir and tree are set by Open.
	user string
	dir  snapshotDir
	tree string
	// update is the one under way, if any, and failure what ended the last.
	update  *update
	failure error
}

// NewHost touches no file. The environment is the host's own, and guard may be nil.
func NewHost(environ []string, guard Guard) *Host {
	h := &Host{environ: environ, guard: guard}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.moved.L = &h.mu
	return h
}

// Answer carries out a request, which may take long.
func (h *Host) Answer(r Request) (reply Reply, err error) {
	h.mu.Lock()
	if tree := h.tree; r.Read != nil && tree != "" {
		h.mu.Unlock()
		reply.Data, err = readPart(tree, *r.Read)
		return reply, err
	}
	defer h.mu.Unlock()
	defer h.moved.Broadcast()
	switch {
	case h.ctx.Err() != nil:
		err = errors.New("the job is over")
	case r.Open != nil:
		reply.Place, err = h.open(*r.Open)
	case h.dir == "":
		err = errors.New("no snapshot is open")
	case r.Survey:
		h.settle(errors.New("another copy has begun"))
		h.update, err = newUpdate(h.ctx, h.dir, h.tree, h.user)
		if err == nil {
			reply.Has = h.update.old.digest
		}
	case r.Update != nil:
		reply, err = h.begin(*r.Update)
		h.settle(err)
	case r.Put != nil:
		err = h.put(*r.Put)
	case r.Finish != nil:
		reply, err = h.finish(*r.Finish)
	case r.Prune:
		h.dir.prune(h.ctx)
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
	place, err := dir.place()
	h.tree = place.Dir
	return place, err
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
	}
	return Reply{Need: slices.Clone(u.need), Replaced: u.replaced}, err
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
	// The disk may be full, and half a copy is of no use. But if the staging directory
	// is gone, the tree is now the work of another host that shares it.
	if err != nil && !u.live && h.ctx.Err() == nil && existsIn(u.staging)(".") {
		if _, err := h.dir.manifest(); errors.Is(err, errUnfinished) {
			_ = removeAll(h.tree)
		}
	}
	h.update, h.failure = nil, err
}

func (h *Host) finish(f Finish) (reply Reply, err error) {
	_, reply.Wrote, err = h.dir.firstOutput(h.ctx, h.tree, false)
	if errors.Is(err, errUnfinished) {
		return reply, nil
	} else if reply.Wrote == "" || f.Fetch == nil {
		return reply, err
	}
	wanted, nameBytes := matcher(f.Fetch), 0
	_, err = h.dir.survey(h.ctx, h.tree, false, func(e Entry) error {
		if (e.Mode.IsRegular() || e.isLink()) && wanted(e.Path) {
			reply.Files, nameBytes = append(reply.Files, e), nameBytes+len(e.Path)+len(e.Content)
		}
		if len(reply.Files) > maxEntries || nameBytes > maxNameBytes {
			return fmt.Errorf("the patterns match more than %d files, or %s of names", maxEntries, size(maxNameBytes))
		}
		return nil
	})
	return reply, err
}

// Close lets other jobs reuse the snapshot, so no rank may be left. It does not wait
// for a request that is under way: the guard then does the same, once that has ended.
func (h *Host) Close() {
	h.stop()
	if !h.mu.TryLock() {
		return
	}
	defer h.mu.Unlock()
	h.settle(h.ctx.Err())
	h.moved.Broadcast()
	if h.dir != "" && os.Remove(h.userFile()) == nil && h.guard != nil {
		h.guard.Disown(h.userFile())
	}
}
