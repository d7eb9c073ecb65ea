// Package job joins the parts of a running job. One goroutine gives a run.Run its
// inputs and hands out its orders: to the cluster, to the discovery script and to
// the readers of events. That goroutine waits for nothing but the next input.
package job

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
)

// Config is what a job needs beside its plan and its fleet. Any field may be zero.
type Config struct {
	Signals <-chan os.Signal
	// Verbose has gorun's debugging messages published too.
	Verbose bool
	// Hooks returns the capabilities' sides here. Stdin and Complete are as in cluster.Config.
	Hooks    func(cluster.Job) []cluster.Hook
	Stdin    io.Reader
	Complete func(context.Context, *fleet.Member) (*plan.Job, error)
}

// Hosts carries out a run's orders. The methods are documented at cluster.Cluster. Others than the job
// may call Agents and Ranks.
type Hosts interface {
	Do(run.Order)
	Agents() map[string]*fleet.Agent
	Ranks() []cluster.Rank
	Heard() bool
	Waiting() event.Waiting
	Roll() string
	Drained(context.Context)
}

// Job is one run of a plan. Subscribe to its Bus, and then call Run or Examine once.
type Job struct {
	// ID is in every rank's GORUN_JOB_ID.
	ID  string
	Bus *event.Bus
	// Log publishes gorun's own messages.
	Log zerolog.Logger
	// Inspect, if set, says what the running ranks are doing, before they are stopped.
	Inspect func(context.Context) run.Examined
	// Hosts is the job's cluster, unless something else is put here before Run.
	Hosts

	plan    *plan.Job
	fleet   *fleet.Fleet
	signals <-chan os.Signal
	cluster *cluster.Cluster
	inputs  chan run.Input
	// restarts carries each call of Restart, as the channel for its answer.
	restarts chan chan error
	// lasting ends with the job.
	lasting context.Context
	end     context.CancelFunc
	// discovery is that of the current attempt, or nil.
	discovery *discovery
	// waiting is the last event.Waiting that was published.
	waiting event.Waiting
}

// New takes over a fleet, and contacts no host.
func New(p *plan.Job, f *fleet.Fleet, config Config) *Job {
	level := zerolog.InfoLevel
	if config.Verbose {
		level = zerolog.DebugLevel
	}
	j := &Job{ID: f.JobID, Bus: f.Bus, Log: f.Bus.Log(level), plan: p, fleet: f, signals: config.Signals,
		inputs: make(chan run.Input, 256), restarts: make(chan chan error)}
	j.lasting, j.end = context.WithCancel(context.Background())
	parts := cluster.Config{Job: cluster.Job{Plan: p, Fleet: f, Tell: j.Tell}, Stdin: config.Stdin, Complete: config.Complete}
	if config.Hooks != nil {
		parts.Hooks = config.Hooks(parts.Job)
	}
	j.cluster = cluster.New(parts)
	j.Hosts = j.cluster
	return j
}

// Tell gives the run an input, such as run.Signalled. Any goroutine may call it, at
// any time; after the job's end it does nothing.
func (j *Job) Tell(in run.Input) {
	select {
	case j.inputs <- in:
	case <-j.lasting.Done():
	}
}

// Restart asks for all ranks to be started again, and does not wait for that. If it
// returns an error, the job goes on as before.
func (j *Job) Restart() error {
	answer := make(chan error, 1)
	select {
	case j.restarts <- answer:
		return <-answer
	case <-j.lasting.Done():
		return errors.New("it has ended")
	}
}

// Abandon frees a job that will not be run.
func (j *Job) Abandon() {
	j.end()
	j.cluster.Close()
	j.Bus.Close()
}

// Run returns the last attempt, once nothing of the job is left. Ending ctx stops
// it as TERM does, or as the signal does if the cause is an interrupt.Stopped.
func (j *Job) Run(ctx context.Context) *outcome.Attempt {
	defer j.Bus.Close()
	defer j.end()
	defer context.AfterFunc(ctx, func() { j.Tell(stopFor(context.Cause(ctx))) })()
	j.fleet.LogTo(j.Log)
	p := j.plan
	config := run.Config{Hosts: slices.Concat(p.Hosts, p.Apart), NumProc: p.NumProc, Apart: len(p.Apart), ShrinkTo: p.ShrinkTo, Warning: p.Warning, Signals: p.Signals,
		HasFallback: p.Fallback != nil || p.Provisional, MaxRestarts: p.MaxRestarts,
		Grace: p.Grace, HostTimeout: p.HostTimeout, Timeout: p.Timeout, StallTimeout: p.StallTimeout}
	if p.Elastic != nil {
		config.Elastic, config.Discovers = &p.Elastic.Rules, p.Elastic.Discovery != ""
	}
	r := run.New(config)
	ticks := time.NewTicker(run.TickInterval)
	defer ticks.Stop()
	for in := run.Input(run.Begin{}); ; {
		for _, order := range r.Step(time.Now(), in) {
			j.do(order)
		}
		if r.State() == run.Ended {
			return r.Verdict()
		}
		select {
		case in = <-j.inputs:
		case answer := <-j.restarts:
			answer <- r.MayRestart()
			in = run.RestartAsked{}
		case received := <-j.signals:
			sig, _ := received.(syscall.Signal)
			in = run.Signalled{Signal: sig}
		case <-ticks.C:
			in = run.Tick{Active: j.Heard() || j.Bus.Holding()}
			j.showWait(r.Waiting())
		}
	}
}

func stopFor(cause error) run.Input {
	if sig, ok := errors.AsType[interrupt.Stopped](cause); ok {
		return run.Signalled{Signal: syscall.Signal(sig)}
	}
	return run.Cancelled{Why: cause.Error()}
}

func (j *Job) do(order run.Order) {
	switch o := order.(type) {
	case run.Publish:
		if _, changed := o.Event.(event.StateChanged); changed {
			j.publishWait(event.Waiting{})
		}
		j.Bus.Publish(o.Event)
	case run.Flush:
		go func() {
			if !o.Last {
				j.Drained(j.lasting)
			}
			j.Tell(run.Flushed{Last: o.Last, Whole: j.Bus.Flush(j.lasting)})
		}()
	case run.Cut:
		go j.Tell(run.Flushed{Whole: j.Bus.Cut()})
	case run.Examine:
		roll := ""
		if o.Overdue {
			roll = j.Roll()
		}
		go j.examineRanks(o, roll)
	case run.Discover:
		j.discovery = j.discover()
	case run.Clear:
		j.discovery.stop()
		j.Do(order)
	default:
		j.Do(order)
	}
}

func (j *Job) examineRanks(order run.Examine, roll string) {
	var answer run.Examined
	if j.Inspect != nil {
		ctx, cancel := context.WithTimeout(j.lasting, run.ExamineWindow-time.Second)
		defer cancel()
		answer = j.Inspect(ctx)
	}
	answer.Attempt, answer.Text = order.Attempt, roll+answer.Text
	j.Tell(answer)
}

// showWait publishes what the run is waiting for or, if that is nothing, what the hosts are waiting for.
func (j *Job) showWait(what string) {
	waiting := event.Waiting{What: what}
	if what == "" {
		waiting = j.Waiting()
	}
	if j.discovery.awaited() {
		waiting.What = "the host discovery script"
	}
	if waiting.What == "" {
		waiting = event.Waiting{}
	} else if waiting.Since.IsZero() {
		waiting.Since = j.waiting.Since
		if j.waiting.What == "" {
			waiting.Since = time.Now().Add(-run.TickInterval)
		}
	}
	j.publishWait(waiting)
}

func (j *Job) publishWait(waiting event.Waiting) {
	if waiting.What != "" || j.waiting.What != "" {
		j.waiting = waiting
		j.Bus.Publish(waiting)
	}
}
