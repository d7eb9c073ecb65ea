package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// This file connects the package to a job's hosts.

var _ = wire.Register(Request{}, Reply{})

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	host, widen := NewHost(a.Environ(), a.Guard()), sync.OnceFunc(agent.WidenConnection)
	return agent.Hook{Ended: host.Close, Handlers: []agent.Handler{agent.Answer(func(r Request) (Reply, error) {
		if r.Read != nil || r.Write != nil {
			widen()
		}
		if r.Write != nil {
			defer r.Write.Data.release()
		}
		return host.Answer(r)
	})}}
}

// copies is a job's snapshot, and who has a copy of it.
type copies struct {
	cluster.Job
	config   *Config
	snapshot *Job
	// takeFirst starts to read the user's files, once.
	takeFirst func()

	// began is when the job did. Attempt counts those that have been opened, and mayHaveFiles says
	// that there have been ranks, in this job or in one whose files it has taken.
	began        time.Time
	attempt      atomic.Int64
	mayHaveFiles atomic.Bool
	// said has the hints that have been given, and hints counts those that may be on their way.
	said  sync.Map
	hints sync.WaitGroup

	// gathering is held while the hosts' files are brought together, and guards the next fields.
	gathering sync.Mutex
	ledger    Ledger
	// gathered is the last attempt for which that was done, and seen what its hosts have written.
	gathered     int64
	seen         *sightings
	stopWatching func()

	mu sync.Mutex
	// holders are by host name.
	holders map[string]holder
}

// holder is the last agent that had a host's copy.
type holder struct {
	*fleet.Host
	Copy
	// hadRanks says that an earlier agent on the host had some.
	hadRanks bool
}

func (h holder) ranThere() bool { return h.Host != nil && (h.hadRanks || h.Used.Load()) }

// Hook returns the launcher's side: a stage that has the ranks start in a snapshot, the
// gathering of what earlier ranks wrote, and at the end the fetch.
func Hook(config *Config, job cluster.Job) cluster.Hook {
	c := &copies{Job: job, config: config, holders: map[string]holder{}, began: time.Now(),
		ledger: config.newLedger(job.Fleet.JobID), seen: &sightings{}, stopWatching: func() {}}
	c.snapshot = NewJob(config, c.ledger.ID, job.Fleet.Log)
	take := func() { c.snapshot.Take(func(err error) { job.Tell(run.NotPrepared{Why: err.Error()}) }) }
	c.takeFirst = sync.OnceFunc(take)
	return cluster.Hook{
		Stage: &fleet.Stage{Progress: c.snapshot.Progress, Installs: true, Run: c.bring},
		// The files are read while the hosts are being reached. Only a restart that the user
		// asked for reads them again.
		Opened: func(o run.Open) {
			c.attempt.Add(1)
			c.takeFirst()
			if o.Asked {
				take()
			}
		},
		Assembled: c.together,
		Started:   func() { c.mayHaveFiles.Store(true) },
		Ended:     c.explainFailure,
		Close:     c.end,
	}
}

// CallTo returns the way to a host's Host.
func CallTo(h *fleet.Host) Call {
	return func(ctx context.Context, r Request) (Reply, error) { return fleet.Call[Reply](ctx, h.Agent, r) }
}

func (c *copies) bring(ctx context.Context, m *fleet.Member) error {
	c.takeFirst()
	if m.Local() {
		c.snapshot.local.Store(m.Name, true)
	}
	brought, err := c.snapshot.Bring(ctx, m.Name, CallTo(m.Host))
	if errors.Is(err, ErrCopy) && ctx.Err() == nil {
		m.Unfit.Store(true) // It may still be at work on the copy.
		return fleet.Problems{fleet.Unreached(m.Name, err)}
	} else if err != nil {
		return err
	}
	c.config.Locations.add(c.snapshot.id, c.config.Under, brought.Place, m.Target)
	m.Dir, m.Files = brought.Dir, brought.digest
	m.Set = append(m.Set, brought.Variables(c.config, slices.Concat(m.Plan.Forward, m.Plan.Set))...)
	m.Explain = append(m.Explain, func(problems []hostinfo.Problem) { brought.explain(c.config, problems) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders[m.Name] = holder{m.Host, brought, c.holders[m.Name].ranThere()}
	return nil
}

// end tells the user of the ranks' files, and fetches them. It needs one agent for each
// snapshot, and starts one where none is left: a job step's agents end with its ranks, and
// a host may have been dropped or lost.
func (c *copies) end(last map[string]bool) {
	c.snapshot.Stop()
	defer c.Fleet.Await(c.snapshot.Fetching)()
	briefly(c.hints.Wait)
	c.gathering.Lock()
	defer c.gathering.Unlock()
	ends, agents := c.group(last)
	// A job step serves the hosts that the last attempt had, and another those of
	// earlier ones. The rest go singly, as they may be down.
	steps := map[bool][]*fleet.Host{}
	for _, h := range agents {
		if h.InStep && h.Dismissed() {
			steps[last[h.Name]] = append(steps[last[h.Name]], h)
		}
	}
	inStep := map[bool]func(*fleet.Host) (Call, error){true: c.reconnect(steps[true]), false: c.reconnect(steps[false])}
	for i, h := range agents {
		ends[i].Needed = c.Plan.Elastic == nil && last[h.Name]
		ends[i].Current = slices.ContainsFunc(c.ledger.Groups, func(s Group) bool { return s.Token == ends[i].Token })
		ends[i].Opened = h.Answers()
		ends[i].Reach = sync.OnceValues(func() (Call, error) {
			switch {
			case ends[i].Opened:
				return CallTo(h), nil
			case slices.Contains(steps[last[h.Name]], h):
				return inStep[last[h.Name]](h)
			case ends[i].Hosts == nil || c.config.Fetch == nil && !c.config.Requeues:
				return nil, fleet.ErrGone // It is not worth waiting for.
			}
			return c.reconnect([]*fleet.Host{h})(h)
		})
	}
	if err := c.finish(ends); err != nil {
		c.Tell(run.OutputFailed{Err: err})
	}
}

// finish fetches the files, and leaves the ledger for whoever comes for them later.
func (c *copies) finish(ends []Holder) error {
	ctx := c.Fleet.Lasting()
	requeue := c.requeueIsDue()
	if requeue {
		var cancel context.CancelFunc
		ctx, cancel = c.beforeRequeue(ctx)
		defer cancel()
		c.carry(ctx, ends)
	}
	if c.config.Fetch != nil && c.attempt.Load() > 0 { // The doctor and a dry run have no attempt.
		briefly(c.snapshot.unlinkLatest)
	}
	result, err := c.snapshot.End(ctx, ends)
	if c.hasRun() {
		c.file(result, requeue)
	}
	if requeue {
		return nil // The report has warned, and the next run fetches again.
	}
	return err
}

// file brings this machine's copies of the ledger up to date with the job's end.
func (c *copies) file(result Ended, requeue bool) {
	l := &c.ledger
	l.Serial++
	for i, group := range l.Groups {
		l.Groups[i].Remains = result.Remains[group.Token]
		if l.Groups[i].Remains == nil {
			l.Groups[i].Seen = c.seen.paths(group.Token)
		}
	}
	if dir := ledgerDir(c.config.Environ); result.NothingWritten && !c.config.Requeues && dir != "" {
		// Of such jobs only a directory's last is kept, for --resume-from latest.
		last := *l
		briefly(func() {
			_ = last.save(filepath.Join(dir, fmt.Sprintf("last-%.8x.json", sha256.Sum256([]byte(last.Dir)))))
			_ = os.Remove(filepath.Join(dir, last.ID+".json"))
		})
		return
	}
	c.config.keep(*l, result.Fetched || c.config.Requeues)
	if dir := c.config.carryDir(l.ID); !requeue && c.config.Requeues && result.AllReached {
		briefly(func() { _ = os.RemoveAll(dir) }) // The hosts have later files.
	}
}

// group returns the hosts by the snapshot that they share, and for each snapshot the
// last agent of the host that is most likely to be reached.
func (c *copies) group(last map[string]bool) (ends []Holder, agents []*fleet.Host) {
	promise := func(h *fleet.Host) int {
		switch {
		case h.Answers():
			return 3
		case !h.Dismissed():
			return 0 // It was lost.
		case last[h.Name]:
			return 2
		}
		return 1
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	byToken := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(c.holders)) {
		h := c.holders[name]
		i, seen := byToken[h.Token]
		if !seen {
			i, byToken[h.Token] = len(ends), len(ends)
			ends, agents = append(ends, Holder{Place: h.Place}), append(agents, h.Host)
		}
		if h.ranThere() {
			ends[i].Hosts = append(ends[i].Hosts, name)
		}
		if promise(h.Host) > promise(agents[i]) {
			agents[i] = h.Host
		}
	}
	return ends, agents
}

// reconnect returns the way to a new agent on the host of one that has ended. It reaches
// all of these hosts once the first is asked for.
func (c *copies) reconnect(ended []*fleet.Host) func(*fleet.Host) (Call, error) {
	want := fleet.Want{Plan: c.Plan, KeepGoing: true, Quiet: true}
	for _, h := range ended {
		want.Hosts = append(want.Hosts, h.Target)
	}
	ready := sync.OnceValue(func() []*fleet.Member {
		limit := c.Plan.StartTimeout
		if c.config.Fetch == nil && !c.config.Requeues {
			limit = min(5*time.Second, limit) // It is only to tidy up.
		}
		ctx, cancel := context.WithTimeout(c.Fleet.Lasting(), limit)
		defer cancel()
		members, _ := c.Fleet.Ready(ctx, want) // Each has its own error.
		return members
	})
	return func(h *fleet.Host) (Call, error) {
		m := ready()[slices.Index(ended, h)]
		return CallTo(m.Host), m.Err
	}
}
