package control

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// This file is all that a Server asks of the home. For a foreground job that happens beside
// the job, which waits for it only at its end, and then not for long.

const (
	// firstPatience is how long a home may take over its first answer before it counts as
	// frozen. One that has answered gets homePatience for each later step, as it may be
	// serving a thousand jobs that end together.
	firstPatience = 2 * time.Second
	homePatience  = 10 * time.Second
	// detailsPatience is how long a job that has ended waits for gatherDetails.
	detailsPatience = 2 * time.Second
)

// allow gives the home homePatience for what it is asked next.
func (s *Server) allow() {
	s.change(func() { s.giveUpAt = time.Now().Add(homePatience) })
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
	s.change(func() { s.filed = true })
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
	s.allow()
	r := s.Record()
	store.Number(&r)
	r.Process = lineage.Self()
	if r.Detached {
		log := kept{log: store.Log(r.ID)}
		log.writer, err = log.log.Create()
		s.history = log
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
	r = s.Record()
	if !r.Over() {
		err = store.Save(r)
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
	defer s.change(func() { s.filed = true })
	defer listener.Close()
	r := s.Record()
	gathering, stopGathering := context.WithCancel(context.Background())
	defer stopGathering()
	gathered := make(chan struct{})
	go s.gatherDetails(gathering, r, gathered)
	for news := gathered; s.ending.Err() == nil; {
		s.change(func() { s.giveUpAt = time.Time{} })
		select {
		case <-s.ending.Done():
			continue
		case <-news:
			news = nil
			if s.Record().Details.Git == r.Details.Git && s.Snapshots == nil {
				continue
			}
		case <-time.After(record.Heartbeat):
		}
		s.allow()
		if !r.Transient {
			s.history.save(r.Store.Log(r.ID))
		}
		r.Store.Refresh(s.Record())
	}
	s.allow()
	if r.Transient {
		r.Store.Remove(r.Job)
		supersede(r.Store, r)
		return
	}
	time.AfterFunc(detailsPatience, stopGathering)
	interrupt.Await(gathered, detailsPatience+detailsPatience/10) // Git may be stuck on a file server.
	s.file(r.Store)
}

// gatherDetails does what can wait until the ranks have started: it asks git, and prunes the store.
func (s *Server) gatherDetails(ctx context.Context, r record.Record, done chan<- struct{}) {
	defer close(done)
	interrupt.Await(s.begun.Done(), record.Heartbeat)
	if r.Transient {
		return
	}
	details := r.Details
	if !r.Detached {
		details.Console = consoleFile()
	}
	if r.Source == nil {
		details.Git = ReadGit(ctx, r.Directory, s.Environ)
	}
	s.change(func() { s.record.Details.Git, s.record.Details.Console = details.Git, details.Console })
	r.Store.PruneIfDue()
}

// file makes the record final.
func (s *Server) file(store record.Store) {
	s.allow()
	_ = store.Create() // It may have been deleted. A failure shows below.
	log := store.Log(s.Job.ID)
	whole := s.history.save(log)
	size := log.Size()
	s.change(func() {
		s.record.LogBytes, s.record.LogIncomplete = size, !whole
		if !whole {
			s.record.Message = strings.TrimSpace(s.record.Message + " (" + logIncomplete + ")")
		}
	})
	s.allow()
	r := s.Record()
	if !r.Detached && r.Details.Snapshots == nil {
		r.Login = record.Login{} // Nobody will need it again, and --rsh may set variables.
	}
	if store.Save(r) == nil || store.Overwrite(r) == nil {
		return
	}
	// On a full disk the verdict alone may fit where the record was.
	r.Details, r.Message = record.Details{}, shorten(r.Message, longestLine)
	_ = store.Overwrite(r) // There is nobody left to tell.
}

// awaitFiling waits until the record is final, or the home has used up its patience.
func (s *Server) awaitFiling() {
	slow := time.AfterFunc(firstPatience+detailsPatience/2, func() { s.Log.Info().Msg("waiting for the job's record to be written") })
	defer slow.Stop()
	for {
		changed := s.nextChange()
		s.mu.Lock()
		filed, giveUpAt := s.filed, s.giveUpAt
		s.mu.Unlock()
		if filed {
			return
		}
		var late <-chan time.Time // It stays nil for a detached job, for which nobody waits.
		if !s.Shown.Detached && !giveUpAt.IsZero() {
			late = time.After(time.Until(giveUpAt))
		}
		select {
		case <-changed:
		case <-late:
			return
		}
	}
}

// supersede is for a job that leaves no record. It marks the latest earlier job of its name,
// so that "gorun job wait NAME" does not answer with that one's status.
func supersede(store record.Store, job record.Record) {
	if job.Name == "" {
		return
	}
	records, _ := store.List(func(error) {})
	named := where(records, func(r record.Record) bool { return r.Name == job.Name && !r.Removed })
	// A launcher that still runs writes its own record, and the name means that job anyway.
	if named != nil && named[latest(named)].Over() {
		_ = store.Amend(named[latest(named)].ID, func(r *record.Record) { r.Superseded = true })
	}
}
