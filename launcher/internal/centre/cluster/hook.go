package cluster

import (
	"context"
	"slices"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// Hook is the launcher's side of a capability. Any field may be nil.
type Hook struct {
	// Stage joins the list by which every host gets ready.
	Stage *fleet.Stage
	// Assembled is called with the hosts that get an attempt's ranks, in the ranks' order, once all
	// are ready. In an elastic job it is called for each host that joins. An error ends the start.
	Assembled func(context.Context, []*fleet.Member) error
	// Before is the last step before the ranks of a job of fixed size start, and may take any
	// time. It gets the hosts that Assembled does, and those that the plan sets apart. It may add
	// to their Layouts. After comes for every attempt, once nothing of the ranks is left.
	Before func(ctx context.Context, ranks, apart []*fleet.Member) error
	After  func(run.Clear) []outcome.Service
	// Opened hears of each attempt, before its hosts are made ready. It must not wait, and
	// neither must Starting, Started, Ended or Received.
	Opened func(run.Open)
	// Starting comes before a rank's agent is told to start it. It reports whether the
	// hook gives that rank its standard input. Started follows once the agents have been told.
	Starting func(*Running) (givesInput bool)
	Started  func()
	// Ended comes when a rank has exited or has been lost, and may come twice.
	Ended func(*Running)
	// Received is offered the agents' messages, and reports whether one was its own.
	Received func(message any) bool
	// Look returns the hosts' conditions, after an attempt that has failed.
	Look func(context.Context, []*fleet.Member) map[string]outcome.Condition
	// Close comes before the agents are let go. Last names the hosts of the last attempt.
	Close func(last map[string]bool)
}

// Running is a rank, as a Hook sees it.
type Running struct {
	Source *event.Source
	Host   *fleet.Host
	// Tail is filled as output arrives, and so is never behind the rank's exit.
	Tail *tail.Rank
}

// Job is what a Hook can be made from.
type Job struct {
	// Plan may be provisional.
	Plan  *plan.Job
	Fleet *fleet.Fleet
	// Tell gives the run an input, and may wait for it. It must not be called from Do.
	Tell func(run.Input)
}

func (c *Cluster) assembled(ctx context.Context, members []*fleet.Member) error {
	for _, hook := range c.Hooks {
		if hook.Assembled == nil {
			continue
		}
		if err := hook.Assembled(ctx, members); err != nil {
			return err
		}
	}
	return nil
}

// stagesOf returns the one list of stages: those that install, the check, and then the rest.
func stagesOf(hooks []Hook) []*fleet.Stage {
	var installs, others []*fleet.Stage
	for _, hook := range hooks {
		if hook.Stage != nil && hook.Stage.Installs {
			installs = append(installs, hook.Stage)
		} else if hook.Stage != nil {
			others = append(others, hook.Stage)
		}
	}
	return slices.Concat(installs, []*fleet.Stage{fleet.Check()}, others)
}
