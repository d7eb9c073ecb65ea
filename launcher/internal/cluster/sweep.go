package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// sweep reaches hosts once more, in case an agent and its guard were both killed
// and so left the ranks' children behind.
func (c *Cluster) sweep() {
	const timeout = 3 * time.Second
	c.mu.Lock()
	unswept := c.unswept
	c.unswept = nil
	c.mu.Unlock()
	var hosts []hostfile.Host
	var marks []string
	for _, h := range unswept {
		hosts, marks = append(hosts, h.target), append(marks, h.mark)
	}
	if hosts == nil {
		return
	}
	ctx, cancel := context.WithTimeout(c.lasting, timeout)
	defer cancel()
	p := newParty(hosts)
	err := c.reach.connect(ctx, p)
	visitors := p.arrived()
	problems := onAll(visitors, func(h *host) fleet.Problems {
		_, err := fleet.Call[wire.Reply](ctx, h.Agent, wire.Sweep{Marks: marks})
		h.dismiss()
		return h.problem(err)
	})
	if err = errors.Join(err, append(p.problems(), problems...).Err()); err != nil {
		c.Log.Debug().Msgf("not swept: %v", err)
	}
	awaitGone(visitors...)
}
