package launcher

import (
	"io"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/bandwidth"
	"github.com/gorun/gorun/launcher/internal/capability/container"
	"github.com/gorun/gorun/launcher/internal/capability/doctor"
	"github.com/gorun/gorun/launcher/internal/capability/health"
	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/capability/nested"
	"github.com/gorun/gorun/launcher/internal/capability/preload"
	"github.com/gorun/gorun/launcher/internal/capability/service"
	"github.com/gorun/gorun/launcher/internal/capability/setup"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/capability/terminal"
	"github.com/gorun/gorun/launcher/internal/capability/trace"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/common/tty"
)

// A capability is something that gorun does for a job beyond running its ranks. Each is a
// package that neither the fleet, the agent nor the wire imports.
type capability struct {
	// agent returns the side that runs on each host.
	agent func(*agent.Agent) agent.Hook
	// launcher, if set, returns the side that runs here. That is empty for a job without it.
	launcher func(wiring) cluster.Hook
}

// wiring is what a capability's launcher side is made from.
type wiring struct {
	cluster.Job
	*blueprint
	// terminals is nil unless the job prints to one, and stdin may be nil.
	terminals func(hostfile.Slot) tty.Request
	stdin     io.Reader
}

// capabilities is the one list of them. Their stages run in this order. The agents of those
// that follow the container run inside it.
var capabilities = []capability{
	{snapshot.Serve, func(w wiring) cluster.Hook {
		if w.sync == nil {
			return cluster.Hook{}
		}
		return snapshot.Hook(w.sync, w.Job)
	}},
	{agent: snapshot.ServeRemoval},
	{container.Serve, func(w wiring) cluster.Hook { return stageIf(w.container.Image != "", container.Stage(w.container)) }},
	{setup.Serve, func(w wiring) cluster.Hook { return stageIf(w.setup != "", setup.Stage(w.setup)) }},
	{health.Serve, func(w wiring) cluster.Hook { return health.Hook(w.healthCheck, w.Fleet) }},
	{preload.Serve, func(w wiring) cluster.Hook { return stageIf(w.preload != nil, preload.Stage(w.preload)) }},
	{trace.Serve, func(w wiring) cluster.Hook { return stageIf(w.trace, trace.Stage()) }},
	{terminal.Serve, func(w wiring) cluster.Hook {
		if w.terminals == nil {
			return cluster.Hook{}
		}
		return terminal.Hook(w.terminals, tty.Of(w.stdin), w.Job)
	}},
	{nested.Serve, func(w wiring) cluster.Hook { return nested.Hook(w.Tell) }},
	{service.Serve, func(w wiring) cluster.Hook { return service.Hook(w.services, w.Job) }},
	{agent: inspect.Serve},
	{agent: doctor.Serve},
	{agent: bandwidth.Serve},
}

func stageIf(wanted bool, stage *fleet.Stage) cluster.Hook {
	if !wanted {
		return cluster.Hook{}
	}
	return cluster.Hook{Stage: stage}
}

func agentSides() (sides []func(*agent.Agent) agent.Hook) {
	for _, c := range capabilities {
		sides = append(sides, c.agent)
	}
	return sides
}

// jobConfig returns the part of a job's configuration that concerns its capabilities and its input.
func (w wiring) jobConfig() job.Config {
	config := job.Config{Stdin: w.stdin, Hooks: func(j cluster.Job) (hooks []cluster.Hook) {
		w.Job = j
		for _, c := range capabilities {
			if c.launcher != nil {
				hooks = append(hooks, c.launcher(w))
			}
		}
		return hooks
	}}
	if user := tty.Of(w.stdin); user != nil {
		config.Stdin = user // It keeps a job in the background from reading the terminal.
	}
	return config
}
