package bandwidth

import (
	"context"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

var _ = wire.Register(Request{}, Result{})

// Serve returns the agent's hook.
func Serve(*agent.Agent) agent.Hook {
	return agent.Hook{Handlers: []agent.Handler{agent.Answer(Answer)}}
}

// Between returns each member's speed, on the link that its ranks would use.
func Between(ctx context.Context, members []*fleet.Member) []Speed {
	return Measure(len(members), func(a, b int) (float64, error) {
		ctx, cancel := context.WithTimeout(ctx, Patience)
		defer cancel()
		server, err := fleet.Call[Result](ctx, members[b].Agent, Request{Listen: members[b].Link.Address})
		if err != nil {
			return 0, err
		}
		result, err := fleet.Call[Result](ctx, members[a].Agent, Request{Peer: server})
		return result.Rate, err
	})
}
