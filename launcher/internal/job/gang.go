package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// gang is agents that one command of the scheduler's starts, and that then
// connect to the launcher: srun passes output on only line by line.
type gang struct {
	*attempt
	*party
	step *helper
	// index finds a host by its name in lower case, with or without a domain.
	index  map[string]int
	cancel context.CancelFunc
	// missing is set once the scheduler has said that a host has no gorun.
	missing bool
}

func (a *attempt) standInsStartAgents() bool { return a.StandIns != nil && a.StandIns.StartsAgents }

func (a *attempt) startGang(p *party, mayDeliver bool) {
	g := &gang{attempt: a, party: p, index: map[string]int{}}
	for i, host := range slices.Backward(p.hosts) {
		g.index[shortName(host.Name)] = i
	}
	for i, host := range p.hosts {
		g.index[strings.ToLower(host.Name)] = i
	}
	if err := g.start(mayDeliver); err != nil {
		p.finish(err)
	}
}

func shortName(name string) string {
	short, _, _ := strings.Cut(strings.ToLower(name), ".")
	return short
}

func (g *gang) start(mayDeliver bool) error {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("gorun-%s-%d", g.id, g.lastID))
	build, step := g.Scheduler.Agents, plan.AgentStep(g.self, g.hosts, dir)
	if g.standInsStartAgents() {
		build, step = g.StandIns.Tool, g.RankStep(g.self, g.hosts, dir)
	}
	command, err := build.Command(step)
	if err != nil {
		return err
	}
	head, err := g.headNode(false)
	if err != nil {
		return err
	}
	var ctx context.Context
	ctx, g.cancel = g.startContext()
	done := g.done
	g.open, g.done = g.standInsStartAgents(), func() { g.cancel(); done() }
	if len(command.Files) > 0 {
		if _, err := fleet.Call[wire.Reply](ctx, head.Agent, wire.Scratch{Dir: dir, Files: command.Files}); err != nil {
			return err
		}
	}
	listener, err := transport.ListenGang()
	if err != nil {
		return err
	}
	env := append(g.schedulerEnv(command), task.JobVariable+"="+g.id+":"+listener.Ticket())
	g.step = g.startHelper(head, wire.Process{Service: command.Args, Env: env, Bare: true})
	g.step.harmless = command.Harmless
	g.step.onLine = func(line string) {
		for i := range g.pending {
			g.note(i, line)
		}
		// srun goes on with the hosts that do have it.
		if !g.over && strings.Contains(line, step.Task[0]) && (strings.Contains(line, "No such file") || strings.Contains(line, "not found")) {
			g.missing = true
			g.cancel()
			g.dismissAll()
		}
	}
	g.step.onExit = func(exit wire.Exit) {
		g.cancel()
		switch {
		case g.missing && mayDeliver && g.Scheduler.Login != nil:
			g.deliver()
		case g.missing:
			g.finish(fmt.Errorf("%w\n  Keep gorun on a file system that the compute nodes share", g.step.failure(exit)))
		case !g.over:
			g.finish(g.step.failure(exit))
		case g.Elastic == nil && !g.stopping:
			g.helperFailed(g.step, exit)
		}
	}
	go g.admit(ctx, listener)
	return nil
}

// schedulerEnv leaves out this host's own variables, which srun would spread.
func (a *attempt) schedulerEnv(command plan.Command) []string {
	env := a.StepEnv()
	env.Remove(command.Unset...)
	env.Set(command.Env...)
	return env.List()
}

func (g *gang) admit(ctx context.Context, listener *transport.Gang) {
	defer listener.Close()
	for {
		stream, err := listener.Accept(ctx)
		if err != nil {
			break
		}
		g.background(func() func() {
			agent, err := g.greet(ctx, stream)
			return func() { g.arrive(agent, err) }
		})
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		g.post(func() {
			if len(g.pending) == 0 {
				g.finish(g.absentStandIns(g.arrived()))
			}
			for _, i := range slices.Collect(maps.Keys(g.pending)) {
				g.failures[i] = fmt.Errorf("%s started no agent there within %v (--start-timeout)%s", g.step.name, g.StartTimeout, g.step.lastWords())
				g.settle(i)
			}
			g.finish(nil)
		})
	}
}

func (g *gang) arrive(agent *fleet.Agent, err error) {
	switch {
	case err == nil && (g.over || g.missing || g.stopping):
		agent.HangUp()
		return
	case g.missing:
		return
	case err != nil:
		g.finish(err)
		return
	}
	i := g.find(agent.Names)
	switch {
	case i >= 0:
		g.party.nodes[i] = g.adopt(agent, g.hosts[i], i, g.StandIns != nil)
		g.settle(i)
	case g.standInsStartAgents():
		// The user's own layout has chosen another host.
		host := hostfile.Host{Name: agent.Names[0]}
		g.party.nodes = append(g.party.nodes, g.adopt(agent, host, -1, true))
	default:
		agent.HangUp()
		g.finish(fmt.Errorf("%s started an agent on %s, which is none of the hosts that it was given", g.step.name, agent.Names[0]))
	}
}

// find returns the index of the awaited host that goes by one of names, or -1.
func (g *gang) find(names []string) int {
	for _, name := range names {
		for _, key := range []string{strings.ToLower(name), shortName(name)} {
			i, known := g.index[key]
			if _, awaited := g.pending[i]; known && awaited {
				return i
			}
		}
	}
	if len(g.hosts) == 1 && len(g.pending) == 1 && !g.open {
		return 0
	}
	return -1
}

func (g *gang) dismissAll() {
	for _, n := range g.arrived() {
		g.dismiss(n)
	}
	clear(g.party.nodes)
	for i := range g.hosts {
		g.pending[i] = "copying gorun"
	}
}

// deliver copies gorun to hosts that do not share the launcher's file system,
// and starts the gang again.
func (g *gang) deliver() {
	const atOnce = 16 // each is a job step
	g.step.held = nil
	clear(g.claims)
	g.background(func() func() {
		ctx, cancel := g.startContext()
		defer cancel()
		paths := make([]string, len(g.hosts))
		var group errgroup.Group
		group.SetLimit(atOnce)
		for i, host := range g.hosts {
			host.Slots = 1
			group.Go(func() error {
				login, err := g.Scheduler.Login.Command(plan.Step{Hosts: []hostfile.Host{host}})
				if err == nil {
					paths[i], err = g.dialer.Deliver(ctx, login.Args, g.schedulerEnv(login))
				}
				if err != nil {
					return fmt.Errorf("%s: %w", host.Name, err)
				}
				return nil
			})
		}
		err := group.Wait()
		if len(slices.Compact(paths)) > 1 {
			err = cmp.Or(err, errors.New("its copies have different paths on different hosts; use --agent-path"))
		}
		return func() {
			if err != nil {
				g.finish(fmt.Errorf("%s is not on every host, and cannot be copied there: %w", g.self, err))
			} else if !g.ending() {
				g.self = paths[0]
				g.startGang(g.party, false)
			}
		}
	})
}
