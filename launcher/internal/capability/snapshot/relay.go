package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// This file lets a large copy cross the launcher's link once. Of the hosts that need the same
// files, the first is the source, and is sent them. The others follow it: the launcher gives them
// only each part's hash, and they take the part from the source (see peer.go). Whatever goes wrong
// with that, the launcher sends the same part itself, and all later ones.

const (
	// relayAbove is the most that goes directly. So much takes only one round trip.
	relayAbove = putWindow * chunkSize
	// sourcePatience is how long followers wait for a source that takes no part.
	sourcePatience = 3 * time.Second
	// followerSlack is how much longer than the launcher a source may take, summed over a follower's
	// parts. As those overlap, it comes to about a second.
	followerSlack = putWindow * time.Second
)

// A putter gives one host a part of the files that it needs. It is safe for concurrent use.
type putter func(context.Context, Put) error

func direct(call Call) putter {
	return func(ctx context.Context, p Put) error {
		_, err := call(ctx, Request{Put: &p})
		return err
	}
}

// A relay is the copy to a source, as its followers see it.
type relay struct {
	source string
	call   Call
	parts  []relayedPart
	// arrived counts the parts that the source has, and followers the hosts that are taking them.
	arrived, followers atomic.Int64
	// useful ends when the source has failed.
	useful context.Context
	fail   context.CancelCauseFunc
}

type relayedPart struct {
	// took is how long the launcher needed to send it. It is set when arrived is closed.
	arrived chan struct{}
	took    time.Duration
	// The first follower works out the sum for all.
	once sync.Once
	sum  [sha256.Size]byte
}

// route returns the way to send a host the entries that it needs, and a function to call after that.
func (j *Job) route(host string, call Call, f *frozen, need []int, total int64) (_ putter, done func()) {
	if _, local := j.local.Load(host); local || total <= relayAbove {
		return direct(call), func() {}
	}
	key := sha256.Sum256(fmt.Append(nil, f.digest, need))
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.relays[key]
	if r != nil && r.useful.Err() == nil && r.source != host {
		follower := &follower{relay: r, host: host, call: call, log: j.log}
		follower.connect = sync.OnceValue(func() error { return follower.dial(j.copying) })
		r.followers.Add(1)
		return follower.put, func() { r.followers.Add(-1) }
	}
	r = &relay{source: host, call: call, parts: make([]relayedPart, (total+chunkSize-1)/chunkSize)}
	r.useful, r.fail = context.WithCancelCause(j.copying)
	for i := range r.parts {
		r.parts[i].arrived = make(chan struct{})
	}
	j.relays[key] = r
	return r.put, func() {}
}

// put is the source's putter.
func (r *relay) put(ctx context.Context, p Put) error {
	began := time.Now()
	if err := direct(r.call)(ctx, p); err != nil {
		r.fail(err)
		return err
	}
	part := &r.parts[p.Offset/chunkSize]
	part.took = time.Since(began)
	r.arrived.Add(1)
	close(part.arrived)
	return nil
}

// await waits until done is closed, for as long as the source goes on taking parts.
func (r *relay) await(done <-chan struct{}) error {
	for {
		before := r.arrived.Load()
		select {
		case <-done:
			return nil
		case <-r.useful.Done():
			return context.Cause(r.useful)
		case <-time.After(sourcePatience):
			if r.arrived.Load() == before {
				r.fail(fmt.Errorf("%w within %v", errNoAnswer, sourcePatience))
			}
		}
	}
}

// A follower is a host that takes its parts from a relay's source.
type follower struct {
	relay *relay
	host  string
	call  Call
	log   zerolog.Logger
	// connect calls dial once.
	connect func() error
	// behind is how many nanoseconds longer its parts took than the launcher would have needed.
	behind atomic.Int64
	// left is set once the launcher sends the parts itself.
	left atomic.Bool
}

// dial has the source open a port, and the follower connect to it.
func (f *follower) dial(ctx context.Context) error {
	var offer Reply
	answered := make(chan struct{})
	go func() {
		var err error
		offer, err = f.relay.call(f.relay.useful, Request{Offer: true})
		if err != nil {
			f.relay.fail(err)
			return
		}
		close(answered)
	}()
	if err := f.relay.await(answered); err != nil {
		return err
	}
	_, err := f.call(ctx, Request{Follow: offer.Ticket})
	if err == nil {
		f.log.Debug().Msgf("%s: taking the files from %s", f.host, f.relay.source)
	}
	return err
}

// put is a follower's putter. Its errors are the follower's own, and never the source's.
func (f *follower) put(ctx context.Context, p Put) error {
	part := &f.relay.parts[p.Offset/chunkSize]
	if !f.left.Load() {
		f.leaveIf(f.connect())
	}
	if !f.left.Load() {
		f.leaveIf(f.relay.await(part.arrived))
	}
	if f.left.Load() {
		return direct(f.call)(ctx, p)
	}
	part.once.Do(func() { part.sum = sha256.Sum256(p.Data) })
	began := time.Now()
	reply, err := f.call(ctx, Request{Put: &Put{Offset: p.Offset, Size: int64(len(p.Data)), Sum: part.sum[:]}})
	if err != nil {
		return err
	}
	if reply.Missed != "" {
		f.leaveIf(errors.New(reply.Missed))
		return direct(f.call)(ctx, p)
	}
	// Without the relay, all of these hosts would share the launcher's link.
	allowed := part.took * time.Duration(1+f.relay.followers.Load())
	if f.behind.Add(int64(time.Since(began)-allowed)) > int64(followerSlack) {
		f.leaveIf(errors.New("it is slower than this machine"))
	}
	return nil
}

// leaveIf gives up on the source, unless err is nil.
func (f *follower) leaveIf(err error) {
	if err != nil && !f.left.Swap(true) {
		f.log.Debug().Msgf("%s: taking the rest of the files from this machine, and not from %s: %v", f.host, f.relay.source, err)
	}
}
