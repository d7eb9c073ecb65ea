package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/bandwidth"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/health"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// Questions are what to find out about hosts, without starting any rank.
type Questions struct {
	Hosts []hostfile.Host
	// CountGPUs asks for the reports alone, with their GPUs. Otherwise the network is
	// chosen too, and the hosts are surveyed.
	CountGPUs bool
	// Mpirun is the path of one that every host must have.
	Mpirun string
	// Bandwidth has the hosts tested in pairs.
	Bandwidth bool
	// OnlyDecide stops once the plan is whole.
	OnlyDecide bool
}

// Finding is what one host had to say, or the Err that kept it from that.
type Finding struct {
	Host   hostfile.Host
	Route  transport.Route
	Err    error
	Report site.Report
	// NotEntered says that Err is the failure of its container or its set-up.
	NotEntered bool

	// The rest come from the survey.
	Link            netprobe.Choice
	Facts           hostinfo.Facts
	Asked, Answered time.Time
	Condition       outcome.Condition
	// Unhealthy says how it failed the user's health check, if it did.
	Unhealthy string
	// Speed is nil unless it was measured.
	Speed *bandwidth.Speed
}

// Examination is what a job's hosts had to say.
type Examination struct {
	Findings []Finding
	// Network is why no network joins the hosts that answered.
	Network error
}

// Examine goes through the start-up with every host, in place of a run. A host that
// fails does not stop the others.
func (c *Cluster) Examine(ctx context.Context, q Questions) (e Examination) {
	c.takeSnapshot(false)
	g, p := c.newGeneration(c.Plan, 0), newParty(q.Hosts)
	done := c.await(p.awaited)
	err := c.reach.connect(ctx, p)
	done()

	e.Findings = make([]Finding, len(q.Hosts))
	var members []*member
	of := map[*member]*Finding{}
	for i, target := range q.Hosts {
		f := &e.Findings[i]
		if f.Host, f.Err = target, p.failures[i]; p.agents[i] != nil {
			m := g.addMember(p.agents[i], target)
			members, of[m], f.Route = append(members, m), f, m.host.Route
		} else if f.Err == nil {
			f.Err = errors.Join(err, ctx.Err())
		}
	}
	if members = g.enterExamined(ctx, members, of); q.OnlyDecide {
		return e
	} else if m := g.plan.MPI.Mpirun; m != nil && g.plan.Fallback == nil {
		q.Mpirun = m.Path // which may only now be known
	}
	done = c.awaitText("the hosts to describe themselves")
	request := site.Request{CountGPUs: q.CountGPUs, Alone: allLocal(members)}
	_ = onAll(members, func(m *member) fleet.Problems {
		of[m].Err = m.setUp(ctx, request)
		of[m].Report = m.report
		return nil
	})
	done()
	if members = slices.DeleteFunc(members, func(m *member) bool { return of[m].Err != nil }); q.CountGPUs || len(members) == 0 {
		return e
	}
	if e.Network = g.chooseNetwork(ctx, members); e.Network == nil {
		var hosts []hostfile.Host
		for _, m := range members {
			hosts = append(hosts, m.target)
		}
		if slots, err := hostfile.Assign(hosts, 0); err == nil {
			_ = g.lay(slots, members) // without layouts the survey only says less
		}
	}
	// Each of an agent's checks has a time-out of its own.
	defer c.awaitText("the hosts to describe themselves")()
	_ = onAll(members, func(m *member) fleet.Problems {
		f := of[m]
		f.Link, f.Asked = m.host.link, time.Now()
		f.Facts, f.Err = fleet.Call[hostinfo.Facts](ctx, m.host.Agent, wire.Survey{Layout: m.layout, Mpirun: q.Mpirun})
		m.factsAsSent(&f.Facts)
		for _, problems := range [][]hostinfo.Problem{f.Facts.ProgramProblems, f.Facts.ScriptProblems} {
			for i, p := range problems {
				problems[i].Remedy = p.Reconsider(g.plan.Dir, g.plan.Command, m.local())
			}
		}
		f.Answered, f.Unhealthy = time.Now(), whatOf(m.checkHealth(ctx))
		return nil
	})
	for name, condition := range g.look(ctx, members, health.Look{}) {
		of[g.member(name)].Condition = condition
	}
	if q.Bandwidth && e.Network == nil && len(members) > 1 {
		for i, speed := range g.measure(ctx, members) {
			of[members[i]].Speed = &speed
		}
	}
	return e
}
