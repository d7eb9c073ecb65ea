package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// A Stage is one step by which a host gets ready for ranks. It runs again for each attempt,
// and so must cost little on a host that has been through it.
type Stage struct {
	// Name follows "waiting for" in a message. Progress, if set, says more in its place.
	Name     string
	Progress func() string
	// Installs says that it brings the ranks' files or software. Such stages come first.
	// They may take any time, so one host's failure soon ends the wait for the others.
	Installs bool
	// Run returns an error if the host can go no further. It adds lesser problems to the Member.
	Run func(context.Context, *Member) error
}

// Want is a request for ready hosts.
type Want struct {
	Plan  *plan.Job
	Hosts []hostfile.Host
	// Stages are run in order, each on all hosts at once.
	Stages []*Stage
	// Complete turns a provisional plan into the whole one, with the help of the first host
	// that has been through the stages that install. It is nil if the stages need no backend.
	Complete func(context.Context, *Member) (*plan.Job, error)
	// Arrived, if set, hears of the members before any stage runs.
	Arrived func([]*Member)
	// Step, if set, has a job step of stand-ins start new agents.
	Step *StandInStep
	// Closed says that no host will join these, so that a job on one machine opens no port.
	Closed bool
	// KeepGoing takes each host as far as it can go, whatever becomes of the others.
	KeepGoing bool
	// Quiet says that nobody is waiting for these hosts.
	Quiet bool
}

// Member is one host on its way through the stages, and what they have made of it.
type Member struct {
	// Host is nil if it could not be reached.
	*Host
	// Target has as many slots as the host gets ranks.
	Target hostfile.Host
	Plan   *plan.Job
	// Err is what kept it from going further. Problems includes that error, and all lesser problems.
	Err      error
	Problems Problems

	// Dir is where its ranks start, and Set has more variables for them.
	Dir string
	Set []string
	// Installed is zero unless a stage has changed their environment.
	site.Installed
	// Files names the version of the job's files, if they were sent.
	Files string
	// HideHome says that the start-up files in the home must not be read.
	HideHome bool
	// Explain has functions that improve the remedies for the host's problems.
	Explain []func([]hostinfo.Problem)

	Report site.Report
	Layout site.Layout

	alone bool
}

// Ready returns a member for each wanted host, in order, and then for any other that a
// job step has chosen. It reaches only the hosts that have no agent that is fit for use.
// The error has every member's Problems, unless it concerns them all.
func (f *Fleet) Ready(ctx context.Context, want Want) ([]*Member, error) {
	members, err := f.connect(ctx, want)
	if want.Arrived != nil {
		want.Arrived(members)
	}
	if err != nil && !want.KeepGoing {
		return members, err
	}
	alone := want.Closed && !slices.ContainsFunc(Reached(members), func(m *Member) bool { return !m.Local() })
	for _, m := range members {
		m.alone = alone
	}
	provisional := want.Plan.Provisional && want.Complete != nil
	for _, stage := range want.Stages {
		going := Going(members)
		if len(going) == 0 || problemsOf(members) != nil && !want.KeepGoing {
			break
		}
		if !stage.Installs && provisional {
			provisional = false
			whole, err := want.Complete(ctx, going[0])
			if err != nil {
				return members, err
			}
			for _, m := range members {
				m.Plan = whole
			}
		}
		runStage(ctx, stage, going, want)
	}
	return members, cmp.Or(problemsOf(members).Err(), err, context.Cause(ctx))
}

func runStage(ctx context.Context, stage *Stage, members []*Member, want Want) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	_ = Each(members, func(m *Member) Problems {
		if !want.Quiet {
			m.setStage(stage)
			defer m.setStage(nil)
		}
		m.Err = stage.Run(waiting, m)
		if errors.Is(m.Err, context.Canceled) && ctx.Err() == nil {
			return nil // Another host's failure has ended the wait.
		}
		m.Problems = append(m.Problems, m.Problem(m.Err)...)
		if m.Err != nil && stage.Installs && !want.KeepGoing {
			time.AfterFunc(failureWindow, cancel)
		}
		return nil
	})
}

func (h *Host) setStage(stage *Stage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stage, h.printed = stage, ""
}

// Reached returns the members that have an agent.
func Reached(members []*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.Host == nil })
}

// Going returns the members that have an agent, and that nothing has stopped.
func Going(members []*Member) []*Member {
	return slices.DeleteFunc(Reached(members), func(m *Member) bool { return m.Err != nil })
}

func problemsOf(members []*Member) (problems Problems) {
	for _, m := range members {
		problems = append(problems, m.Problems...)
	}
	return problems
}

// Request describes the job as it will be on the member's host.
func (m *Member) Request() site.Request {
	r := site.Request{Recipe: m.Plan.Recipe, Host: m.Target, Local: m.Local(), Alone: m.alone, Change: m.Change}
	r.Dir, r.Set = m.Dir, slices.Concat(r.Set, m.Set)
	return r
}

// AsPlanned turns a path in the member's directory into that of the same file in the
// plan's. Hosts with different homes can then be compared, with each other and with this machine.
func (m *Member) AsPlanned(path string) string {
	if rest, inside := strings.CutPrefix(path, m.Dir+"/"); inside && m.Dir != m.Plan.Dir {
		return lookup.Within(m.Plan.Dir, rest)
	}
	return path
}

// Reconsider gives the host's problems the remedies that fit how it was prepared.
func (m *Member) Reconsider(problems []hostinfo.Problem) {
	for _, explain := range slices.Backward(m.Explain) {
		explain(problems)
	}
	for i, p := range problems {
		problems[i].Remedy = p.Reconsider(m.Plan.Dir, m.Plan.Command, m.Local())
	}
}

// Work makes a call that may take any time, and goes on if ctx ends. A failure that the agent
// reports lies with the job.
func Work[R any](ctx context.Context, m *Member, request any) (R, error) {
	reply, err := Call[R](ctx, m.Agent, request)
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrGone) {
		err = Problems{{Host: m.Name, What: err.Error(), OfJob: true}}
	}
	return reply, err
}

// Finish makes a call that must not be left under way. An agent that has not answered when
// ctx ends becomes Unfit.
func Finish[R any](ctx context.Context, h *Host, request any) (R, error) {
	reply, err := Call[R](ctx, h.Agent, request)
	if err != nil && ctx.Err() != nil {
		h.Unfit.Store(true)
	}
	return reply, err
}

// StartTimeout bounds one step of the start-up.
func StartTimeout(ctx context.Context, p *plan.Job) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.StartTimeout, noAnswer(p))
}

func noAnswer(p *plan.Job) error {
	return fmt.Errorf("no answer within %v (--start-timeout)", p.StartTimeout)
}

// Ask calls Finish, and waits for at most the plan's StartTimeout.
func Ask[R any](ctx context.Context, m *Member, request any) (R, error) {
	ctx, cancel := StartTimeout(ctx, m.Plan)
	defer cancel()
	return Finish[R](ctx, m.Host, request)
}

// Check returns the stage that begins a generation on a host, and fills in its Report.
func Check() *Stage {
	return &Stage{Name: "the check of the directory and the program", Run: func(ctx context.Context, m *Member) (err error) {
		m.Report, err = Ask[site.Report](ctx, m, wire.Setup{Request: m.Request()})
		m.Report.Python = m.AsPlanned(m.Report.Python)
		m.Reconsider(m.Report.Problems)
		for _, p := range m.Report.Problems {
			m.Problems = append(m.Problems, Problem{Host: m.Name, What: p.What, Remedy: p.Remedy, OfJob: true})
		}
		return err
	}}
}
