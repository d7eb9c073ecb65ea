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
		variables := m.copy.Variables(m.g.plan.Sync, lookup.Value(slices.Concat(r.Forward, r.Set), "PYTHONPATH"))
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
	ends, absent := s.group()
	c.revisit(ends, absent)
	if err := s.job.End(c.lasting, ends); err != nil {
		c.Tell(run.OutputFailed{Err: err})
	}
}

// group returns the hosts by the snapshot that they share. For each that ranks ran in
// and no agent is left at, absent has the last agent of one of its hosts.
func (s *snapshots) group() (ends []snapshot.Holder, absent map[int]*host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	absent = map[int]*host{}
	byToken := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(s.holders)) {
		h := s.holders[name]
		i, seen := byToken[h.Token]
		if !seen {
			i, byToken[h.Token], ends = len(ends), len(ends), append(ends, snapshot.Holder{Dir: h.Dir})
		}
		if h.ranThere() {
			ends[i].Hosts = append(ends[i].Hosts, name)
		}
		switch {
		case ends[i].Call != nil:
		case !h.dismissed.Load() && !isClosed(h.gone):
			ends[i].Call = h.snapshotCall
			delete(absent, i)
		case h.ranThere() && (absent[i] == nil || !absent[i].dismissed.Load()):
			absent[i] = h.host
		}
	}
	return ends, absent
}

// revisit gives the ends that are absent a new agent, or the reason why they have none.
func (c *Cluster) revisit(ends []snapshot.Holder, absent map[int]*host) {
	limit := min(5*time.Second, c.Plan.StartTimeout) // it is only for a message
	if c.Plan.Sync.Fetch != nil {
		limit = c.Plan.StartTimeout
	}
	ctx, cancel := context.WithTimeout(c.lasting, limit)
	defer cancel()
	// One job step serves the hosts of the last. The others go singly, as they may be down.
	parties := [][]int{nil}
	for i, h := range absent {
		if h.inStep && h.dismissed.Load() {
			parties[0] = append(parties[0], i)
		} else {
			parties = append(parties, []int{i})
		}
	}
	_ = onAll(parties, func(indexes []int) fleet.Problems {
		if indexes == nil {
			return nil
		}
		var targets []hostfile.Host
		for _, i := range indexes {
			targets = append(targets, absent[i].target)
		}
		p := newParty(targets)
		err := c.reach.connect(ctx, p)
		for at, i := range indexes {
			if h := p.agents[at]; h != nil {
				ends[i].Call = h.snapshotCall
			} else {
				ends[i].Err = cmp.Or(p.failures[at], err, errors.New("no agent started there"))
			}
		}
		return nil
	})
}
