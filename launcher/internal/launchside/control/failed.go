package control

import (
	"cmp"
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A FailedStart is a job that this process asked for, and that never ran. Its record says
// why, and keeps "gorun job wait" from answering with the status of an earlier job.
type FailedStart struct {
	// Job needs its name, its command, and whether it was to be detached. It may have an id.
	Job     record.Job
	Details record.Details
	// Login leads to the hosts of Details.Snapshots.
	Login  record.Login
	Status int
	Why    string
	// Messages are what the user was shown. They become the job's log.
	Messages []byte
	Environ  []string
	// History is as in Config.
	History bool
}

// Save replaces a record that has the job's id, and does nothing if the job has another. A home that hangs is given up, in
// silence: the user has been told of a worse failure than this one can be.
func (f FailedStart) Save() {
	kept := f.Job.Detached || f.History && !record.HistoryOff(f.Environ)
	if !kept && f.Job.Name == "" {
		return
	}
	answered, saved := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(saved)
		store, err := record.Locate(f.Environ)
		if err == nil && kept {
			err = store.Create()
		}
		close(answered)
		if err == nil && kept {
			f.save(store)
		} else if err == nil {
			supersede(store, record.Record{Job: f.Job})
		}
	}()
	patience := firstPatience
	if f.Job.Detached {
		patience = homePatience
	}
	if interrupt.Await(answered, patience) {
		interrupt.Await(saved, homePatience)
	}
}

func (f FailedStart) save(store record.Store) {
	r := record.Record{Version: record.Version, Job: f.Job, Details: f.Details, Login: f.Login, Store: store, Origin: lineage.Here(f.Environ),
		Unlisted: f.Job.Detached && f.Job.Name == ""}
	if r.Detached {
		self := lineage.Self()
		records, _ := store.List(func(error) {})
		if slices.ContainsFunc(records, func(other record.Record) bool {
			return other.ID != r.ID && len(other.Origin.Processes) > 0 && other.Origin.Processes[0] == self
		}) {
			return
		}
	}
	r.ID = cmp.Or(r.ID, strings.ToLower(rand.Text()[:16]))
	r.Launcher, _ = os.Hostname()
	r.PID, r.Batch = os.Getpid(), lineage.BatchOf(f.Environ)
	r.Directory, r.Command = f.Details.TypedIn, record.ConcealCommand(r.Command)
	r.Started = time.Now()
	r.State, r.Ended = record.Ended, r.Started
	r.ExitCode, r.Outcome = &f.Status, string(outcome.NotStarted)
	r.Message = shorten(f.Why, longestText)
	r.Details.Summary, r.Details.Console = r.Message, consoleFile()
	store.Number(&r)
	store.Log(r.ID).Remove()
	if log, err := store.Log(r.ID).Create(); err == nil {
		log.Put(record.Chunk{Stderr: true, Data: []byte(shorten(string(f.Messages), record.EndingBytes)), Stamp: &record.Stamp{Time: r.Started.UnixMilli()}})
		_ = log.Close() // The record matters more than its log.
		r.LogBytes = store.Log(r.ID).Size()
	}
	if store.Save(r) != nil {
		store.Remove(r.Job)
		supersede(store, r)
	}
	store.RemoveCopy(r.ID)
	store.PruneIfDue()
}
