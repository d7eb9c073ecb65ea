package control

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/watch"
)

const (
	// clientPatience is how long the end of a job waits for its clients to hear of it.
	clientPatience = time.Second

	logIncomplete = "the end of its log could not be kept"
)

// Config describes the job that a Server stands for.
type Config struct {
	Job     *job.Job
	Watcher *watch.Watcher
	// Shown is what the plan says of the job.
	Shown   record.Job
	Details record.Details
	// Snapshots, if set, says where the job has its files by now.
	Snapshots func() []snapshot.Location
	// History asks for a foreground job to be kept when it has ended.
	History bool
	// Login needs no host, unless the machine is reached by another name than its own.
	Login  record.Login
	Source *record.Source
	// Origin is that of a detached job. A foreground job's origin is this process.
	Origin lineage.Origin
	// Wide reports whether the port must open to other machines. It may be slow.
	Wide func() bool
	// CheckRestart, if set, must succeed before the ranks are stopped for a restart.
	CheckRestart func(context.Context) error
	// Look has the form of the job's output, and no files.
	Look    output.Console
	Environ []string
	// Filed, if set, is called once the record is final, and before those who wait for the end
	// hear of it, as their batch script may then end. Its error becomes a warning.
	Filed func(*outcome.Attempt) error
	// Log takes messages once the job's own bus has closed.
	Log zerolog.Logger
}

// A Server makes a job known to "gorun job", from Serve until End.
type Server struct {
	Config
	history history
	chunk   func(event.Event)
	// read is closed after the last event.
	read <-chan struct{}
	// begun ends once the ranks have started, or the job has ended.
	begun context.Context
	begin context.CancelFunc
	// ending ends with the job, and ended once that is on record.
	ending, ended context.Context
	end, announce context.CancelFunc

	mu     sync.Mutex
	record record.Record
	// giveUpAt is when the home should have done what it has been asked, or zero.
	giveUpAt time.Time
	// filed is set once the record is final.
	filed                 bool
	clients, ranksStarted int
	// servicesOf is the attempt to which the record's services belong.
	servicesOf int
	// state is the run's, and lastRun the number of the last attempt that came to run.
	state   run.State
	lastRun int
	// listeners get the job's warnings added to them.
	listeners map[*[]string]bool
	// changed, unless nil, is closed when any of the above, or the history, changes.
	changed chan struct{}
}

// Serve must be called before the job runs. For a foreground job it touches no file
// itself, and cannot fail. A detached job is on record when it returns.
func Serve(config Config) (*Server, error) {
	s := &Server{Config: config, giveUpAt: time.Now().Add(firstPatience), listeners: map[*[]string]bool{}}
	s.ending, s.end = context.WithCancel(context.Background())
	s.begun, s.begin = context.WithCancel(s.ending)
	s.ended, s.announce = context.WithCancel(context.Background())
	s.record = record.Record{Version: record.Version, Job: config.Shown, Login: config.Login, Source: config.Source, Origin: config.Origin,
		Details: config.Details, Look: record.Look{Prefix: config.Look.Prefix, Timestamps: config.Look.Timestamps, ShowRanks: config.Look.ShowRanks},
		Transient: !config.Shown.Detached && (!config.History || record.HistoryOff(config.Environ))}
	s.record.Command, s.record.Batch = record.ConcealCommand(config.Shown.Command), lineage.BatchOf(config.Environ)
	s.chunk = chunker(config.Look, func(c record.Chunk) { s.history.put(c) })
	s.record.ID, s.record.State, s.record.PID, s.record.Started = config.Job.ID, record.Starting, os.Getpid(), time.Now()
	reader := event.Reader{Read: s.note}
	if config.Shown.Detached {
		listener, err := s.open()
		if err != nil {
			return nil, err
		}
		reader.Name, reader.Patience = "the job's log in "+string(s.record.Store), output.FilePatience
		go s.keep(listener)
	} else {
		s.history = &recent{}
		go s.keepIfPossible()
	}
	s.read = config.Job.Bus.Subscribe(reader)
	return s, nil
}

// Record returns the job's record as it now stands.
func (s *Server) Record() record.Record {
	s.mu.Lock()
	r := s.record
	s.mu.Unlock()
	if s.Snapshots != nil {
		r.Details.Snapshots = s.Snapshots()
	}
	return r
}

func (s *Server) note(e event.Event) {
	s.chunk(e)
	s.change(func() {
		switch e := e.(type) {
		case event.RankStarting:
			s.record.Size = e.Source.Slot.Size
		case event.RankStarted:
			s.ranksStarted++
			if s.ranksStarted >= e.Source.Slot.Size {
				s.begin()
			}
		case event.ServiceChanged:
			s.noteService(e)
		case event.AttemptEnded:
			s.record.Details.Attempts = withAttempt(s.record.Details.Attempts, e.Attempt)
		case event.Message:
			for heard := range s.listeners {
				if e.Level == zerolog.WarnLevel {
					*heard = append(*heard, e.Text)
				}
			}
		case event.StateChanged:
			s.state = run.State(e.State)
			if s.state == run.Running {
				s.lastRun = e.Attempt
			}
			if !s.record.Over() {
				s.record.State, s.record.Restarts = stateOf(e.State), e.Attempt
			}
		}
	})
}

// hasRanks reports whether the job is in a state in which ranks run.
func (s *Server) hasRanks() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains([]run.State{run.Running, run.Failing, run.Examining, run.Stopping}, s.state)
}

func stateOf(name string) record.State {
	switch run.State(name) {
	case run.Starting:
		return record.Starting
	case run.Running:
		return record.Running
	}
	return record.Stopping
}

// change runs f under the lock, and wakes those who wait for news.
func (s *Server) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// nextChange returns a channel that the next call of change closes.
func (s *Server) nextChange() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// await calls done now and after each change, until it returns true or ctx ends.
func (s *Server) await(ctx context.Context, done func() bool) bool {
	for {
		changed := s.nextChange()
		if done() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// End takes the verdict of a job whose bus has been closed, and puts it on record.
func (s *Server) End(last *outcome.Attempt) {
	<-s.read
	s.change(func() {
		r := &s.record
		r.State, r.Ended, r.ExitCode, r.Outcome = record.Ended, time.Now(), new(last.Status()), string(outcome.Succeeded)
		if e := last.Ending; e != nil {
			r.Outcome, r.Message = string(e.Kind), shorten(e.Headline(), longestText)
		}
		r.Details.Summary = shorten(last.Summary(), longestText)
	})
	s.end()
	s.awaitFiling()
	if s.Filed != nil {
		s.warnLate(s.Filed(last))
	}
	s.change(s.announce)
	ctx, cancel := context.WithTimeout(context.Background(), clientPatience)
	defer cancel()
	s.await(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.clients == 0
	})
}

// warnLate gives a warning after the job's last event.
func (s *Server) warnLate(err error) {
	if err == nil {
		return
	}
	s.Log.Warn().Msg(err.Error())
	if s.Shown.Detached { // It has only its log to say so in.
		s.chunk(event.Message{Level: zerolog.WarnLevel, Text: err.Error()})
	}
}
