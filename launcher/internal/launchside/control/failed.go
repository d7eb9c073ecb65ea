package control

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A FailedStart is a job that this process asked for, and that never ran. Its record
// keeps "gorun job wait" from answering with the status of an earlier job.
type FailedStart struct {
	// Job needs its name, its command, and whether it was to be detached.
	Job    record.Job
	Status int
	Why    string
	// Messages are what the user was shown. They become a detached job's log.
	Messages []byte
	Environ  []string
}

// Save does nothing if the job has a record already. It does nothing either for a
// foreground job, unless an earlier job has its name. A home that hangs is given up.
func (f FailedStart) Save() {
	if !f.Job.Detached && f.Job.Name == "" {
		return
	}
	patience := homePatience
	if f.Job.Detached {
		patience = record.Heartbeat
	}
	saved := make(chan error, 1)
	go func() { saved <- f.save() }()
	select {
	case <-saved: // The user has been told of a worse failure than this one can be.
	case <-time.After(patience):
	}
}

func (f FailedStart) save() error {
	store, err := record.Locate(f.Environ)
	if err != nil {
		return err
	}
	self := lineage.Self()
	records, err := store.List(func(error) {})
	askedHere := func(r record.Record) bool { return len(r.Origin.Processes) > 0 && r.Origin.Processes[0] == self }
	if err != nil || slices.ContainsFunc(records, askedHere) {
		return err
	}
	r := record.Record{Version: record.Version, Job: f.Job, Store: store, Origin: lineage.Here(f.Environ), Unlisted: f.Job.Name == ""}
	r.ID, r.PID, r.Started = strings.ToLower(rand.Text()[:16]), os.Getpid(), time.Now()
	r.State, r.Ended, r.ExitCode, r.Outcome, r.Message = record.Ended, r.Started, &f.Status, string(outcome.NotStarted), f.Why
	r.Launcher, _ = os.Hostname()
	r.Directory, _ = os.Getwd()
	r.Command = append([]string{}, r.Command...) // In JSON it is a list even if it is empty.
	if nameReused := store.Number(&r); !nameReused && !r.Detached {
		return nil
	}
	if err := store.Create(); err != nil {
		return err
	}
	if r.Detached {
		log, err := store.Log(r.ID).Create()
		if err == nil {
			log.Add(true, f.Messages)
			_ = log.Close() // The record matters more than its log.
		}
	}
	if store.Save(r) == nil {
		return nil
	}
	store.Remove(r.Job)
	return supersede(store, where(records, func(e record.Record) bool { return e.Name != "" && e.Name == r.Name }))
}

// supersede marks the latest of a name's records. That needs no room on the disk.
func supersede(store record.Store, named []record.Record) error {
	if named == nil {
		return nil
	}
	r := named[latest(named)]
	if !r.Over() {
		return nil // Its launcher writes the record, and the name means that job anyway.
	}
	r.Superseded = true
	return store.Overwrite(r)
}
