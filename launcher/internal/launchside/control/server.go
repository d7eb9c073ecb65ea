package control

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/watch"
)

const (
	// homePatience is how long the home may take over a foreground job's record before
	// the job's end stops waiting for it.
	homePatience = 250 * time.Millisecond
	// clientPatience is how long the end of a job waits for its clients to hear of it.
	clientPatience = time.Second

	logIncomplete = "the end of its log could not be kept"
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
	// Origin is that of a detached job. A foreground job's is this process.
	Origin lineage.Origin
	// Wide reports whether the port must open to other machines. It may be slow.
	Wide func() bool
	// CheckRestart, if set, must succeed before the ranks are stopped for a restart.
	CheckRestart func(context.Context) error
	// Look has the form of the job's output, and no files.
	Look    output.Console
	Environ []string
}

// A Server makes a job known to "gorun job", from Serve until End.
type Server struct {
	Config
	history history
	// nameReused says that an earlier job on record has this one's name.
	nameReused bool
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
	clients   int
	// state is the run's, and lastRun the number of the last attempt that came to run.
	state   run.State
	lastRun int
	// listeners get the job's warnings added to them.
	listeners map[*[]string]bool
	// changed, unless nil, is closed when the above or the history has.
	changed chan struct{}
}

// Serve must be called before the job runs. For a foreground job it touches no file
// itself, and cannot fail. A detached job is on record when it returns.
func Serve(config Config) (*Server, error) {
	s := &Server{Config: config, filed: make(chan struct{}), busySince: time.Now(), listeners: map[*[]string]bool{}}
	s.ending, s.end = context.WithCancel(context.Background())
	s.ended, s.announce = context.WithCancel(context.Background())
	s.record = record.Record{Version: record.Version, Job: config.Shown, Login: config.Login, Source: config.Source, Origin: config.Origin}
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
		s.history = &recent{look: config.Look}
		go s.keepIfPossible()
	}
	s.read = config.Job.Bus.Subscribe(reader)
	return s, nil
}

func (s *Server) keepIfPossible() {
	listener, err := s.open()
	if err == nil {
		s.keep(listener)
		return
	}
	say := s.Job.Log.Debug
	if s.Shown.Name != "" {
		say = s.Job.Log.Warn
	}
	say().Msgf("gorun job will not see this job, as it cannot be recorded: %v", err)
	close(s.filed)
}

// open writes the record last, so that whoever finds it can connect.
func (s *Server) open() (*transport.ControlListener, error) {
	store, err := record.Locate(s.Environ)
	if err != nil {
		return nil, err
	}
	if err := store.Create(); err != nil {
		return nil, err
	}
	r := s.Record()
	if r.Detached || r.Name != "" {
		s.nameReused = store.Number(&r)
	}
	r.Process = lineage.Self()
	if r.Detached {
		s.history, err = newKept(store.Log(r.ID), s.Look, func() { s.change(func() {}) })
	} else {
		r.Origin = lineage.Here(s.Environ)
	}
	var listener *transport.ControlListener
	if err == nil {
		listener, err = transport.ListenControl(s.Wide(), s.serve)
	}
	if err != nil {
		store.Remove(r.Job)
		return nil, err
	}
	s.change(func() {
		own := &s.record
		own.Serial, own.Process, own.Origin = r.Serial, r.Process, r.Origin
		own.Store, own.Key, own.Launcher = store, listener.Key, listener.Key.Host
		own.Login.Host.Name = cmp.Or(own.Login.Host.Name, own.Launcher)
	})
	// A job that has ended already needs only what keep does at the end.
	if s.ending.Err() == nil {
		err = store.Save(s.Record())
	}
	if err != nil {
		listener.Close()
		store.Remove(r.Job)
		return nil, err
	}
	return listener, nil
}

// keep is the only writer of the record after open. The port stays open until the
// record is final.
func (s *Server) keep(listener *transport.ControlListener) {
	defer close(s.filed)
	defer listener.Close()
	store := s.Record().Store
	if s.Shown.Detached {
		store.Prune(store.Now())
	}
	for heartbeats := 0; s.ending.Err() == nil; heartbeats++ {
		s.change(func() { s.busySince = time.Time{} })
		select {
		case <-s.ending.Done():
		case <-time.After(record.Heartbeat):
			s.change(func() { s.busySince = time.Now() })
			s.history.sync()
			store.Refresh(s.Record())
			if heartbeats == 0 && !s.Shown.Detached {
				store.Prune(store.Now())
			}
		}
	}
	// Without this record, a name that was used before would mean the earlier job again.
	if !s.Shown.Detached && !s.nameReused {
		store.Remove(s.Record().Job)
		return
	}
	if !s.history.sync() {
		s.change(func() {
			s.record.LogIncomplete = true
			s.record.Message = strings.TrimSpace(s.record.Message + " (" + logIncomplete + ")")
		})
	}
	if store.Save(s.Record()) != nil {
		_ = store.Overwrite(s.Record()) // There is nobody left to tell.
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
// stays, with its log. A foreground job's stays only if an earlier job has its name.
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
	ctx, cancel := context.WithTimeout(context.Background(), clientPatience)
	defer cancel()
	s.await(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.clients == 0
	})
}
