package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// scheduler reaches all of a party's hosts with one job step, whose tasks are the
// agents. They connect to the launcher, as srun passes output on only line by line.
type scheduler struct{ c *Cluster }

func (s scheduler) connect(ctx context.Context, p *party) error {
	c := s.c
	return c.runStep(ctx, p, func() *jobStep {
		return &jobStep{tool: c.Plan.Scheduler.Agents, socket: c.JobID,
			tasks: func(self, dir string) plan.Step { return plan.AgentStep(self, p.hosts, dir) }}
	})
}

// jobStep is one command of the scheduler's that leads to an agent on each host.
type jobStep struct {
	tool  plan.Tool
	tasks func(self, dir string) plan.Step
	// socket is where its stand-ins, if it has any, find their agents.
	socket string
	// claims collects those stand-ins, and is nil if the tasks are the agents.
	claims *claims
	// running is the tool, once it has been started.
	running *tool
}

// noGorunError is the failure of a step that found no gorun on some host.
type noGorunError struct{ error }

func (e noGorunError) Error() string {
	return e.error.Error() + "\n  Keep gorun on a file system that the compute nodes share"
}

// runStep runs a step and, if it had to copy gorun to the hosts first, another.
func (c *Cluster) runStep(ctx context.Context, p *party, newStep func() *jobStep) error {
	first := newStep()
	err := first.run(ctx, c, p)
	if _, missing := errors.AsType[noGorunError](err); !missing || c.Plan.Scheduler.Login == nil {
		return err
	}
	p.reset("copying gorun")
	if err := c.deliver(ctx, p.hosts); err != nil {
		return err
	}
	first.running.takeHeld() // its complaints no longer hold
	return newStep().run(ctx, c, p)
}

// headAgent returns the agent on this machine that runs the scheduler's tools, so
// that they too end when the launcher is killed.
func (c *Cluster) headAgent(ctx context.Context) (_ *host, err error) {
	c.headMu.Lock()
	defer c.headMu.Unlock()
	if c.head == nil || isClosed(c.head.gone) {
		c.head, err = c.localAgent(ctx)
	}
	return c.head, err
}

func (c *Cluster) stepEnv(command plan.Command) []string {
	env := c.Plan.StepEnv()
	env.Remove(command.Unset...)
	env.Set(command.Env...)
	return env.List()
}

func (s *jobStep) run(ctx context.Context, c *Cluster, p *party) error {
	ctx, cancel := c.startTimeout(ctx)
	defer cancel()
	c.mu.Lock()
	self := c.self
	c.mu.Unlock()
	dir := filepath.Join(os.TempDir(), "gorun-"+c.newName())
	command, err := s.tool.Command(s.tasks(self, dir))
	if err != nil {
		return err
	}
	head, err := c.headAgent(ctx)
	if err != nil {
		return err
	}
	if len(command.Files) > 0 {
		if _, err := fleet.Call[wire.Reply](ctx, head.Agent, wire.Scratch{Dir: dir, Files: command.Files}); err != nil {
			return err
		}
	}
	listener, err := transport.ListenGang()
	if err != nil {
		return err
	}
	defer listener.Close()

	// srun goes on with the hosts that do have gorun.
	missing := make(chan struct{})
	noteMissing := sync.OnceFunc(func() { close(missing) })
	s.running = &tool{command: command, ofScheduler: true, onLine: func(line string) {
		says := func(text string) bool { return strings.Contains(line, text) }
		if p.note(-1, line); says(self) && (says("No such file") || says("not found") || says("Permission denied")) {
			noteMissing()
		}
	}}
	if s.claims != nil {
		s.claims.watch(s.running)
	}
	env := append(c.stepEnv(command), task.JobVariable+"="+s.socket+":"+listener.Ticket())
	s.running.start(head, wire.RunTool{Args: command.Args, Dir: c.stepDir(), Env: env})

	err = s.admit(ctx, c, p, greetAll(ctx, listener), missing)
	if err != nil || len(p.arrived()) == 0 {
		s.cancel(p)
	}
	if err != nil && isClosed(missing) {
		return noGorunError{s.running.failure()}
	}
	s.running.complete.Store(err == nil && ctx.Err() == nil)
	return err
}

// cancel ends a step that is of no use, and the agents that it has started.
func (s *jobStep) cancel(p *party) {
	arrived := p.arrived()
	for _, h := range arrived {
		h.dismiss()
	}
	awaitGone(arrived...)
	p.reset("")
	s.running.stop()
}

type greeted struct {
	agent *fleet.Agent
	err   error
}

// greetAll greets the agents that connect, side by side, until ctx ends.
func greetAll(ctx context.Context, listener *transport.Gang) <-chan greeted {
	arrivals := make(chan greeted)
	go func() {
		for {
			stream, err := listener.Accept(ctx)
			if err != nil {
				return
			}
			go func() {
				agent, err := fleet.Greet(ctx, stream)
				select {
				case arrivals <- greeted{agent, err}:
				case <-ctx.Done():
					_ = stream.Close() // its agent then exits
				}
			}()
		}
	}()
	return arrivals
}

// admit returns when the step has started all that it should, or will not.
func (s *jobStep) admit(ctx context.Context, c *Cluster, p *party, arrivals <-chan greeted, missing <-chan struct{}) error {
	names := make([]string, len(p.hosts))
	for i, target := range p.hosts {
		names[i] = target.Name
	}
	find := hostfile.Finder(names)
	// A user's own layout may leave hosts out, so stand-ins are counted in their place.
	var claimed <-chan struct{}
	if s.claims != nil {
		claimed = s.claims.settled
	}
	for claimed != nil || !p.complete() {
		select {
		case arrival := <-arrivals:
			if arrival.err == nil {
				arrival.err = s.adopt(c, p, arrival.agent, find)
			}
			if arrival.err != nil && ctx.Err() == nil {
				return arrival.err
			}
		case <-claimed:
			return s.claims.problem()
		case <-missing:
			return s.running.failure()
		case <-s.running.done:
			return toolError{s.running.failure()}
		case <-ctx.Done():
			if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return ctx.Err()
			} else if p.complete() {
				return s.claims.absent(p.hosts)
			}
			for i := range p.hosts {
				if p.awaits(i) {
					p.fail(i, fmt.Errorf("%s started no agent there within %v (--start-timeout)%s", s.running.name, c.Plan.StartTimeout, s.running.lastWords()))
				}
			}
			return nil
		}
	}
	return nil
}

func (s *jobStep) adopt(c *Cluster, p *party, agent *fleet.Agent, find func(string) int) error {
	i := -1
	for _, name := range slices.Backward(agent.Names) {
		if at := find(name); at >= 0 && p.awaits(at) {
			i = at
		}
	}
	if i < 0 && s.claims == nil {
		if i = 0; len(p.hosts) > 1 {
			agent.HangUp()
			return fmt.Errorf("%s started an agent on %s, which is none of the hosts that it was given", s.running.name, agent.Names[0])
		}
	}
	target := hostfile.Host{Name: agent.Names[0]} // which the user's own layout has chosen
	if i >= 0 {
		target = p.hosts[i]
	}
	h := c.adopt(agent, origin{name: target.Name, target: target, scheduled: true, inStep: s.claims != nil})
	if p.arrive(i, h); s.claims != nil {
		h.onClaim(s.socket, s.claims.take)
	}
	return nil
}

// deliver copies gorun to hosts that do not share the launcher's file system.
func (c *Cluster) deliver(ctx context.Context, hosts []hostfile.Host) error {
	const atOnce = 16 // each is a job step
	ctx, cancel := c.startTimeout(ctx)
	defer cancel()
	paths := make([]string, len(hosts))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, target := range hosts {
		target.Slots = 1
		group.Go(func() error {
			login, err := c.Plan.Scheduler.Login.Command(plan.Step{Hosts: []hostfile.Host{target}})
			if err == nil {
				paths[i], err = c.Dialer.Deliver(ctx, login.Args, c.stepEnv(login))
			}
			if err != nil {
				return fmt.Errorf("%s: %w", target.Name, err)
			}
			return nil
		})
	}
	err := group.Wait()
	if len(slices.Compact(paths)) > 1 {
		err = cmp.Or(err, errors.New("its copies have different paths on different hosts; use --agent-path"))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		return fmt.Errorf("%s is not on every host, and cannot be copied there: %w", c.self, err)
	}
	c.self = paths[0]
	return nil
}

// awaitSteps lets the scheduler's tools end by themselves, once their agents have
// gone, so that the scheduler records no step as cancelled.
func (c *Cluster) awaitSteps(tools ...*tool) {
	defer c.awaitText("the scheduler to end the job step")()
	ctx, cancel := context.WithTimeout(c.lasting, exitTimeout)
	defer cancel()
	for _, t := range tools {
		if t.complete.Load() {
			t.wait(ctx)
		}
	}
}
