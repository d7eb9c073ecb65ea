package job

import (
	"context"
	"errors"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// Finding is what one host had to say, or the Err that kept it from that.
type Finding struct {
	Host  hostfile.Host
	Route transport.Route
	Err   error
	GPUs  []string

	// The rest come only from a thorough examination.
	Link            netprobe.Choice
	Facts           hostinfo.Facts
	Asked, Answered time.Time
}

// Examination is what a job's hosts had to say.
type Examination struct {
	Findings []Finding
	// Network is why no network joins the hosts that answered.
	Network error
	// Interrupted is the ending of an examination that was cut short.
	Interrupted *outcome.Ending
}

// Examine goes through the start-up with every host, and starts no rank. A
// host that fails does not stop the others.
func (j *Job) Examine(thorough bool) (e Examination) {
	defer j.dialer.Close()
	j.StandIns, j.Elastic, j.Timeout = nil, nil, 0
	a := j.newAttempt(0)
	a.onLost = func(*node, string) {} // its calls fail
	p := a.reach(j.Hosts, func(*party) {})
	a.await(forever, p.awaited, func() bool { return p.over || a.ending() })

	e.Findings = make([]Finding, len(j.Hosts))
	of := map[*node]*Finding{}
	for i, host := range j.Hosts {
		e.Findings[i] = Finding{Host: host, Err: p.failures[i]}
		if n := p.nodes[i]; n != nil {
			of[n], e.Findings[i].Route = &e.Findings[i], n.Route
		} else if p.failures[i] == nil {
			e.Findings[i].Err = errors.Join(p.err, a.starting.Err())
		}
	}
	nodes := p.arrived()
	a.during("the hosts to describe themselves", func(ctx context.Context) error {
		_ = onAll(nodes, func(n *node) fleet.Problems {
			setup := a.setupFor(n)
			setup.Site.CountGPUs = !thorough
			n.ready, of[n].Err = fleet.Call[wire.Ready](ctx, n.Agent, setup)
			of[n].GPUs = n.ready.GPUs
			return nil
		})
		if thorough {
			e.Network = a.survey(nodes, of)
		}
		return nil
	})
	a.wrapUp()
	if !j.askedToStop.IsZero() {
		e.Interrupted = a.Ending
	}
	return e
}

// survey is not bound by --start-timeout: each of an agent's checks has its own.
func (a *attempt) survey(nodes []*node, of map[*node]*Finding) error {
	var ready []*node
	for _, n := range nodes {
		if of[n].Err == nil {
			ready = append(ready, n)
		}
	}
	err := a.chooseNetwork(ready)
	_ = onAll(ready, func(n *node) fleet.Problems {
		f := of[n]
		f.Link, f.Asked = n.link, time.Now()
		f.Facts, f.Err = fleet.Call[hostinfo.Facts](a.starting, n.Agent, wire.Survey{Mpirun: a.Mpirun})
		f.Answered = time.Now()
		return nil
	})
	return err
}
