package setup

import (
	"context"
	"maps"
	"os"
	"sync"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

type (
	// request has an agent run the command. It runs again only if it has failed, or if the
	// job's Files have changed.
	request struct {
		Request        site.Request
		Command, Files string
		// Environ is what an earlier stage has made of the job's variables, if any has.
		Environ  []string
		HideHome bool
		// Known, if set, is what the command has left on this host before.
		Known *Result
	}
	reply struct {
		site.Installed
		// Left, if set, is what the command has left. A later agent on the host can be given it as Known.
		Left *Result
	}
)

var _ = wire.Register(request{}, reply{})

const doing = "--setup"

// Role is the first argument of the gorun that the shell runs last, which must call Report.
const Role = "_setup"

// Stage returns the stage that runs a shell command, and gives the ranks what that leaves.
func Stage(command string) *fleet.Stage {
	type place struct{ host, files string }
	var left sync.Map
	return &fleet.Stage{Name: doing, Installs: true, Run: func(ctx context.Context, m *fleet.Member) error {
		r := request{Request: m.Request(), Command: command, Files: m.Files, Environ: m.Environ, HideHome: m.HideHome}
		here := place{m.Name, m.Files}
		// A job step has new agents for each attempt, but the host keeps what the command did. A new
		// container does not.
		if known, ok := left.Load(here); ok && m.InStep && m.Environ == nil {
			r.Known = known.(*Result)
		}
		done, err := fleet.Work[reply](ctx, m, r)
		if done.Left != nil {
			left.Store(here, done.Left)
		}
		m.Installed = done.Installed
		return err
	}}
}

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	var work agent.Work[reply]
	return agent.Hook{Ending: work.Close, Handlers: []agent.Handler{agent.Answer(func(r request) (reply, error) {
		return work.Do(a, doing, r.Files, func(ctx context.Context, output *tail.Pipe) (reply, error) {
			env := environ.From(r.Environ)
			if r.Environ == nil {
				env = r.Request.AsLogin(a.Environ())
			}
			env, left, err := r.run(ctx, a, env, output)
			if err != nil {
				return reply{}, err
			}
			return reply{r.Request.Install(a.Environ(), env), left}, nil
		})
	})}}
}

// NewShell returns a Shell that reports through this program. With hideHome it reads no
// start-up file in the home.
func NewShell(command, dir string, env environ.Env, firm []string, hideHome bool) (Shell, error) {
	self, err := os.Executable()
	shell := Shell{Command: command, Dir: dir, Env: maps.Clone(env), Firm: firm, Reporter: []string{self, Role}}
	if hideHome {
		shell.Firm, shell.Env["HOME"] = append([]string{"HOME=" + env["HOME"]}, firm...), "/nonexistent"
	}
	return shell, err
}

// run returns the environment that the command makes of env, and its Result unless it has
// left processes too.
func (r request) run(ctx context.Context, a *agent.Agent, env environ.Env, output *tail.Pipe) (environ.Env, *Result, error) {
	if r.Known != nil {
		r.Known.Adopt()
		env.Apply(r.Known.Change)
		return env, nil, nil
	}
	if _, problems := hostinfo.CheckProgram(r.Request.Dir, nil, nil); problems != nil {
		return env, nil, nil // The check that follows says so.
	}
	shell, err := NewShell(r.Command, r.Request.Dir, env, r.Request.Set, r.HideHome)
	if err != nil {
		return nil, nil, err
	}
	shell.Env.Set(a.Marks()...)
	// An earlier run's daemons could hold a port that this one needs, and the Pythons
	// that wait for a restart have the environment that it left.
	var result Result
	leftDaemons, err := a.RunAlone(func(tree agent.Processes) (err error) {
		result, err = shell.Run(ctx, tree, output)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	result.Adopt()
	shell.Env.Apply(result.Change)
	shell.Env.Take(env, environ.From(a.Marks()).Names()...)
	if leftDaemons {
		return shell.Env, nil, nil
	}
	return shell.Env, &result, nil
}
