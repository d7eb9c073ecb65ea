package nested

import (
	"fmt"
	"sync/atomic"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

var _ = wire.Register(found{})

// Hook returns the launcher's side, which ends a job once two of its ranks have started a
// separate one. One rank alone may do so, as for an evaluation after training.
func Hook(tell func(run.Input)) cluster.Hook {
	var count atomic.Int64
	return cluster.Hook{
		Opened: func(run.Open) { count.Store(0) },
		Received: func(message any) bool {
			f, ours := message.(found)
			if ours && count.Add(1) == 2 {
				tell(run.Overruled{Status: 1, Why: fmt.Sprintf("rank %d on %s, like another rank before it, %s", f.Slot.Rank, f.Slot.Host, f.Why)})
			}
			return ours
		},
	}
}

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	return agent.Hook{Started: func(s agent.Started) []string {
		if len(s.Ranks) > 0 && s.Ranks[0].Slot.Size > 1 && s.Site.Torchrun == nil {
			go watch(s, a.Descendants)
		}
		return nil
	}}
}
