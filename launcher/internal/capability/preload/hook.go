package preload

import (
	"context"
	"sync/atomic"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// wanted tells an agent the modules that a Python is to import for each rank's successor.
type wanted struct{ Modules []string }

var _ = wire.Register(wanted{})

// Stage returns the stage that has a host's ranks leave waiting Pythons. It passes over the
// agents of a job step, as no process outlasts that.
func Stage(modules []string) *fleet.Stage {
	return &fleet.Stage{Run: func(_ context.Context, m *fleet.Member) error {
		if !m.InStep {
			m.Send(wanted{modules})
		}
		return nil
	}}
}

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	var pool Pool
	var asked atomic.Pointer[wanted]
	refill := func() error {
		w := asked.Load()
		if w == nil {
			return nil
		}
		tree, err := a.Tree()
		if err != nil {
			return nil // The job is ending.
		}
		return pool.Refill(tree, w.Modules)
	}
	return agent.Hook{
		Handlers: []agent.Handler{agent.On(func(w wanted) error {
			asked.Store(&w)
			return nil
		})},
		Spawn: func(tree agent.Processes, slot hostfile.Slot, spec proctree.Spec, exited func(proctree.Status)) (int, error) {
			if asked.Load() == nil {
				return tree.Start(spec, exited)
			}
			return pool.Start(tree, slot, spec, exited)
		},
		Started: func(agent.Started) []string {
			if err := refill(); err != nil {
				return []string{"--preload: " + err.Error()}
			}
			return nil
		},
		Children: pool.PIDs,
		Idle:     func() { _ = refill() }, // With no rank started, that only ends the Pythons.
	}
}
