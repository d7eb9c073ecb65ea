package control

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/job"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/record"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/watch"
)

const (
	// homePatience is how long the home may take over a foreground job's record before
	// the job's end stops waiting for it.
	homePatience = 250 * time.Millisecond
	// farewell is how long the end of a job waits for its callers to hear of it.
	farewell = time.Second
)

// Config describes the job that a Server stands for.
type Config struct {
	Job     *job.Job
	Watcher *watch.Watcher
	// Shown is what the plan says of the job.
	Shown record.Job
	// Login needs no host, unless the machine is reached by another name than its own.
	Login  record.Login
	Source *record.Source
	// Wide reports whether the door must open to other machines. It may be slow.
	Wide func() bool
	// Look has the form of the job's output, and no files.
	Look    output.Console
	Environ []string
}

// A Server makes a job known to "gorun job", from Serve until End.
type Server struct {
	Config
	history history
	// read is closed after the last event, and filed once the record is final.
	read  <-chan struct{}
	filed chan struct{}
	// ending ends with the job, and ended once that is on record.
	ending, ended context.Context
	end, announce context.CancelFunc

	mu     sync.Mutex
	record record.Record
	// busySince is when the home was asked for what it has yet to do, or zero.
	busySince time.Time
	callers   int
	// changed, unless nil, is closed when the above or the history has.
	changed chan struct{}
}

// Serve must be called before the job runs. For a foreground job it touches no file
// itself, and cannot fail. A detached job is on record when it returns.
func Serve(config Config) (*Server, error) {
	s := &Server{Config: config, filed: make(chan struct{}), busySince: time.Now()}
	s.ending, s.end = context.WithCancel(context.Background())
	s.ended, s.announce = context.WithCancel(context.Background())
	s.record = record.Record{Version: record.Version, Job: config.Shown, Login: config.Login, Source: config.Source}
	s.record.ID, s.record.State, s.record.PID, s.record.Started = config.Job.ID, record.Starting, os.Getpid(), time.Now()
	reader := event.Reader{Read: s.note}
	if config.Shown.Detached {
		door, err := s.open()
		if err != nil {
			return nil, err
		}
		reader.Name, reader.Patience = "the job's log in "+string(s.record.Store), output.FilePatience
		go s.keep(door)
	} else {
		s.history = &recent{look: config.Look}
		go s.keepIfPossible()
	}
	s.read = config.Job.Bus.Subscribe(reader)
	return s, nil
}

func (s *Server) keepIfPossible() {
	door, err := s.open()
	if err == nil {
		s.keep(door)
		return
	}
	say := s.Job.Log.Debug
	if s.Shown.Name != "" {
		say = s.Job.Log.Warn
	}
	say().Msgf("gorun job will not see this job, as it cannot be recorded: %v", err)
	close(s.filed)
}

// open writes the record last, so that whoever finds it can come in.
func (s *Server) open() (*transport.Door, error) {
	store, err := record.Locate(s.Environ)
	if err == nil {
		err = store.Create()
	}
	if err == nil && s.Shown.Detached {
		s.history, err = newKept(store.Log(s.Job.ID), s.Look, func() { s.change(func() {}) })
	}
	var door *transport.Door
	if err == nil {
		door, err = transport.OpenDoor(s.Wide(), s.serve)
	}
	if err == nil {
		s.change(func() {
			r := &s.record
			r.Store, r.Key, r.Launcher = store, door.Key, door.Key.Host
			if r.Login.Host.Name == "" {
				r.Login.Host.Name = r.Launcher
			}
		})
		// A job that has ended already need not wait for its record.
		if err = s.ending.Err(); err == nil {
			err = store.Save(s.Record())
		}
		if err != nil {
			door.Close()
		}
	}
	if err != nil && store != "" {
		store.Remove(s.Record().Job)
	}
	return door, err
}

// keep is the only writer of the record after open. The door stays open until the
// record is final, so a shut door and an unfinished record mean a dead launcher.
func (s *Server) keep(door *transport.Door) {
	defer close(s.filed)
	defer door.Close()
	store := s.Record().Store
	if s.Shown.Detached {
		store.Prune(time.Now())
	}
	for pulses := 0; s.ending.Err() == nil; pulses++ {
		s.change(func() { s.busySince = time.Time{} })
		select {
		case <-s.ending.Done():
		case <-time.After(record.Pulse):
			s.change(func() { s.busySince = time.Now() })
			s.history.sync()
			_ = store.Save(s.Record()) // the next pulse tries again
			if pulses == 0 && !s.Shown.Detached {
				store.Prune(time.Now())
			}
		}
	}
	if !s.Shown.Detached {
		store.Remove(s.Record().Job)
		return
	}
	if !s.history.sync() {
		s.change(func() { s.record.Message += " (the end of its log could not be kept)" })
	}
	if store.Save(s.Record()) != nil {
		_ = store.Overwrite(s.Record()) // there is nobody left to tell
	}
}

// Record returns the job's as it now stands.
func (s *Server) Record() record.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

func (s *Server) note(e event.Event) {
	s.history.add(e)
	s.change(func() {
		switch e := e.(type) {
		case event.RankStarting:
			s.record.Size = e.Source.Slot.Size
		case event.StateChanged:
			if !s.record.Over() {
				s.record.State, s.record.Restarts = stateOf(e.State), e.Attempt
			}
		}
	})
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
	if f(); s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await calls done now and after each change, until it returns true or ctx ends.
func (s *Server) await(ctx context.Context, done func() bool) bool {
	for {
		s.mu.Lock()
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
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

// End takes the verdict of a job whose bus has been closed. A detached job's record
// stays, with its log. Nothing is left of a foreground job's.
func (s *Server) End(last *outcome.Attempt) {
	<-s.read
	var patience <-chan time.Time // none for a detached job, for which nobody waits
	s.change(func() {
		r := &s.record
		r.State, r.Ended, r.ExitCode, r.Outcome = record.Ended, time.Now(), new(last.Status()), string(outcome.Succeeded)
		if e := last.Ending; e != nil {
			r.Outcome, r.Message = string(e.Kind), e.Headline()
		}
		if s.busySince.IsZero() {
			s.busySince = time.Now()
		}
		if !r.Detached {
			patience = time.After(time.Until(s.busySince.Add(homePatience)))
		}
	})
	s.end()
	select {
	case <-s.filed:
	case <-patience:
	}
	s.change(s.announce)
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	s.await(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.callers == 0
	})
}
