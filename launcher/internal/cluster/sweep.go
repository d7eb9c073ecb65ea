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
// and so left the ranks' children and mpirun's files behind.
func (c *Cluster) sweep() {
	const timeout = 3 * time.Second
	c.mu.Lock()
	unswept := c.unswept
	c.unswept = nil
	c.mu.Unlock()
	var hosts []hostfile.Host
	var left wire.Sweep
	for _, h := range unswept {
		hosts, left.Marks = append(hosts, h.target), append(left.Marks, h.mark)
		if dir := h.scratch.Load(); dir != nil {
			left.Dirs = append(left.Dirs, *dir)
		}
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
		_, err := fleet.Call[wire.Reply](ctx, h.Agent, left)
		h.dismiss()
		return h.problem(err)
	})
	if err = errors.Join(err, append(p.problems(), problems...).Err()); err != nil {
		c.Log.Debug().Msgf("not swept: %v", err)
	}
	awaitGone(visitors...)
}
