package inspect

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

// Patience is how much longer than Request.Over an answer may take. Reading a
// process blocks while it is stuck in a driver or on a file system.
const Patience = 3 * time.Second

// Inspector answers Requests, several at once if need be. Its zero value is ready,
// and it does nothing between requests.
type Inspector struct {
	census   census
	sources  sources
	mu       sync.Mutex
	subjects map[int]*subject
	// traceDir is the ranks' recorder.Variable, as a string.
	traceDir atomic.Value
}

// subject is what is kept of a rank between requests.
type subject struct {
	pid int
	// reading is a semaphore that one goroutine holds while it reads the rank, so that a rank
	// which blocks its readers costs one thread and no more.
	reading      chan struct{}
	interpreters map[int]interpreter
}

// Answer inspects the ranks that are running, given as each ID's process.
func (in *Inspector) Answer(req Request, pids map[int]int) Reply {
	ctx, cancel := context.WithTimeout(context.Background(), req.Over+Patience)
	defer cancel()
	// A recorder that does not answer must not cost its rank's stacks.
	recording, stop := context.WithTimeout(ctx, Patience-time.Second/2)
	defer stop()
	everyone := sync.OnceValue(func() family { return in.census.take(req.Stacks) })
	var reply Reply
	type finding struct {
		index int
		rank  Rank
	}
	found := make(chan finding, len(pids))
	subjects := in.track(pids)
	for i, id := range slices.Sorted(maps.Keys(pids)) {
		r := Rank{ID: id, PID: pids[id]}
		l := &look{subject: subjects[r.PID], sources: &in.sources, family: everyone, afresh: req.Stacks}
		reply.Ranks = append(reply.Ranks, r)
		reply.Ranks[i].Unresponsive = true
		reply.Ranks[i].Problem = fmt.Sprintf("could not be read within %v, so it may be stuck in a driver or on a file system", Patience)
		go func() {
			if runtime.GOOS != "linux" {
				r.Problem = "cannot be looked into, as that needs Linux"
			} else if !l.answer(ctx, req, &r) {
				return
			}
			if dir, _ := in.traceDir.Load().(string); req.Stacks && dir != "" {
				r.Record = recorder.Ask(recording, dir, everyone().tree(r.PID))
			}
			found <- finding{i, r}
		}()
	}
	told := make(chan nccl.Status, 1)
	waiting := len(pids)
	if req.NCCL {
		waiting++
		go func() {
			var all []int
			for _, pid := range pids {
				all = append(all, everyone().tree(pid)...)
			}
			told <- nccl.Ask(ctx, all)
		}()
	}
	if req.Stacks {
		reply.Addresses = addresses()
	}
	for ; waiting > 0 && ctx.Err() == nil; waiting-- {
		select {
		case f := <-found:
			reply.Ranks[f.index] = f.rank
		case reply.NCCL = <-told:
		case <-ctx.Done():
		}
	}
	return reply
}

// track returns the ranks' subjects by process, and forgets those that have ended.
func (in *Inspector) track(pids map[int]int) map[int]*subject {
	in.mu.Lock()
	defer in.mu.Unlock()
	now := map[int]*subject{}
	for _, pid := range pids {
		// A forgotten subject's files are closed when it is collected.
		now[pid] = in.subjects[pid]
		if now[pid] == nil {
			now[pid] = &subject{pid: pid, reading: make(chan struct{}, 1), interpreters: map[int]interpreter{}}
		}
	}
	in.subjects = now
	return now
}

// answer fills in r, unless ctx ends first.
func (l *look) answer(ctx context.Context, req Request, r *Rank) bool {
	switch {
	case req.Stacks:
		return l.exclusively(ctx, func() { r.Processes = l.processes(); l.afresh = false; r.Scene = l.scene() })
	case req.Over > 0:
		return l.profile(ctx, req, r)
	}
	return l.exclusively(ctx, func() { r.Pulse = l.pulse() })
}

func (l *look) exclusively(ctx context.Context, read func()) bool {
	select {
	case l.reading <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	defer func() { <-l.reading }()
	read()
	return true
}

func (l *look) profile(ctx context.Context, req Request, r *Rank) bool {
	_, before := l.usage()
	began := time.Now()
	r.Spots = map[Spot]int{}
	for i := range req.Samples {
		// A random moment in each slice of time cannot fall into step with the job.
		time.Sleep(time.Until(began.Add(time.Duration((float64(i) + rand.Float64()) * float64(req.Over) / float64(req.Samples)))))
		if !l.exclusively(ctx, func() { r.Spots[l.sample()]++ }) {
			return false
		}
		if time.Since(began) > req.Over {
			break
		}
	}
	time.Sleep(time.Until(began.Add(req.Over)))
	usage, after := l.usage()
	r.Usage = usage
	r.Usage.CPU = max(0, float64(after-before)/float64(time.Since(began)))
	return true
}

func addresses() []string {
	all, _ := net.InterfaceAddrs() // without them, NCCL's ranks are told by pid alone
	var texts []string
	for _, address := range all {
		if network, ok := address.(*net.IPNet); ok {
			texts = append(texts, network.IP.String())
		}
	}
	return texts
}
