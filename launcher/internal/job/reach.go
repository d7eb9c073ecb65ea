package job

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
)

// party is hosts that are being reached together.
type party struct {
	hosts []hostfile.Host
	// nodes are by index in hosts, and nil until they answer.
	nodes []*node
	// pending says what each host that is still awaited was last found doing.
	pending  map[int]string
	failures map[int]error
	// err is a failure of them all.
	err error
	// over is set, and done called, once nothing is pending.
	over bool
	done func()
	// open says that more hosts may answer than were asked for.
	open bool
	// changed is when a host last answered or failed.
	changed time.Time
}

// reach starts the agents of hosts, all at once.
func (a *attempt) reach(hosts []hostfile.Host, done func(*party)) *party {
	p := &party{hosts: hosts, nodes: make([]*node, len(hosts)), pending: map[int]string{}, failures: map[int]error{}}
	p.done = func() { done(p) }
	for i := range hosts {
		p.pending[i] = ""
	}
	if a.Scheduler != nil {
		a.startGang(p, true)
		return p
	}
	for i, host := range hosts {
		a.background(func() func() {
			ctx, cancel := a.startContext()
			defer cancel()
			agent, err := a.dial(ctx, host, func(why string) { a.post(func() { p.note(i, why) }) })
			return func() {
				switch {
				case err != nil:
					p.failures[i] = err
				case a.stopping:
					agent.HangUp()
					p.failures[i] = context.Canceled
				default:
					p.nodes[i] = a.adopt(agent, host, i, a.StandIns != nil)
				}
				p.settle(i)
			}
		})
	}
	return p
}

func (a *attempt) dial(ctx context.Context, host hostfile.Host, waiting func(string)) (*fleet.Agent, error) {
	stream, err := a.dialer.Dial(ctx, host, waiting)
	if err != nil {
		return nil, err
	}
	return a.greet(ctx, stream)
}

func (p *party) note(i int, why string) {
	if _, pending := p.pending[i]; pending {
		p.pending[i] = why
	}
}

func (p *party) settle(i int) {
	delete(p.pending, i)
	if p.changed = time.Now(); len(p.pending) == 0 && !p.open {
		p.finish(nil)
	}
}

func (p *party) finish(err error) {
	if !p.over {
		p.over, p.err = true, err
		p.done()
	}
}

// awaited describes the hosts that have yet to answer.
func (p *party) awaited() string {
	var names []string
	why := ""
	for _, i := range slices.Sorted(maps.Keys(p.pending)) {
		names = append(names, p.hosts[i].Name)
		if why == "" && p.pending[i] != "" {
			why = ": " + p.pending[i]
		}
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf("%s (%d of %d hosts)%s", hostfile.Fold(names), len(names), len(p.hosts), why)
}

func (p *party) problems() (problems fleet.Problems) {
	for _, i := range slices.Sorted(maps.Keys(p.failures)) {
		problems = append(problems, fleet.Unreached(p.hosts[i].Name, p.failures[i]))
	}
	return problems
}

func (p *party) arrived() []*node {
	return slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return n == nil })
}

// reachAll returns the hosts' nodes in order, or ends the attempt.
func (a *attempt) reachAll(hosts []hostfile.Host) []*node {
	// After one failure the others get a moment, so that a shared cause is told whole.
	const moment = 2 * time.Second
	p := a.reach(hosts, func(*party) {})
	a.await(forever, p.awaited, func() bool {
		// A scheduler that was given the user's own layout may leave hosts out.
		return p.over || a.ending() || len(a.claims) == a.NumProc || len(p.failures) > 0 && time.Since(p.changed) > moment
	})
	problems := p.problems()
	if !a.ending() {
		a.lostHosts = problems.Unreachable()
	}
	a.cannotStart(p.err)
	a.cannotStart(problems.Err())
	p.finish(nil)
	return p.arrived()
}
