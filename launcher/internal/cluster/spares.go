package cluster

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/site"
)

// recheckTimeout is how long a restart waits for hosts that may be well again.
const recheckTimeout = 3 * time.Second

// spares are agents on hosts that have no ranks. They are logged in and checked in
// the background, and serve their hosts only once an attempt takes them.
type spares struct {
	mu     sync.Mutex
	byName map[string]*spare
}

type spare struct {
	cancel context.CancelFunc
	// checked is closed when the check has ended. Agent is set by then if it passed.
	checked chan struct{}
	agent   *host
}

// checkSpare starts to check a host, unless that is under way or has succeeded. It
// returns a channel that is closed once the run has been told of the result.
func (c *Cluster) checkSpare(target hostfile.Host) <-chan struct{} {
	c.spares.mu.Lock()
	defer c.spares.mu.Unlock()
	if s := c.spares.byName[target.Name]; s != nil {
		return s.checked
	}
	ctx, cancel := context.WithCancel(c.lasting)
	s := &spare{cancel: cancel, checked: make(chan struct{})}
	if c.spares.byName == nil {
		c.spares.byName = map[string]*spare{}
	}
	c.spares.byName[target.Name] = s
	go func() {
		defer cancel()
		var why string
		s.agent, why = c.trySpare(ctx, target)
		if s.agent == nil {
			c.spares.remove(target.Name, s)
		}
		if ctx.Err() == nil {
			c.Tell(run.HostChecked{Host: target.Name, Why: why})
		}
		if close(s.checked); s.agent != nil {
			if <-s.agent.gone; c.spares.remove(target.Name, s) {
				c.Tell(run.HostChecked{Host: target.Name, Why: "the connection to its agent ended"})
			}
		}
	}()
	return s.checked
}

// trySpare returns why a host cannot take ranks, or else its agent if that is of use.
func (c *Cluster) trySpare(ctx context.Context, target hostfile.Host) (_ *host, why string) {
	p := newParty([]hostfile.Host{target})
	err := c.reach.connect(ctx, p)
	arrived := p.arrived()
	if len(arrived) == 0 {
		return nil, cmp.Or(p.failures[0], err, errors.New("no agent started there")).Error()
	}
	m := c.newGeneration(c.latestPlan(), 0).addMember(arrived[0], target)
	defer m.leave()
	problems := m.problems(m.setUp(ctx, site.Request{}))
	if problems == nil {
		problems = m.checkHealth(ctx)
	}
	if s := m.g.plan.StandIns; problems == nil && (s == nil || !s.StartsAgents) {
		return m.host, ""
	}
	m.host.dismiss()
	awaitGone(m.host)
	return nil, whatOf(problems)
}

func whatOf(problems fleet.Problems) string {
	var texts []string
	for _, p := range problems {
		texts = append(texts, p.What)
	}
	return strings.Join(texts, "; ")
}

// remove reports whether one was still its host's spare.
func (s *spares) remove(name string, one *spare) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.byName[name] == one
	if was {
		delete(s.byName, name)
	}
	return was
}

// standBy checks those of the hosts that have no agent.
func (c *Cluster) standBy(hosts []hostfile.Host) (checks []<-chan struct{}) {
	for _, target := range hosts {
		if c.serving(target.Name) == nil {
			checks = append(checks, c.checkSpare(target))
		}
	}
	return checks
}

// recheck is standBy, and waits briefly for the results.
func (c *Cluster) recheck(hosts []hostfile.Host) {
	ctx, cancel := context.WithTimeout(c.lasting, recheckTimeout)
	defer cancel()
	for _, checked := range c.standBy(hosts) {
		select {
		case <-checked:
		case <-ctx.Done():
		}
	}
}

// takeSpares ends the checks of the spares that match, and returns their agents.
func (c *Cluster) takeSpares(match func(name string) bool) (agents []*host) {
	c.spares.mu.Lock()
	var taken []*spare
	for name, s := range c.spares.byName {
		if match(name) {
			s.cancel()
			taken = append(taken, s)
			delete(c.spares.byName, name)
		}
	}
	c.spares.mu.Unlock()
	for _, s := range taken {
		if <-s.checked; s.agent != nil && !isClosed(s.agent.gone) {
			agents = append(agents, s.agent)
		}
	}
	return agents
}
