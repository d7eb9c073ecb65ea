// Package watch sees inside a running job. It asks the agents what their ranks are
// doing, and gives the answers of package diagnose. It never changes the job.
package watch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/launchside/diagnose"
)

// Watcher belongs to one job. Any goroutine may call its methods, and each waits
// at most a few seconds for a host that is silent.
type Watcher struct {
	job *job.Job
	// hangNotice is the shortest standstill that is reported, or 0 for none.
	hangNotice time.Duration
	// stopNoticing ends the search for hangs, which lasts while an attempt runs.
	stopNoticing context.CancelFunc

	mu sync.Mutex
	// exits says how each rank of this attempt has ended, by ID.
	exits map[int]string
}

// New watches a job that has yet to run. It has the stacks added to the summary of
// a time-out or a lost peer and, if hangNotice is positive, reports a standstill at least that long.
func New(j *job.Job, hangNotice time.Duration) *Watcher {
	w := &Watcher{job: j, hangNotice: hangNotice, stopNoticing: func() {}, exits: map[int]string{}}
	j.Inspect = func(ctx context.Context) run.Examined {
		stacks := w.Stacks(ctx)
		return run.Examined{Text: "\n  Where they were:" + indented(stacks.Summary()), Seen: stacks.Sightings()}
	}
	j.Bus.Subscribe(event.Reader{Read: w.read, Wants: func(e event.Event) bool {
		switch e.(type) {
		case event.StateChanged, event.RankEnded:
			return true
		}
		return false
	}})
	return w
}

func (w *Watcher) read(e event.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e := e.(type) {
	case event.RankEnded:
		w.exits[e.Source.ID] = exit(e.Rank)
	case event.StateChanged:
		w.stopNoticing()
		switch state := run.State(e.State); {
		case state == run.Starting:
			clear(w.exits)
		case state == run.Running && w.hangNotice > 0:
			var ctx context.Context
			ctx, w.stopNoticing = context.WithCancel(context.Background())
			go w.noticeHangs(ctx)
		}
	}
}

func exit(r outcome.Rank) string {
	if r.ExitCode == nil {
		return "lost contact with gorun"
	}
	return r.Exited()
}

// hostAnswers holds all hosts' answers to one request.
type hostAnswers struct {
	// ranks and roster list the same ranks, in the order of their numbers.
	ranks     []diagnose.Rank
	roster    []cluster.Rank
	hosts     int
	nccl      nccl.Status
	addresses map[string][]string
}

// ask puts a request to the hosts of the running ranks. NCCL answers for the whole
// job, so only the first host is asked for that.
func (w *Watcher) ask(ctx context.Context, req inspect.Request) hostAnswers {
	const travel = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, req.Over+inspect.Patience+travel)
	defer cancel()
	roster, agents := w.job.Ranks(), w.job.Agents()
	s := hostAnswers{addresses: map[string][]string{}}
	var (
		calls    sync.WaitGroup
		mu       sync.Mutex
		seen     = map[int]inspect.Rank{}
		answered = map[string]bool{}
	)
	for _, r := range roster {
		agent := agents[r.Host]
		if agent == nil || r.Over {
			continue
		}
		delete(agents, r.Host)
		req := req
		req.NCCL = req.NCCL && s.hosts == 0
		s.hosts++
		calls.Go(func() {
			reply, err := fleet.Call[inspect.Reply](ctx, agent, req)
			mu.Lock()
			defer mu.Unlock()
			answered[r.Host], s.addresses[r.Host] = err == nil, reply.Addresses
			for _, rank := range reply.Ranks {
				seen[rank.ID] = rank
			}
			if req.NCCL {
				s.nccl = reply.NCCL
			}
		})
	}
	calls.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	s.roster = current(roster)
	for _, r := range s.roster {
		rank := diagnose.Rank{Number: r.Number, Host: r.Host, Exit: w.exits[r.ID], Rank: inspect.Rank{ID: r.ID}}
		if found, ok := seen[r.ID]; ok {
			rank.Rank = found
		} else if answered[r.Host] || r.Over {
			rank.Problem = "had no process, being about to start or just ended"
		} else {
			rank.Problem = cmp.Or(r.Unseen, "could not be seen, as the host did not answer")
			rank.Unresponsive = r.Unseen == ""
		}
		s.ranks = append(s.ranks, rank)
	}
	return s
}

// current sorts ranks by number. In an elastic job, it leaves out those that have
// ended and whose number has gone to another.
func current(roster []cluster.Rank) []cluster.Rank {
	holders := map[int]cluster.Rank{}
	for _, r := range roster {
		if old, taken := holders[r.Number]; !taken || old.Over {
			holders[r.Number] = r
		}
	}
	roster = slices.DeleteFunc(roster, func(r cluster.Rank) bool { return r.Over && holders[r.Number].ID != r.ID })
	slices.SortStableFunc(roster, func(a, b cluster.Rank) int { return a.Number - b.Number })
	return roster
}

// Stacks says where all ranks are, the odd ones first.
func (w *Watcher) Stacks(ctx context.Context) diagnose.Stacks {
	s := w.ask(ctx, inspect.Request{Stacks: true, NCCL: true})
	for i, r := range s.roster {
		s.ranks[i].Words = outcome.ReadStreams(r.Tail.Stderr(), r.Tail.Stdout())
	}
	return diagnose.Merge(s.ranks, s.nccl, s.addresses)
}

// Status describes each rank. It takes half a second, to measure their use of the CPU.
func (w *Watcher) Status(ctx context.Context) diagnose.Status {
	s, now := w.ask(ctx, inspect.Request{Over: 500 * time.Millisecond}), time.Now()
	status := make(diagnose.Status, len(s.ranks))
	for i, r := range s.ranks {
		line, at := s.roster[i].Tail.Last()
		status[i] = r.Status(line, at, now)
	}
	return status
}

// Top samples the ranks, and shows a screen of plain text each second, until ctx
// ends or show fails. The screen starts with the verdict on stragglers.
func (w *Watcher) Top(ctx context.Context, show func(screen string) error) error {
	round := inspect.Request{Over: time.Second, Samples: 100}
	var profile diagnose.Profile
	for {
		began := time.Now()
		profile.Add(w.ask(ctx, round).ranks)
		interrupt.Sleep(ctx, round.Over-time.Since(began)) // A job with no ranks answers at once.
		if ctx.Err() != nil {
			return nil
		}
		if err := show(profile.String()); err != nil {
			return err
		}
	}
}
