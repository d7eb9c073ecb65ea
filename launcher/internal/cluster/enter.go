package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/setup"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// This file serves a job with a set-up or a container. Only its hosts have its
// software, so it begins with a plan that has no backend, and the first host that is
// ready answers the questions that planning has left.

// Software is a host that has the job's environment.
type Software struct {
	Dir     string
	Environ []string
	Ask     func(site.Question) (site.Answer, error)
}

// entries is what a cluster knows of that. It is safe for concurrent use.
type entries struct {
	// Decide returns the whole plan. It is called once, and set before any order.
	Decide func(context.Context, Software) (*plan.Job, error)

	deciding sync.Mutex
	refusal  error
	decided  atomic.Pointer[plan.Job]
	// left holds the *setup.Result of each hostFiles.
	left sync.Map
	// shown holds the latest wire.Entry of each host that the job waits for, by name.
	shown sync.Map
}

type hostFiles struct{ host, snapshot string }

// latestPlan returns the whole plan, if there is one yet.
func (c *Cluster) latestPlan() *plan.Job {
	if decided := c.decided.Load(); decided != nil {
		return decided
	}
	return c.Plan
}

// enter returns when the host has its container and its set-up, which may take any
// time. What failed is left in the member's report, and tell, which may be nil, hears
// how the work is getting on.
func (m *member) enter(ctx context.Context, tell func(wire.Entry)) error {
	c := m.g.cluster
	if !c.Plan.Enters() || m.entry.Done {
		return nil
	}
	// The snapshot is the container's directory, and the set-up's.
	if err := m.sync(ctx); err != nil {
		return err
	}
	request := wire.Enter{Request: site.Request{Recipe: c.Plan.Recipe, Local: m.local()}, Snapshot: m.copy.Digest(),
		Container: c.Plan.Container, Setup: c.Plan.Setup}
	m.moveIntoCopy(&request.Request)
	place := hostFiles{m.host.name, request.Snapshot}
	// The agents of a job step are new for each attempt, but their host is not.
	if left, known := c.left.Load(place); known && m.host.inStep && c.Plan.Container.Image == "" {
		request.Known = left.(*setup.Result)
	}
	for m.host.Send(request); !m.entry.Done; {
		entry, err := fleet.Call[wire.Entry](ctx, m.host.Agent, wire.AwaitEntry{})
		if err != nil {
			return err
		}
		if entry.Runtime != nil && m.entry.Runtime == nil {
			c.Log.Debug().Msgf("%s: running %s", m.host.name, transport.Quote(entry.Runtime))
		}
		if entry.Printed != m.entry.Printed && entry.Printed != "" {
			c.Log.Debug().Msgf("%s: %s: %s", m.host.name, entry.Doing, entry.Printed)
		}
		if m.entry = entry; tell != nil {
			tell(entry)
		}
	}
	if m.entry.Failure != "" {
		m.report.Problems = []hostinfo.Problem{{What: m.entry.Failure}}
	} else if m.entry.Left != nil {
		c.left.Store(place, m.entry.Left)
	}
	return nil
}

// enterAll has members enter side by side, and shows the wait. With giveUp, one's
// failure soon ends the wait for the others.
func (g *generation) enterAll(ctx context.Context, members []*member, giveUp bool) fleet.Problems {
	shown := &g.cluster.shown
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	return onAll(members, func(m *member) fleet.Problems {
		defer shown.Delete(m.host.name)
		err := m.enter(waiting, func(state wire.Entry) { shown.Store(m.host.name, state) })
		if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			return nil
		}
		problems := m.problems(err)
		if problems != nil && giveUp {
			time.AfterFunc(failureWindow, cancel)
		}
		return problems
	})
}

// awaitedEntries names the hosts that are at the same work as the first that is not done.
func (e *entries) awaitedEntries() string {
	states := map[string]wire.Entry{}
	for name, state := range e.shown.Range {
		states[name.(string)] = state.(wire.Entry)
	}
	var first wire.Entry
	var names []string
	for _, name := range slices.Sorted(maps.Keys(states)) {
		if state := states[name]; !state.Done && (names == nil || state.Doing == first.Doing) {
			if names = append(names, name); first.Printed == "" {
				first = state
			}
		}
	}
	switch {
	case names == nil:
		return ""
	case first.Printed == "":
		return first.Doing + " on " + hostfile.Fold(names)
	}
	return first.Doing + " on " + hostfile.Fold(names) + ": " + first.Printed
}

// decide gives the generation the whole plan, which a member that has entered helps to
// make if there is none yet. It reports whether that changed the generation's plan.
func (g *generation) decide(ctx context.Context, m *member) (changed bool, err error) {
	c := g.cluster
	c.deciding.Lock()
	defer c.deciding.Unlock()
	if c.decided.Load() == nil && c.refusal == nil {
		defer c.awaitText(m.host.name + " to examine the program")()
		var decided *plan.Job
		decided, c.refusal = c.Decide(ctx, Software{Dir: cmp.Or(m.copy.Dir, c.Plan.Dir), Environ: m.entry.Environ, Ask: func(q site.Question) (site.Answer, error) {
			ctx, cancel := c.startTimeout(ctx)
			defer cancel()
			answer, err := fleet.Call[site.Answer](ctx, m.host.Agent, q)
			return answer, m.host.problem(err).Err()
		}})
		c.decided.Store(decided)
	}
	if changed = c.refusal == nil && g.plan == c.Plan; changed {
		g.plan = c.decided.Load()
	}
	return changed, c.refusal
}

// enterFixed serves a job of fixed size. It reports whether the start-up must begin
// again, as the backend that has now been chosen may need other agents.
func (g *generation) enterFixed(ctx context.Context, members []*member) (again bool, err error) {
	c := g.cluster
	if !c.Plan.Enters() {
		return false, nil
	}
	if err := g.enterAll(ctx, members, true).Err(); err != nil {
		return false, err
	}
	if changed, err := g.decide(ctx, members[0]); !changed {
		return false, err
	}
	var hosts []*host
	for _, m := range members {
		m.leave()
		hosts = append(hosts, m.host)
	}
	g.mu.Lock()
	clear(g.members)
	g.mu.Unlock()
	if g.reach, g.starter = backend(g); g.reach != c.reach {
		c.dismissAndAwait(hosts)
		c.awaitSteps(c.allTools()...)
	}
	return true, nil
}

// enterElastic serves one host that joins an elastic job.
func (g *generation) enterElastic(ctx context.Context, m *member) error {
	if !g.cluster.Plan.Enters() {
		return nil
	}
	if err := g.enterAll(ctx, []*member{m}, false).Err(); err != nil {
		return err
	}
	_, err := g.decide(ctx, m)
	if err != nil {
		m.report.Problems = []hostinfo.Problem{{What: err.Error()}} // no other host would do better
	}
	return err
}

// enterExamined serves Examine, and returns the members that are left to examine.
// Whoever set Decide hears of a refusal.
func (g *generation) enterExamined(ctx context.Context, members []*member, of map[*member]*Finding) []*member {
	if !g.cluster.Plan.Enters() {
		return members
	}
	for _, problem := range g.enterAll(ctx, members, false) {
		f := of[g.member(problem.Host)]
		f.Err, f.NotEntered = errors.New(problem.What), !problem.Unreachable
	}
	if members = slices.DeleteFunc(members, func(m *member) bool { return of[m].Err != nil }); len(members) > 0 {
		_, _ = g.decide(ctx, members[0])
	}
	return members
}
