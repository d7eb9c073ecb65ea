package cluster

import (
	"context"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/run"
)

// A starter is a way to start one generation's ranks. Whichever it is, the agents
// fork them; a tool only supplies the stand-ins whose places they take.
type starter interface {
	// place returns when the ranks can be started on the members, which are ready.
	place(ctx context.Context, members []*member, planned []hostfile.Slot) (placement, error)
	// succeeded hears of a rank that has exited with status 0.
	succeeded(rank int)
	// end leaves nothing of the starter, once no rank runs.
	end(run.Clear)
}

// placement is where the ranks run.
type placement struct {
	slots []hostfile.Slot
	// claims are the ids of the stand-ins, by rank. It is nil if there are none.
	claims []int
	// servePMI says that no tool serves it.
	servePMI bool
}

// backend is the one place that asks what a plan's backend is.
func backend(g *generation) (reach, starter) {
	switch s := g.plan.StandIns; {
	case s == nil:
		return g.cluster.reach, direct{}
	case s.StartsAgents:
		step := &standInStep{g: g}
		return step, step
	}
	return g.cluster.reach, &mpirun{g: g, claims: newClaims(g)}
}

// direct needs no tool.
type direct struct{}

func (direct) place(_ context.Context, _ []*member, planned []hostfile.Slot) (placement, error) {
	return placement{slots: planned, servePMI: true}, nil
}
func (direct) succeeded(int) {}
func (direct) end(run.Clear) {}

// standInStep has srun or jsrun start the stand-ins, and each host's first stand-in
// start the agent. So it is the reach too, and its agents last for one generation.
// A second step for them would not do: jsrun gives a node to one step at a time,
// and a container that srun starts must hold both the ranks and their PMIx server.
type standInStep struct {
	g *generation
	// step is nil until connect.
	step   *jobStep
	agents []*host
}

func (s *standInStep) connect(ctx context.Context, p *party) error {
	c := s.g.cluster
	defer func() { s.agents = p.arrived() }()
	return c.runStep(ctx, p, func() *jobStep {
		s.step = &jobStep{tool: s.g.plan.StandIns.Tool, socket: c.newName(), claims: newClaims(s.g),
			tasks: func(self, dir string) plan.Step { return s.g.plan.RankStep(self, p.hosts, s.g.hosts, dir) }}
		return s.step
	})
}

func (s *standInStep) place(context.Context, []*member, []hostfile.Slot) (placement, error) {
	return s.step.claims.placement()
}

func (s *standInStep) succeeded(int) {}

func (s *standInStep) end(run.Clear) {
	if s.step == nil || s.step.running == nil {
		return
	}
	c := s.g.cluster
	s.step.claims.releaseAll()
	c.dismissAndAwait(s.agents)
	c.awaitSteps(s.step.running)
	s.step.running.stop()
}
