package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/run"
)

// recheckTimeout is how long a restart waits for hosts that may be well again.
const recheckTimeout = 3 * time.Second

// spares are hosts that have no ranks, and are made ready in the background.
type spares struct {
	mu sync.Mutex
	// checks has the checks that are under way or have passed, by host.
	checks map[string]*spareCheck
}

type spareCheck struct {
	cancel context.CancelFunc
	// done is closed when the run has been told of the result.
	done chan struct{}
}

// standBy checks those of the hosts that are not in the job, unless a check is under way or
// has passed.
func (c *Cluster) standBy(hosts []hostfile.Host) (checks []*spareCheck) {
	serving := c.Agents()
	c.spares.mu.Lock()
	defer c.spares.mu.Unlock()
	for _, target := range hosts {
		if serving[target.Name] != nil {
			continue
		}
		if c.spares.checks[target.Name] == nil {
			ctx, cancel := context.WithCancel(c.Fleet.Lasting())
			check := &spareCheck{cancel: cancel, done: make(chan struct{})}
			c.spares.checks[target.Name] = check
			go c.checkSpare(ctx, target, check)
		}
		checks = append(checks, c.spares.checks[target.Name])
	}
	return checks
}

// checkSpare tells the run whether a host can take ranks, and later if it no longer can.
func (c *Cluster) checkSpare(ctx context.Context, target hostfile.Host, check *spareCheck) {
	defer check.cancel()
	members, err := c.Ready(ctx, fleet.Want{Hosts: []hostfile.Host{target}, Quiet: true})
	m, why := members[0], ""
	if err != nil {
		why = cmp.Or(m.Problems.What(), err.Error())
		c.spares.remove(target.Name, check)
	}
	if ctx.Err() == nil {
		c.Tell(run.HostChecked{Host: target.Name, Why: why})
	}
	close(check.done)
	if why != "" {
		return
	}
	select {
	case <-ctx.Done():
	case <-m.Gone():
		if c.spares.remove(target.Name, check) {
			c.Tell(run.HostChecked{Host: target.Name, Why: "the connection to its agent ended"})
		}
	}
}

// remove forgets a check, and reports whether it was still the host's current one.
func (s *spares) remove(name string, check *spareCheck) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.checks[name] == check
	if was {
		delete(s.checks, name)
	}
	return was
}

// recheck calls standBy, and waits briefly for the results.
func (c *Cluster) recheck(hosts []hostfile.Host) {
	ctx, cancel := context.WithTimeout(c.Fleet.Lasting(), recheckTimeout)
	defer cancel()
	for _, check := range c.standBy(hosts) {
		select {
		case <-check.done:
		case <-ctx.Done():
		}
	}
}

// endSpareChecks returns when the hosts that match are free for another use.
func (c *Cluster) endSpareChecks(match func(name string) bool) {
	c.spares.mu.Lock()
	var ended []*spareCheck
	for name, check := range c.spares.checks {
		if match(name) {
			check.cancel()
			ended = append(ended, check)
			delete(c.spares.checks, name)
		}
	}
	c.spares.mu.Unlock()
	for _, check := range ended {
		<-check.done
	}
}

// dismissUnneeded lets go of the agents that only the planner has had a use for.
func (c *Cluster) dismissUnneeded(spares []hostfile.Host) {
	for _, h := range c.Fleet.Hosts() {
		if !c.serves(h) && !slices.ContainsFunc(spares, func(spare hostfile.Host) bool { return spare.Name == h.Name }) {
			h.Dismiss()
		}
	}
}
