package launcher

import (
	"context"
	"iter"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
)

// Job is a plan that has been started. Its methods are safe for concurrent use.
type Job struct{ *handle }

// handle is separate from Job, so that the garbage collector can report a Job that its caller
// has dropped.
type handle struct {
	// running is nil if there was nothing to run.
	running *job.Job
	events  chan Event
	// unwanted is closed when nobody will read more events.
	unwanted chan struct{}
	dropRest func()
	ended    chan struct{}
	result   Result
}

// Start runs the job in the background, as Run does.
func (p *Plan) Start(ctx context.Context, console Console) *Job {
	h := &handle{events: make(chan Event), unwanted: make(chan struct{}), ended: make(chan struct{})}
	h.dropRest = sync.OnceFunc(func() { close(h.unwanted) })
	e := p.execution(console, nil)
	h.running = e.job
	if e.job == nil {
		close(h.events)
	} else {
		read := e.job.Bus.Subscribe(event.Reader{Read: h.pass})
		go func() {
			<-read
			close(h.events)
		}()
	}
	go func() {
		defer close(h.ended)
		h.result = resultOf(e.run(ctx))
	}()
	j := &Job{h}
	runtime.AddCleanup(j, func(h *handle) { h.dropRest() }, h)
	return j
}

// Events yields the job's events in order, from its start to its end. Range over
// it once. The job does not wait for the loop: one that falls 32 MiB behind gets
// an EventsDropped in place of what it missed.
func (j *Job) Events() iter.Seq[Event] {
	return func(yield func(Event) bool) {
		defer runtime.KeepAlive(j)
		defer j.dropRest()
		for e := range j.events {
			if !yield(e) {
				return
			}
		}
	}
}

// Signal acts as that signal to gorun would: INT and TERM stop the job, a second INT
// kills it, and USR1 and USR2 go to every rank.
func (j *Job) Signal(sig os.Signal) {
	if number, ok := sig.(syscall.Signal); ok && j.running != nil {
		j.running.Tell(run.Signalled{Signal: number})
	}
}

// Wait returns when nothing of the job is left.
func (j *Job) Wait() Result {
	<-j.ended
	return j.result
}

// EventKind says what an Event is. Later versions may add kinds.
type EventKind string

// These are the kinds, with the fields that each one sets.
const (
	// StateChanged has the new state as Text: starting, running, failing, examining,
	// stopping, clearing, closing, flushing, reporting or ended.
	StateChanged EventKind = "state changed"
	// RankStarted has Rank, Host and PID.
	RankStarted EventKind = "rank started"
	// RankPrinted has Rank, Host, Stderr and Text, which may end in mid-line.
	RankPrinted EventKind = "rank printed"
	// RankEnded has Rank, Host and Status. The rank's last output may follow it.
	RankEnded EventKind = "rank ended"
	// ServicePrinted has Service, Host, Stderr and Text, which may end in mid-line.
	ServicePrinted EventKind = "service printed"
	// GorunSaid has one of gorun's own messages as Text.
	GorunSaid EventKind = "gorun said"
	// EventsDropped stands for events that were not read in time.
	EventsDropped EventKind = "events dropped"
)

// Event is something that happened in a Job.
type Event struct {
	Kind EventKind
	// Attempt counts the job's restarts before it. It is set with a state or a rank.
	Attempt int
	Rank    int
	// Service is as in the prefix of its output.
	Service string
	Host    string
	PID     int
	// Status means the same as in RankResult.
	Status int
	Stderr bool
	Text   string
}

func (h *handle) pass(e event.Event) {
	of := func(kind EventKind, s *event.Source) Event {
		return Event{Kind: kind, Attempt: s.Attempt, Rank: s.Slot.Rank, Host: s.Slot.Host}
	}
	var out Event
	switch e := e.(type) {
	case event.StateChanged:
		out = Event{Kind: StateChanged, Attempt: e.Attempt, Text: e.State}
	case event.RankStarted:
		out = of(RankStarted, e.Source)
		out.PID = e.PID
	case event.Output:
		out = of(RankPrinted, e.Source)
		if e.Source.Service != "" {
			out.Kind, out.Service = ServicePrinted, e.Source.Service
		}
		out.Stderr, out.Text = e.Stderr, string(e.Data)
	case event.RankEnded:
		out = of(RankEnded, e.Source)
		out.Status = rankResultOf(&e.Rank).Status
	case event.Message:
		out = Event{Kind: GorunSaid, Text: e.Text}
	case event.Dropped:
		out = Event{Kind: EventsDropped}
	default:
		return
	}
	select {
	case h.events <- out:
	case <-h.unwanted:
	}
}

// Result is how a job ended.
type Result struct {
	// Status is what gorun would exit with.
	Status int
	// Outcome is as in the report, such as "succeeded", "rank failed" or "host lost".
	Outcome string
	// Summary is gorun's closing message, or empty.
	Summary string
	// Host is the host to blame, and Rank is the rank to blame, where there is one.
	Host string
	Rank *RankResult
	// Restarts counts the attempts before the last, and Ranks are the last one's.
	Restarts int
	Ranks    []RankResult
}

// RankResult is what became of one rank.
type RankResult struct {
	Rank int
	Host string
	// State is as in the report: "succeeded", "failed", "stopped", "lost" or "running".
	State string
	// Status is its exit code, 128 plus the number of its signal, or -1 if it is unknown.
	Status int
	// Stderr has the last lines that it wrote to stderr, if the job failed.
	Stderr []string
}

func resultOf(a *outcome.Attempt) Result {
	result := Result{Status: a.Status(), Outcome: string(outcome.Succeeded), Summary: a.Summary(), Restarts: a.Number}
	for _, r := range a.Ranks {
		result.Ranks = append(result.Ranks, rankResultOf(r))
	}
	if e := a.Ending; e != nil {
		result.Outcome, result.Host = string(e.Kind), e.Host
		if e.Rank != nil {
			result.Rank = new(rankResultOf(e.Rank))
		}
	}
	return result
}

func rankResultOf(r *outcome.Rank) RankResult {
	result := RankResult{Rank: r.Rank, Host: r.Host, State: string(r.State), Status: -1, Stderr: slices.Clone(r.Words.Stderr)}
	if r.ExitCode != nil {
		result.Status = *r.ExitCode
	}
	return result
}
