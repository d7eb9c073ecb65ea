package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/bandwidth"
	"github.com/gorun/gorun/launcher/internal/capability/health"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// This file gathers the facts that the rest of the package judges.

// factsRequest asks an agent, after the check, for hostinfo.Facts.
type factsRequest struct {
	Layout site.Layout
	Mpirun string
}

var _ = wire.Register(factsRequest{}, hostinfo.Facts{})

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	return agent.Hook{Handlers: []agent.Handler{agent.Answer(func(m factsRequest) (hostinfo.Facts, error) {
		return agent.Examine(a, func(s *site.Host) (hostinfo.Facts, error) {
			return s.Facts(context.Background(), m.Layout, m.Mpirun), nil
		})
	})}}
}

// Examine fills in what the members say of themselves. They have been through the stages
// as far as each could go. With measure, they are also tested in pairs.
func (job *Job) Examine(ctx context.Context, f *fleet.Fleet, members []*fleet.Member, measure bool) {
	going := fleet.Going(members)
	if len(going) > 0 {
		job.Network = f.ChooseNetwork(ctx, going)
	}
	if job.Network == nil {
		layAll(going)
	}
	job.Hosts = make([]Host, len(members))
	hostOf := map[*fleet.Member]*Host{}
	for i, m := range members {
		hostOf[m] = &job.Hosts[i]
	}
	// Each of an agent's checks has a time-out of its own.
	done := f.AwaitText("the hosts to describe themselves")
	_ = fleet.Each(going, func(m *fleet.Member) fleet.Problems {
		m.Err = job.askFacts(ctx, m, hostOf[m])
		return nil
	})
	done()
	going = fleet.Going(going)
	conditions := health.Conditions(ctx, f, going, health.Look{})
	for _, m := range members {
		h := hostOf[m]
		h.Name = m.Target.Name
		h.WantedGPUs = m.Target.GPUs
		h.Login = loginOf(m)
		h.Troubles = conditions[m.Target.Name].Troubles
		if problems, ok := errors.AsType[fleet.Problems](m.Err); ok && problems[0].OfJob {
			h.Login.Step, h.SetupError = "set-up", h.Login.Error
		}
		if h.Facts != nil && h.Script != nil && job.OwnScript == "" {
			job.OwnScript = hostinfo.Digest(h.Script.Path).SHA256
		}
	}
	if len(going) > 0 {
		job.Differences = going[0].Plan.Compare(fleet.Peers(going))
	}
	if len(going) > 0 && going[0] == members[0] {
		job.Mismatch = going[0].ClaimChosenPorts(ctx)
	}
	if measure && job.Network == nil && len(going) > 1 {
		defer f.AwaitText("the hosts to measure their bandwidth")()
		for i, speed := range bandwidth.Between(ctx, going) {
			hostOf[going[i]].Bandwidth = &speed
		}
	}
}

// layAll gives the members the layouts of a job on all their slots. Without those, the
// facts only say less.
func layAll(members []*fleet.Member) {
	var hosts []hostfile.Host
	for _, m := range members {
		hosts = append(hosts, m.Target)
	}
	if slots, err := hostfile.Assign(hosts, 0); err == nil && len(slots) > 0 {
		_ = fleet.Lay(0, slots, members)
	}
}

func (job *Job) askFacts(ctx context.Context, m *fleet.Member, h *Host) error {
	asked := time.Now()
	facts, err := fleet.Call[hostinfo.Facts](ctx, m.Agent, factsRequest{m.Layout, job.Mpirun})
	if err != nil {
		return err
	}
	h.Facts = &facts
	h.Clock = NewClock(asked, time.Now(), &facts)
	h.Network = NewNetwork(m.Name, m.Link, job.Network)
	h.Unhealthy = slices.DeleteFunc(slices.Clone(m.Problems), func(p fleet.Problem) bool { return !p.Unhealthy }).What()
	for _, file := range []*hostinfo.File{facts.Program, facts.Script} {
		if file != nil {
			file.Path = m.AsPlanned(file.Path)
		}
	}
	if facts.Python != nil {
		facts.Python.Path = m.AsPlanned(facts.Python.Path)
	}
	m.Reconsider(facts.ProgramProblems)
	m.Reconsider(facts.ScriptProblems)
	return nil
}

func loginOf(m *fleet.Member) (login Login) {
	var route transport.Route
	if m.Host != nil {
		route = m.Route
	}
	if problems, ok := errors.AsType[fleet.Problems](m.Err); ok {
		login.Error = problems.What()
	} else if m.Err != nil {
		login.Error = m.Err.Error()
	}
	if dial, ok := errors.AsType[*transport.DialError](m.Err); ok {
		route = dial.Route
		login.Step = dial.Step
		login.Remedy = strings.ReplaceAll(dial.Remedy, "HOST", m.Target.Name)
	}
	login.Via, login.User, login.Address, login.Port = route.Via, route.User, route.Address, route.Port
	return login
}
