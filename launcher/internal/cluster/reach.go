package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
)

// A reach is a way to start agents.
type reach interface {
	// connect returns when each of the party's hosts has arrived or failed, or ctx
	// ends. An error is a failure of them all.
	connect(ctx context.Context, p *party) error
}

// logins reaches each host by itself: through SSH, a remote shell or a pipe.
type logins struct{ c *Cluster }

func (l logins) connect(ctx context.Context, p *party) error {
	ctx, cancel := l.c.startTimeout(ctx)
	defer cancel()
	var group sync.WaitGroup
	for i, target := range p.hosts {
		group.Go(func() {
			if agent, err := l.dial(ctx, target, func(why string) { p.note(i, why) }); err != nil {
				p.fail(i, err)
			} else {
				p.arrive(i, l.c.adopt(agent, origin{name: target.Name, target: target}))
			}
		})
	}
	group.Wait()
	return nil
}

func (l logins) dial(ctx context.Context, target hostfile.Host, waiting func(string)) (*fleet.Agent, error) {
	stream, err := l.c.Dialer.Dial(ctx, target, waiting)
	if err != nil {
		return nil, err
	}
	return fleet.Greet(ctx, stream)
}

// party is hosts that are being reached together. It is safe for concurrent use.
type party struct {
	hosts []hostfile.Host

	mu sync.Mutex
	// agents are by index in hosts, and nil until they answer. Any beyond those are
	// on hosts that a scheduler chose.
	agents []*host
	// pending says what each host that is still awaited was last found doing.
	pending  map[int]string
	failures map[int]error
	// giveUp, if set, runs after a failure, once nothing else has happened for
	// failureWindow. Failures after that are its own doing, and are not recorded.
	giveUp func()
	timer  *time.Timer
	gaveUp bool
}

// failureWindow lets the other hosts fail too, so that a shared cause is told whole.
const failureWindow = 2 * time.Second

func newParty(hosts []hostfile.Host) *party {
	p := &party{hosts: hosts, failures: map[int]error{}}
	p.reset("")
	return p
}

// reset awaits every host again.
func (p *party) reset(why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.agents, p.pending = make([]*host, len(p.hosts)), map[int]string{}
	for i := range p.hosts {
		p.pending[i] = why
	}
}

// note says what a host, or for -1 every host, is waiting for.
func (p *party) note(i int, why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, pending := p.pending[i]; pending {
		p.pending[i] = why
	} else if i < 0 {
		for i := range p.pending {
			p.pending[i] = why
		}
	}
}

// arrive takes the agent of the i-th host or, for -1, of one more.
func (p *party) arrive(i int, h *host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i < 0 {
		p.agents = append(p.agents, h)
		return
	}
	p.agents[i] = h
	p.settle(i)
}

func (p *party) fail(i int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.gaveUp {
		p.failures[i] = err
		p.settle(i)
	}
}

func (p *party) settle(i int) {
	delete(p.pending, i)
	switch {
	case p.giveUp == nil || len(p.failures) == 0:
	case p.timer != nil:
		p.timer.Reset(failureWindow)
	default:
		p.timer = time.AfterFunc(failureWindow, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.gaveUp = true
			p.giveUp()
		})
	}
}

func (p *party) awaits(i int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, pending := p.pending[i]
	return pending
}

func (p *party) complete() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.pending) == 0
}

// awaited describes the hosts that have yet to answer.
func (p *party) awaited() string {
	p.mu.Lock()
	defer p.mu.Unlock()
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
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, i := range slices.Sorted(maps.Keys(p.failures)) {
		problems = append(problems, fleet.Unreached(p.hosts[i].Name, p.failures[i]))
	}
	return problems
}

func (p *party) arrived() []*host {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.agents), func(h *host) bool { return h == nil })
}
