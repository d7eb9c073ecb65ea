package cluster

import (
	"context"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// A starter is a way to start one generation's ranks. Whichever it is, the agents
// fork them; a tool only supplies the stand-ins whose places they take.
type starter interface {
	// place returns when the ranks can be started on the members, which are ready.
	place(ctx context.Context, members []*member, planned []hostfile.Slot) (placement, error)
	// succeeded hears of a rank that has exited with status 0.
	succeeded(rank int)
	// end stops the starter's tools and stand-ins. It is called once no rank runs.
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

// newStarter is the one place that asks what a plan's backend is. It adds to want what
// that backend needs.
func newStarter(g *generation, want *fleet.Want) starter {
	switch s := g.plan().StandIns; {
	case s == nil:
		return direct{}
	case s.StartsAgents:
		want.Step = &fleet.StandInStep{All: g.hosts, NewClaims: g.newClaims}
		return standInStep{g, want.Step}
	}
	return &mpirun{g: g, claims: g.newClaims()}
}

// direct needs no tool.
type direct struct{}

func (direct) place(_ context.Context, _ []*member, planned []hostfile.Slot) (placement, error) {
	return placement{slots: planned, servePMI: true}, nil
}

func (direct) succeeded(int) {}
func (direct) end(run.Clear) {}

// standInStep has its stand-ins by the time that the hosts are ready, as they started the agents.
type standInStep struct {
	g *generation
	*fleet.StandInStep
}

func (s standInStep) place(context.Context, []*member, []hostfile.Slot) (placement, error) {
	return placedBy(s.Claims)
}

func (standInStep) succeeded(int) {}

func (s standInStep) end(run.Clear) {
	s.g.releaseStandIns(s.Claims)
	s.g.cluster.Fleet.EndStep(s.StandInStep)
}

func placedBy(claims *fleet.Claims) (placement, error) {
	slots, ids, err := claims.Placed()
	return placement{slots, ids, claims.Tool.Command.AgentsServePMI}, err
}

// releaseStandIns lets each stand-in exit with its rank's status.
func (g *generation) releaseStandIns(claims *fleet.Claims) {
	for _, r := range g.allRanks() {
		claims.Release(r.Source.Slot.Rank, int(r.status.Load()), false)
	}
}

// newClaims has the run hear of the exit of the stand-ins' tool, and credits ranks with
// the lines that it prints for them.
func (g *generation) newClaims() *fleet.Claims {
	return fleet.NewClaims(g.size, func(t *fleet.Tool) {
		t.OnExit = func(exit wire.Exit, at time.Time) {
			// One that gorun ended, or that went with its agent, has no status of its own.
			if !exit.Stopped && exit.Error == "" && !g.toolsEnded.Load() {
				g.cluster.Tell(run.ToolExited{At: at, Exit: outcome.ToolExit{Name: t.Name, Host: t.Host.Name, Status: exit.Status, Signal: exit.Signal}})
			}
		}
		if t.Command.Relayed == nil {
			return
		}
		onLine, previous := t.OnLine, ""
		t.OnLine = func(line string) {
			number, words := t.Command.Relayed(previous, line)
			if r := g.rankNumbered(number); r != nil && words != nil {
				r.Tail.AddRelayed(words)
			}
			previous = line
			if onLine != nil {
				onLine(line)
			}
		}
	})
}
