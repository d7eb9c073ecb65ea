package service

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/setup"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

type (
	// claim has an agent hold Count ports from First on, until its next generation. Chosen
	// says that they are the user's.
	claim struct {
		First, Count int
		Chosen       bool
	}
	// listGPUs asks for all that the job has on the host.
	listGPUs struct{}
	gpuList  struct{ IDs []string }
	// prepare has an agent run a service's set-up and check its program. The Layout is the
	// service's own. Installed and HideHome describe the job's environment, as in fleet.Member.
	prepare struct {
		Spec                Spec
		Layout              site.Layout
		Installed, HideHome bool
	}
	prepared struct{ Args, Env []string }
	// probe tries a Check once, within the Timeout. Its Port is set, and it has no placeholders.
	probe struct {
		// ID is that of the service's process.
		ID           int
		Check        Check
		Address, Dir string
		Env          []string
		Timeout      time.Duration
	}
	// finding answers a probe. Why is empty if the service is ready.
	finding struct {
		Why string
		// Hopeless says that waiting is of no use, and Taken that another program has the port.
		Hopeless, Taken bool
		// OnlyAt is set if the service listens there, and not on the probe's Address.
		OnlyAt string
	}
)

var _ = wire.Register(claim{}, listGPUs{}, gpuList{}, prepare{}, prepared{}, probe{}, finding{})

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	var claims ports.Claims
	ending, end := context.WithCancel(context.Background())
	return agent.Hook{Retire: claims.Release, Idle: claims.Release, Ending: end, Handlers: []agent.Handler{
		agent.On(func(m claim) error {
			if m.Chosen {
				return claims.Take(m.First, nil)
			}
			return claims.TakeRun(m.First, m.Count)
		}),
		agent.Answer(func(listGPUs) (gpuList, error) {
			return agent.Examine(a, func(h *site.Host) (gpuList, error) { return gpuList{h.GPUs()}, nil })
		}),
		agent.Answer(func(m prepare) (prepared, error) {
			return agent.Examine(a, func(h *site.Host) (prepared, error) { return m.run(ending, a, h) })
		}),
		agent.Answer(func(m probe) (finding, error) { return m.run(ending, a), nil }),
	}}
}

func (m prepare) run(ctx context.Context, a *agent.Agent, h *site.Host) (prepared, error) {
	launch, values := h.LaunchService(m.Layout, m.Spec.Command, a.Marks()), m.Layout.Placeholders
	env, own := launch.Env, values.ExpandAll(m.Spec.Env)
	env.Set(own...)
	if m.Spec.Setup != "" {
		if !m.Installed {
			env.Take(h.AsLogin(a.Environ()), "HOME", "SHELL", "USER", "LOGNAME")
		}
		firm := environ.Env{}
		firm.Take(env, environ.From(append(own, h.Set...)).Names()...)
		shell, err := setup.NewShell(values.Expand(m.Spec.Setup), h.Dir, env, firm.List(), m.HideHome)
		if err != nil {
			return prepared{}, err
		}
		tree, err := a.Tree()
		if err != nil {
			return prepared{}, err
		}
		shell.Flag = "--service-setup"
		result, err := shell.Run(ctx, tree, tail.NewPipe())
		if err != nil {
			return prepared{}, err
		}
		shell.Env.Apply(result.Change)
		// A set-up cannot take GPUs that gorun has dealt to others.
		if m.Layout.GPUs != nil {
			shell.Env.Take(env, site.DeviceLists()...)
		}
		env = shell.Env
	}
	list := env.List()
	if _, problems := hostinfo.CheckProgram(h.Dir, launch.Args, list); problems != nil {
		return prepared{}, errors.New(strings.TrimSuffix(problems[0].What+"\n  "+problems[0].Remedy, "\n  "))
	}
	return prepared{launch.Args, list}, nil
}
