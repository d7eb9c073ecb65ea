package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

const (
	// lastLook bounds the check of a service after its attempt has failed.
	lastLook = 2 * time.Second
	// exitWait, or a shorter grace, is how long a service that fails that check may take to exit
	// by itself. A TERM would hide its status.
	exitWait = 5 * time.Second
	// killWait is how long a service may outlast its KILL, as one does that frees many GPUs.
	killWait = 20 * time.Second
)

// A process is a service on one host. It is a fleet.Process.
type process struct {
	job     cluster.Job
	service *service
	host    *fleet.Member
	source  *event.Source
	// launch and check are set before start, which sets started.
	launch  prepared
	check   Check
	started bool

	// tail has both streams, as many servers log their errors on stdout.
	tail     *tail.Rank
	stopping atomic.Bool
	// ended is closed once it has exited or been lost, and silent after its last output.
	ended, silent      chan struct{}
	endOnce, quietOnce sync.Once

	mu     sync.Mutex
	record outcome.Service
}

func newProcess(job cluster.Job, s *service, m *fleet.Member, source event.Source) *process {
	source.Slot.Host, source.Slot.Rank = m.Name, -1
	return &process{job: job, service: s, host: m, source: &source, tail: tail.New(), ended: make(chan struct{}), silent: make(chan struct{})}
}

// problem describes an error, which may be nil. Another host would do no better, unless this one has gone.
func (p *process) problem(err error) fleet.Problems {
	if err == nil {
		return nil
	}
	gone := errors.Is(err, fleet.ErrGone)
	return fleet.Problems{{Host: p.host.Name, What: fmt.Sprintf("service %s: %v", p.service.Name, err), Unreachable: gone, OfJob: !gone}}
}

// change tells the job's readers of the record's new state, and returns that.
func (p *process) change(edit func(*outcome.Service)) outcome.Service {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit(&p.record)
	p.record.LastLine, _ = p.tail.Last()
	p.record.Lines = p.tail.Stderr()
	p.job.Fleet.Bus.Publish(event.ServiceChanged{Source: p.source, Service: p.record})
	return p.record
}

func (p *process) snapshot() outcome.Service {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.record
}

// cutShort records that the attempt ended during the service's set-up.
func (p *process) cutShort(began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.record = outcome.Service{Name: p.service.Name, Host: p.host.Name, Address: p.host.Link.Address, Port: p.service.port,
		State: outcome.Stopped, Started: began, Ended: time.Now(), Trouble: "its --service-setup had not finished"}
}

func (p *process) start() {
	m := p.host
	p.started = true
	p.change(func(r *outcome.Service) {
		*r = outcome.Service{Name: p.service.Name, Host: m.Name, Address: m.Link.Address, Port: p.service.port, State: outcome.Starting, Started: time.Now()}
	})
	p.job.Fleet.Log.Debug().Msgf("%s: service %s: running %s", m.Name, p.service.Name, transport.Quote(p.launch.Args))
	m.Used.Store(true)
	m.Track(p.source.ID, p)
	m.Send(wire.RunTool{ID: p.source.ID, Args: p.launch.Args, Env: p.launch.Env, Dir: m.Dir})
}

// checked reports whether it has a check to pass. Of a server that spans hosts, only the
// first one serves.
func (p *process) checked() bool {
	s := p.service
	return s.Check != Check{} && (s.Place.Everywhere || p == s.copies[0])
}

func (p *process) probe(ctx context.Context, timeout time.Duration) (finding, error) {
	request := probe{ID: p.source.ID, Check: p.check, Address: p.host.Link.Address, Dir: p.host.Dir, Env: p.launch.Env, Timeout: timeout}
	return fleet.Call[finding](ctx, p.host.Agent, request)
}

// awaitReady has no limit of its own. If the service fails, the run ends ctx.
func (p *process) awaitReady(ctx context.Context) error {
	const soonest, latest = 10 * time.Millisecond, 5 * time.Second
	for began, takenBefore := time.Now(), false; p.checked(); {
		found, err := p.probe(ctx, p.host.Plan.StartTimeout)
		if err != nil {
			return err
		}
		if found.Why == "" {
			if found.OnlyAt != "" {
				record := p.change(func(r *outcome.Service) { r.OnlyAt = found.OnlyAt })
				p.job.Fleet.Log.Warn().Msg(record.Misbound())
			}
			break
		}
		record := p.note(found.Why)
		// A listener's owner may have closed it, or exited, while the agent looked for it.
		if record.State == outcome.Starting && (found.Hopeless || found.Taken && takenBefore) {
			p.job.Tell(run.ServiceFailed{Service: p.change(func(r *outcome.Service) { r.State, r.Trouble = outcome.Failed, found.Why })})
			return errors.New(found.Why)
		}
		takenBefore = found.Taken
		if !interrupt.Sleep(ctx, min(max(time.Since(began)/8, soonest), latest)) {
			return context.Cause(ctx)
		}
	}
	p.change(func(r *outcome.Service) {
		if r.State == outcome.Starting {
			r.State, r.Ready, r.Trouble = outcome.Running, time.Now(), ""
		}
	})
	return nil
}

// note records why a service that is alive does not pass its check.
func (p *process) note(why string) outcome.Service {
	if record := p.snapshot(); record.Trouble == why {
		return record
	}
	return p.change(func(r *outcome.Service) {
		if r.State == outcome.Starting || r.State == outcome.Running {
			r.Trouble = why
		}
	})
}

// lookAgain finds a service that has hung or is on its way out, which may be why the attempt
// failed. With awaitExit, it lets such a service exit.
func (p *process) lookAgain(awaitExit bool) fleet.Problems {
	if !p.checked() || p.snapshot().State != outcome.Running {
		return nil
	}
	lasting := p.job.Fleet.Lasting()
	ctx, cancel := context.WithTimeout(lasting, 2*lastLook)
	defer cancel()
	found, _ := p.probe(ctx, lastLook) // A host that does not answer shows nothing of the service.
	p.note(found.Why)
	if found.Why != "" && awaitExit {
		select {
		case <-p.ended:
		case <-lasting.Done():
		case <-time.After(min(exitWait, p.host.Plan.Grace)):
		}
	}
	return nil
}

// stop gives the service, and all that it has started, TERM and the job's grace.
func (p *process) stop() fleet.Problems {
	if !p.started {
		return nil
	}
	m, f := p.host, p.job.Fleet
	p.stopping.Store(true)
	f.Bus.Wake()
	m.Send(wire.Stop{IDs: []int{p.source.ID}, Grace: m.Plan.Grace})
	select {
	case <-p.ended:
	case <-m.Gone():
		p.end(wire.Exit{}, time.Time{}, outcome.Lost)
		return nil
	case <-time.After(m.Plan.Grace + killWait):
		f.Log.Warn().Msgf("service %s on %s did not confirm that it had ended", p.service.Name, m.Name)
		m.Unfit.Store(true)
		return nil
	}
	m.Order(wire.Finish{})
	interrupt.Await(p.silent, tail.DrainTime)
	p.change(func(*outcome.Service) {})
	return nil
}

func (p *process) Printed(m wire.Output) (show func()) {
	if len(m.Data) == 0 {
		return p.endOutput
	}
	p.tail.Add(true, m.Data)
	urgent := func() bool { return p.stopping.Load() || p.host.Urgent() }
	return func() { p.job.Fleet.Bus.Print(event.Output{Source: p.source, Stderr: m.Stderr, Data: m.Data}, urgent) }
}

func (p *process) endOutput() {
	p.quietOnce.Do(func() {
		p.job.Fleet.Bus.Publish(event.OutputEnded{Source: p.source})
		close(p.silent)
	})
}

func (p *process) Exited(exit wire.Exit, at time.Time) {
	if exit.Stopped {
		p.end(exit, at, outcome.Stopped)
	} else {
		p.end(exit, at, outcome.Failed)
	}
}

func (p *process) Lost() {
	p.end(wire.Exit{}, time.Time{}, outcome.Lost)
	p.endOutput()
}

func (p *process) end(exit wire.Exit, at time.Time, state outcome.State) {
	p.endOnce.Do(func() {
		defer close(p.ended)
		record := p.change(func(r *outcome.Service) {
			r.Ended = cmp.Or(at, time.Now())
			if r.State != outcome.Failed {
				r.State = state
			}
			if state == outcome.Lost {
				return
			}
			r.ExitCode = &exit.Status
			if exit.Signal != "" {
				r.Signal = &exit.Signal
			}
			if state == outcome.Failed {
				r.Trouble = exit.Error
			}
		})
		if state == outcome.Failed || state == outcome.Lost && !p.stopping.Load() {
			p.job.Tell(run.ServiceFailed{At: at, Service: record})
		}
	})
}
