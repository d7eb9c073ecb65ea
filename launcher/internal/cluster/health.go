package cluster

import (
	"context"
	"sync"

	"github.com/gorun/gorun/launcher/internal/bandwidth"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/health"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// unhealthy is the error of hosts that failed the user's health check.
type unhealthy struct{ fleet.Problems }

func (u unhealthy) Unwrap() error { return u.Problems }

func (g *generation) checkHealth(ctx context.Context, members []*member) error {
	if g.plan.HealthCheck.Command == "" {
		return nil
	}
	defer g.cluster.awaitText("the health check")()
	if problems := onAll(members, func(m *member) fleet.Problems { return m.checkHealth(ctx) }); problems != nil {
		return unhealthy{problems}
	}
	return nil
}

// checkHealth runs the user's check, if there is one. An agent whose check is cut
// short is not used again, as its next generation would have to wait for it.
func (m *member) checkHealth(ctx context.Context) fleet.Problems {
	check := m.g.plan.HealthCheck
	if check.Command == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, check.Timeout+m.g.plan.StartTimeout)
	defer cancel()
	_, err := fleet.Call[wire.Reply](ctx, m.host.Agent, check)
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		m.host.leaving.Store(true)
	}
	return fleet.Problems{{Host: m.host.name, What: err.Error(), Unreachable: true}}
}

// look returns the conditions of the members that answer in time.
func (g *generation) look(ctx context.Context, members []*member, request health.Look) map[string]outcome.Condition {
	defer g.cluster.awaitText("the hosts to look for the cause")()
	ctx, cancel := context.WithTimeout(ctx, health.LookTimeout)
	defer cancel()
	var mu sync.Mutex
	conditions := map[string]outcome.Condition{}
	_ = onAll(members, func(m *member) fleet.Problems {
		condition, err := fleet.Call[outcome.Condition](ctx, m.host.Agent, request)
		if err != nil && ctx.Err() != nil {
			m.host.leaving.Store(true) // as after a check that was cut short
		} else if err == nil {
			mu.Lock()
			defer mu.Unlock()
			conditions[m.host.name] = condition
		}
		return nil
	})
	return conditions
}

// measure returns each member's speed, on the link that its ranks would use.
func (g *generation) measure(ctx context.Context, members []*member) []bandwidth.Speed {
	defer g.cluster.awaitText("the hosts to measure their bandwidth")()
	return bandwidth.Measure(len(members), func(a, b int) (float64, error) {
		ctx, cancel := context.WithTimeout(ctx, bandwidth.Patience)
		defer cancel()
		server, err := fleet.Call[bandwidth.Result](ctx, members[b].host.Agent, bandwidth.Request{Listen: members[b].host.link.Address})
		if err != nil {
			return 0, err
		}
		result, err := fleet.Call[bandwidth.Result](ctx, members[a].host.Agent, bandwidth.Request{Peer: server})
		return result.Rate, err
	})
}
