package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/lookup"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/snapshot"
)

// This file connects package snapshot to the agents, under --sync.

// snapshots is the job's, and who has a copy.
type snapshots struct {
	// job is nil until the first snapshot is taken, and without --sync.
	job *snapshot.Job

	mu sync.Mutex
	// holders are by host name.
	holders map[string]holder
}

// holder is the last agent that had a host's copy.
type holder struct {
	*host
	snapshot.Place
	// hadRanks says that an earlier agent on the host had some.
	hadRanks bool
}

func (h holder) ranThere() bool { return h.host != nil && (h.hadRanks || h.used.Load()) }

func (h *host) snapshotCall(ctx context.Context, r snapshot.Request) (snapshot.Reply, error) {
	return fleet.Call[snapshot.Reply](ctx, h.Agent, r)
}

// takeSnapshot starts to read the user's files while the hosts are being reached. Only
// a restart that the user asked for takes another.
func (c *Cluster) takeSnapshot(again bool) {
	s := &c.snapshots
	if c.Plan.Sync == nil || s.job != nil && !again {
		return
	} else if s.job == nil {
		s.job, s.holders = snapshot.NewJob(c.Plan.Sync, c.JobID, c.Log), map[string]holder{}
	}
	s.job.Take(func(err error) { c.Tell(run.NotPrepared{Why: err.Error()}) })
}

// sync gives the member's host the snapshot, unless it has it.
func (m *member) sync(ctx context.Context) (err error) {
	s, h := &m.g.cluster.snapshots, m.host
	if s.job == nil || m.copy.Dir != "" {
		return nil
	}
	if m.copy, err = s.job.Bring(ctx, h.name, h.snapshotCall); err != nil {
		if errors.Is(err, snapshot.ErrCopy) && ctx.Err() == nil {
			h.leaving.Store(true) // it may still be at work on the copy
		}
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders[h.name] = holder{h, m.copy.Place, s.holders[h.name].ranThere()}
	return nil
}

// moveIntoCopy has a request's ranks start in the member's snapshot, if it has one.
func (m *member) moveIntoCopy(r *site.Request) {
	if m.copy.Dir != "" {
		variables := m.copy.Variables(m.g.plan.Sync, slices.Concat(r.Forward, r.Set))
		r.Dir, r.Set = m.copy.Dir, slices.Concat(r.Set, variables)
	}
}

// asSent turns a path in the member's snapshot into that of the file that was sent. Hosts
// with different homes can then be compared, with each other and with this machine.
func (m *member) asSent(path string) string {
	if rest, inside := strings.CutPrefix(path, m.copy.Dir+"/"); inside && m.copy.Dir != "" {
		return lookup.Within(m.g.plan.Dir, rest)
	}
	return path
}

// reportAsSent puts the member's report in terms of the user's own directory.
func (m *member) reportAsSent() {
	if m.copy.Dir != "" {
		m.report.Python = m.asSent(m.report.Python)
		hostinfo.UnderSync(m.report.Problems, m.copy.Dir)
	}
}

// factsAsSent is reportAsSent for a survey.
func (m *member) factsAsSent(facts *hostinfo.Facts) {
	if m.copy.Dir == "" {
		return
	}
	for _, file := range []*hostinfo.File{facts.Program, facts.Script} {
		if file != nil {
			file.Path = m.asSent(file.Path)
		}
	}
	if facts.Python != nil {
		facts.Python.Path = m.asSent(facts.Python.Path)
	}
	hostinfo.UnderSync(facts.ProgramProblems, m.copy.Dir)
	hostinfo.UnderSync(facts.ScriptProblems, m.copy.Dir)
}

// toolDir returns where an mpirun and its daemons run. Hydra insists on finding
// mpirun's directory on every host, so snapshots will do only if their paths agree.
func (g *generation) toolDir(members []*member) string {
	dir := members[0].copy.Dir
	if dir != "" && (g.plan.StandIns.Remote || slices.ContainsFunc(members, func(m *member) bool { return m.copy.Dir != dir })) {
		return "/"
	}
	return cmp.Or(dir, g.plan.Dir)
}

// stepDir returns where a scheduler's tool runs.
func (c *Cluster) stepDir() string {
	if c.Plan.Sync != nil && c.Plan.Sync.StepDir != "" {
		return c.Plan.Sync.StepDir
	}
	return c.Plan.Dir
}

// endSnapshots tells the user of the ranks' files, and fetches them. It needs one agent
// for each snapshot, and starts one where none is left: a job step's agents end with
// its ranks, and a host may have been dropped or replaced.
func (c *Cluster) endSnapshots() {
	s := &c.snapshots
	if s.job == nil {
		return
	}
	s.job.Stop()
	defer c.await(s.job.Fetching)()
	c.mu.Lock()
	last := c.generation
	c.mu.Unlock()
	inLast := func(h *host) bool { return last != nil && last.member(h.name) != nil }

	ends, agents := s.group(inLast)
	// A job step serves the hosts that the last attempt had, and another those of
	// earlier ones. The rest go singly, as they may be down.
	steps := map[bool][]*host{}
	for _, h := range agents {
		if h.inStep && h.dismissed.Load() {
			steps[inLast(h)] = append(steps[inLast(h)], h)
		}
	}
	revisits := map[bool]revisit{true: c.revisit(steps[true]), false: c.revisit(steps[false])}
	for i, h := range agents {
		ends[i].Needed = c.Plan.Elastic == nil && inLast(h)
		ends[i].Reach = func() (snapshot.Call, error) {
			switch {
			case h.answers():
				return h.snapshotCall, nil
			case slices.Contains(steps[inLast(h)], h):
				return revisits[inLast(h)](h)
			case ends[i].Hosts == nil || c.Plan.Sync.Fetch == nil:
				return nil, fleet.ErrGone // and not worth waiting for
			}
			return c.revisit([]*host{h})(h)
		}
	}
	if err := s.job.End(c.lasting, ends); err != nil {
		c.Tell(run.OutputFailed{Err: err})
	}
}

func (h *host) answers() bool { return !h.dismissed.Load() && !isClosed(h.gone) }

// group returns the hosts by the snapshot that they share, and for each snapshot the
// last agent of the host that is most likely to be reached.
func (s *snapshots) group(inLast func(*host) bool) (ends []snapshot.Holder, agents []*host) {
	promise := func(h *host) int {
		switch {
		case h.answers():
			return 3
		case !h.dismissed.Load():
			return 0 // it was lost
		case inLast(h):
			return 2
		}
		return 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	byToken := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(s.holders)) {
		h := s.holders[name]
		i, seen := byToken[h.Token]
		if !seen {
			i, byToken[h.Token] = len(ends), len(ends)
			ends, agents = append(ends, snapshot.Holder{Dir: h.Dir}), append(agents, h.host)
		}
		if h.ranThere() {
			ends[i].Hosts = append(ends[i].Hosts, name)
		}
		if promise(h.host) > promise(agents[i]) {
			agents[i] = h.host
		}
	}
	return ends, agents
}

// A revisit returns the way to a new agent on the host of one that has ended.
type revisit func(*host) (snapshot.Call, error)

// revisit starts new agents on all of these hosts, once the first is asked for.
func (c *Cluster) revisit(hosts []*host) revisit {
	var targets []hostfile.Host
	for _, h := range hosts {
		targets = append(targets, h.target)
	}
	connect := sync.OnceValues(func() (*party, error) {
		limit := c.Plan.StartTimeout
		if c.Plan.Sync.Fetch == nil {
			limit = min(5*time.Second, limit) // it is only to tidy up
		}
		ctx, cancel := context.WithTimeout(c.lasting, limit)
		defer cancel()
		p := newParty(targets)
		return p, c.reach.connect(ctx, p)
	})
	return func(h *host) (snapshot.Call, error) {
		p, err := connect()
		at := slices.Index(hosts, h)
		if p.agents[at] == nil {
			return nil, cmp.Or(p.failures[at], err, errors.New("no agent started there"))
		}
		return p.agents[at].snapshotCall, nil
	}
}
