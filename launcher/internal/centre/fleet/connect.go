package fleet

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// failureWindow lets the other hosts fail too, so that a shared cause is reported with all of its hosts.
const failureWindow = 2 * time.Second

// connect returns a member for each host. Its error also becomes the Err of each member that has neither
// an agent nor an error.
func (f *Fleet) connect(ctx context.Context, want Want) ([]*Member, error) {
	var members, lacking []*Member
	for _, target := range want.Hosts {
		members = append(members, &Member{Target: target, Plan: want.Plan, Dir: want.Plan.Dir})
	}
	unlock, err := f.lockHosts(ctx, want.Hosts)
	if err != nil {
		return members, failAll(members, err)
	}
	defer unlock()
	if want.Step != nil {
		f.vacate(want.Hosts)
	}
	var unfit []*Host
	var targets []hostfile.Host
	f.mu.Lock()
	for _, m := range members {
		h := f.hosts[m.Target.Name]
		if h != nil && h.Answers() && !h.Unfit.Load() {
			m.Host = h
			continue
		}
		if h != nil {
			unfit = append(unfit, h)
		}
		lacking, targets = append(lacking, m), append(targets, m.Target)
	}
	f.mu.Unlock()
	if lacking == nil {
		return members, nil
	}
	Release(unfit...)
	awaited := newArrivals(targets)
	err = f.reach(ctx, want, awaited)
	agents, failures := awaited.result()
	for i, m := range lacking {
		m.Host, m.Err = agents[i], failures[i]
		if m.Err != nil {
			m.Problems = Problems{Unreached(m.Target.Name, m.Err)}
		}
	}
	for _, h := range agents[len(lacking):] {
		members = append(members, &Member{Host: h, Target: h.Target, Plan: want.Plan, Dir: want.Plan.Dir})
	}
	return members, failAll(members, cmp.Or(problemsOf(members).Err(), err, context.Cause(ctx)))
}

// failAll gives an error, which may be nil, to the members that have neither an agent nor an error.
func failAll(members []*Member, err error) error {
	for _, m := range members {
		if m.Host == nil && m.Err == nil {
			m.Err = err
		}
	}
	return err
}

// lockHosts waits until nobody else is reaching any of the hosts, so that none gets two agents.
func (f *Fleet) lockHosts(ctx context.Context, hosts []hostfile.Host) (unlock func(), _ error) {
	ours := make(chan struct{})
	for {
		f.mu.Lock()
		var theirs chan struct{}
		for _, target := range hosts {
			theirs = cmp.Or(theirs, f.connecting[target.Name])
		}
		if theirs == nil {
			break
		}
		f.mu.Unlock()
		select {
		case <-theirs:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	defer f.mu.Unlock()
	for _, target := range hosts {
		f.connecting[target.Name] = ours
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, target := range hosts {
			delete(f.connecting, target.Name)
		}
		close(ours)
	}, nil
}

// reach returns when each awaited host has arrived or failed, or ctx ends.
func (f *Fleet) reach(ctx context.Context, want Want, awaited *arrivals) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !want.KeepGoing {
		awaited.giveUp = cancel
	}
	// An elastic job's hosts come one by one, so it is the job that can name them all.
	if !want.Quiet && (want.Plan.Elastic == nil || want.Closed) {
		defer f.Await(awaited.describe)()
	}
	switch p := want.Plan; {
	case want.Step != nil:
		return f.runStep(ctx, p, awaited, func() *jobStep { return want.Step.begin(f, p, awaited.hosts) })
	case p.Scheduler != nil:
		return f.runStep(ctx, p, awaited, func() *jobStep {
			return &jobStep{tool: p.Scheduler.Agents, socket: f.JobID,
				tasks: func(self, dir string) plan.Step { return plan.AgentStep(self, awaited.hosts, dir) }}
		})
	}
	f.logIn(ctx, want.Plan, awaited)
	return nil
}

// logIn reaches each host by itself: through SSH, a remote shell or a pipe.
func (f *Fleet) logIn(ctx context.Context, p *plan.Job, awaited *arrivals) {
	var group sync.WaitGroup
	for i, target := range awaited.hosts {
		group.Go(func() {
			ctx, cancel := transport.WithTimeout(ctx, p.StartTimeout, noAnswer(p))
			defer cancel()
			var agent *Agent
			stream, err := f.dialer.Dial(ctx, target, func(why string) { awaited.note(i, why) })
			if err == nil {
				agent, err = Greet(ctx, stream)
			}
			if err != nil {
				awaited.fail(i, err)
			} else {
				awaited.arrive(i, f.adopt(p, agent, Origin{Name: target.Name, Target: target}))
			}
		})
	}
	group.Wait()
}
