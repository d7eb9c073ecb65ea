package health

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

var _ = wire.Register(Check{}, Look{}, outcome.Condition{})

// Hook returns the launcher's side: the user's check, if it has a Command, and a look at the
// hosts after a failure.
func Hook(check Check, f *fleet.Fleet) cluster.Hook {
	hook := cluster.Hook{Look: func(ctx context.Context, members []*fleet.Member) map[string]outcome.Condition {
		return Conditions(ctx, f, members, Look{AwaitGPUs: true})
	}}
	if check.Command == "" {
		return hook
	}
	hook.Stage = &fleet.Stage{Name: "the health check", Run: func(ctx context.Context, m *fleet.Member) error {
		ctx, cancel := context.WithTimeout(ctx, check.Timeout+m.Plan.StartTimeout)
		defer cancel()
		if _, err := fleet.Finish[wire.Reply](ctx, m.Host, check); err != nil {
			m.Problems = append(m.Problems, fleet.Problem{Host: m.Name, What: err.Error(), Unreachable: true, Unhealthy: true})
		}
		return nil
	}}
	return hook
}

// Conditions returns the conditions of the members that answer in time, by name.
func Conditions(ctx context.Context, f *fleet.Fleet, members []*fleet.Member, look Look) map[string]outcome.Condition {
	defer f.AwaitText("the hosts to look for the cause")()
	ctx, cancel := context.WithTimeout(ctx, LookTimeout)
	defer cancel()
	var mu sync.Mutex
	conditions := map[string]outcome.Condition{}
	_ = fleet.Each(members, func(m *fleet.Member) fleet.Problems {
		if condition, err := fleet.Finish[outcome.Condition](ctx, m.Host, look); err == nil {
			mu.Lock()
			defer mu.Unlock()
			conditions[m.Name] = condition
		}
		return nil
	})
	return conditions
}

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	// watch is set when a generation's first ranks start.
	var watch atomic.Pointer[Watch]
	asUsed := func(s *site.Host) Host {
		env := s.ToolEnv(site.Layout{})
		env.Set(a.Marks()...)
		if s.Host.GPUs != nil {
			env[hostinfo.CUDADevices] = strings.Join(s.Host.GPUs, ",")
		}
		return Host{Dir: s.Dir, Env: env.List(), Run: RunIn(a.Tree)}
	}
	return agent.Hook{
		Starting: func() {
			if watch.Load() == nil {
				watch.Store(NewWatch())
			}
		},
		Started: func(started agent.Started) []string {
			if w := watch.Load(); w != nil && len(started.Ranks) > 0 {
				go w.readGPUs(started.Lasting, asUsed(started.Site))
			}
			return nil
		},
		Retire: func() { watch.Swap(nil).Close() },
		Handlers: []agent.Handler{
			agent.Answer(func(check Check) (wire.Reply, error) {
				return agent.Examine(a, func(s *site.Host) (wire.Reply, error) { return wire.Reply{}, asUsed(s).Check(check) })
			}),
			agent.Answer(func(look Look) (outcome.Condition, error) {
				return agent.Examine(a, func(s *site.Host) (outcome.Condition, error) { return asUsed(s).Look(look, watch.Load()), nil })
			}),
		},
	}
}
