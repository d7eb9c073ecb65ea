package inspect

import (
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

var _ = wire.Register(Request{}, Reply{})

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	var inspector Inspector
	return agent.Hook{
		Handlers: []agent.Handler{agent.Answer(func(r Request) (Reply, error) { return inspector.Answer(r, a.RankPIDs()), nil })},
		Started: func(started agent.Started) []string {
			if len(started.Ranks) > 0 {
				inspector.traceDir.Store(lookup.Value(started.Ranks[0].Env, recorder.Variable))
			}
			return nil
		},
	}
}
