package fleet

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
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// This file reaches hosts with one job step of a scheduler, whose tasks are the agents or
// start them. The agents connect to the launcher, as srun passes output on only line by line.

// jobStep is one command of the scheduler's that leads to an agent on each host.
type jobStep struct {
	tool  plan.Tool
	tasks func(self, dir string) plan.Step
	// socket is where its stand-ins, if it has any, find their agents.
	socket string
	// claims collects those stand-ins, and is nil if the tasks are the agents.
	claims *Claims
	// running is the tool, once it has been started.
	running *Tool
}

// noGorunError is the failure of a step that found no gorun on some host.
type noGorunError struct{ error }

func (e noGorunError) Error() string {
	return e.error.Error() + "\n  Keep gorun on a file system that the compute nodes share"
}

// runStep runs a step. If that finds no gorun on some host, it copies gorun there and runs a second step.
func (f *Fleet) runStep(ctx context.Context, p *plan.Job, awaited *arrivals, newStep func() *jobStep) error {
	first := newStep()
	err := first.run(ctx, f, p, awaited)
	if _, missing := errors.AsType[noGorunError](err); !missing || p.Scheduler.Login == nil {
		return err
	}
	awaited.reset("copying gorun")
	if err := f.deliver(ctx, p, awaited.hosts); err != nil {
		return err
	}
	first.running.takeHeld() // its complaints no longer hold
	return newStep().run(ctx, f, p, awaited)
}

// headAgent returns the agent on this machine that runs the scheduler's tools, so
// that they too end when the launcher is killed.
func (f *Fleet) headAgent(ctx context.Context, p *plan.Job) (_ *Host, err error) {
	f.headMu.Lock()
	defer f.headMu.Unlock()
	if f.head == nil || f.head.IsGone() {
		f.head, err = f.LocalAgent(ctx, p)
	}
	return f.head, err
}

func (s *jobStep) run(ctx context.Context, f *Fleet, p *plan.Job, awaited *arrivals) error {
	ctx, cancel := StartTimeout(ctx, p)
	defer cancel()
	f.mu.Lock()
	self := cmp.Or(f.delivered, p.TaskGorun())
	f.mu.Unlock()
	dir := filepath.Join(os.TempDir(), "gorun-"+f.NewName())
	command, err := s.tool.Command(s.tasks(self, dir))
	if err != nil {
		return err
	}
	head, err := f.headAgent(ctx, p)
	if err != nil {
		return err
	}
	if len(command.Files) > 0 {
		if err := head.MakeScratch(ctx, wire.Scratch{Dir: dir, Files: command.Files}); err != nil {
			return err
		}
	}
	listener, err := transport.ListenForAgents()
	if err != nil {
		return err
	}
	defer listener.Close()

	// srun goes on with the hosts that do have gorun.
	missing := make(chan struct{})
	noteMissing := sync.OnceFunc(func() { close(missing) })
	s.running = &Tool{Command: command, ofScheduler: true, OnLine: func(line string) {
		says := func(text string) bool { return strings.Contains(line, text) }
		awaited.note(-1, line)
		if says(self) && (says("No such file") || says("not found") || says("Permission denied")) {
			noteMissing()
		}
	}}
	if s.claims != nil {
		s.claims.SetTool(s.running)
	}
	env := append(p.CommandEnv(command), task.JobVariable+"="+s.socket+":"+listener.Ticket())
	s.running.Start(head, wire.RunTool{Args: command.Args, Dir: cmp.Or(p.StepDir, p.Dir), Env: env})

	err = s.admit(ctx, f, p, awaited, greetAll(ctx, listener), missing)
	if err != nil || len(awaited.arrived()) == 0 {
		s.cancel(awaited)
	}
	if err != nil && IsClosed(missing) {
		return noGorunError{s.running.Failure()}
	}
	s.running.complete.Store(err == nil && ctx.Err() == nil)
	return err
}

// cancel ends a step that is of no use, and the agents that it has started.
func (s *jobStep) cancel(awaited *arrivals) {
	Release(awaited.arrived()...)
	awaited.reset("")
	s.running.stop()
}

type greeted struct {
	agent *Agent
	err   error
}

// greetAll greets the agents that connect, side by side, until ctx ends.
func greetAll(ctx context.Context, listener *transport.AgentListener) <-chan greeted {
	greetings := make(chan greeted)
	go func() {
		for {
			stream, err := listener.Accept(ctx)
			if err != nil {
				return
			}
			go func() {
				agent, err := Greet(ctx, stream)
				select {
				case greetings <- greeted{agent, err}:
				case <-ctx.Done():
					_ = stream.Close() // its agent then exits
				}
			}()
		}
	}()
	return greetings
}

// admit returns when the step has started all its tasks, or has failed to.
func (s *jobStep) admit(ctx context.Context, f *Fleet, p *plan.Job, awaited *arrivals, greetings <-chan greeted, missing <-chan struct{}) error {
	find := hostfile.Finder(plan.Names(awaited.hosts))
	// A user's own layout may leave hosts out, so stand-ins are counted in their place.
	var claimed <-chan struct{}
	if s.claims != nil {
		claimed = s.claims.settled
	}
	for claimed != nil || !awaited.complete() {
		select {
		case arrival := <-greetings:
			if arrival.err == nil {
				arrival.err = s.adopt(f, p, awaited, arrival.agent, find)
			}
			if arrival.err != nil && ctx.Err() == nil {
				return arrival.err
			}
		case <-claimed:
			return s.claims.problem()
		case <-missing:
			return s.running.Failure()
		case <-s.running.done:
			return ToolError{s.running.Failure()}
		case <-ctx.Done():
			if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return ctx.Err()
			} else if awaited.complete() {
				return s.claims.Absent(p, awaited.hosts)
			}
			for i := range awaited.hosts {
				if awaited.awaits(i) {
					awaited.fail(i, fmt.Errorf("%s started no agent there within %v (--start-timeout)%s", s.running.Name, p.StartTimeout, s.running.lastWords()))
				}
			}
			return nil
		}
	}
	return nil
}

func (s *jobStep) adopt(f *Fleet, p *plan.Job, awaited *arrivals, agent *Agent, find func(string) int) error {
	i := -1
	for _, name := range slices.Backward(agent.Names) {
		if at := find(name); at >= 0 && awaited.awaits(at) {
			i = at
		}
	}
	if i < 0 && s.claims == nil {
		i = 0
		if len(awaited.hosts) > 1 {
			agent.HangUp()
			return fmt.Errorf("%s started an agent on %s, which is none of the hosts that it was given", s.running.Name, agent.Names[0])
		}
	}
	target := hostfile.Host{Name: agent.Names[0]} // which the user's own layout has chosen
	if i >= 0 {
		target = awaited.hosts[i]
	}
	h := f.adopt(p, agent, Origin{Name: target.Name, Target: target, InStep: s.claims != nil, step: s})
	awaited.arrive(i, h)
	if s.claims != nil {
		h.OnClaim(wire.Listen{Socket: s.socket}, s.claims.Take)
	}
	return nil
}

// deliver copies gorun to hosts that do not share the launcher's file system.
func (f *Fleet) deliver(ctx context.Context, p *plan.Job, hosts []hostfile.Host) error {
	const atOnce = 16 // each is a job step
	ctx, cancel := StartTimeout(ctx, p)
	defer cancel()
	paths := make([]string, len(hosts))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, target := range hosts {
		target.Slots = 1
		group.Go(func() error {
			login, err := p.Scheduler.Login.Command(plan.Step{Hosts: []hostfile.Host{target}})
			if err == nil {
				paths[i], err = f.dialer.Deliver(ctx, login.Args, p.CommandEnv(login))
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
	if err != nil {
		return fmt.Errorf("%s is not on every host, and cannot be copied there: %w", p.TaskGorun(), err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.delivered = paths[0]
	return nil
}

// awaitSteps lets the scheduler's tools end by themselves, once their agents have
// gone, so that the scheduler records no step as cancelled.
func (f *Fleet) awaitSteps(tools ...*Tool) {
	defer f.AwaitText("the scheduler to end the job step")()
	_ = Each(tools, func(t *Tool) Problems {
		if t.complete.Load() {
			t.Wait()
		}
		return nil
	})
}

// vacate ends the job steps that have agents on these hosts, as jsrun gives a node to one
// step at a time.
func (f *Fleet) vacate(hosts []hostfile.Host) {
	steps := map[*jobStep]bool{}
	var tools []*Tool
	f.mu.Lock()
	for _, target := range hosts {
		if h := f.hosts[target.Name]; h != nil && h.step != nil && !steps[h.step] {
			steps[h.step], tools = true, append(tools, h.step.running)
		}
	}
	f.mu.Unlock()
	f.Release(slices.DeleteFunc(f.Hosts(), func(h *Host) bool { return !steps[h.step] })...)
	f.awaitSteps(tools...)
}

// StandInStep has srun or jsrun start a stand-in for each rank, and each host's first
// stand-in start the agent. Those agents last for one generation. A second step for them
// would not do: jsrun gives a node to one step at a time, and a container that srun starts
// must hold both the ranks and their PMIx server.
type StandInStep struct {
	// All are the hosts that the attempt may use, with all their slots.
	All []hostfile.Host
	// NewClaims is called for each try at the step. Claims is its latest result.
	NewClaims func() *Claims
	Claims    *Claims

	step *jobStep
}

func (s *StandInStep) begin(f *Fleet, p *plan.Job, hosts []hostfile.Host) *jobStep {
	s.Claims = s.NewClaims()
	s.step = &jobStep{tool: p.StandIns.Tool, socket: f.NewName(), claims: s.Claims,
		tasks: func(self, dir string) plan.Step { return p.RankStep(self, hosts, s.All, dir) }}
	return s.step
}

// EndStep ends a step's agents and its tool. Its stand-ins must have been released.
func (f *Fleet) EndStep(s *StandInStep) {
	if s.step == nil || s.step.running == nil {
		return
	}
	f.Release(slices.DeleteFunc(f.All(), func(h *Host) bool { return h.step != s.step })...)
	f.awaitSteps(s.step.running)
	s.step.running.stop()
}
