package record

import (
	"bytes"
	"os"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
)

// The index is a cache of the records that are final. It saves
// opening thousands of files. No launcher depends on it, an entry counts only while its
// record's file exists, and whoever finds it far behind replaces it whole. So it needs
// no lock, and may be deleted at any time.
const (
	indexName   = ".index"
	indexFormat = "gorun job index 1\n"
	// indexLag is how many final records may be missing from it.
	indexLag = 100
)

// An indexEntry has what it takes to list, choose and prune a job, in a form that is quick to read.
type indexEntry struct {
	_                                struct{} `cbor:",toarray"`
	Job                              Job
	Version                          int
	Serial, LogBytes, Written, Bytes int64
	Unlisted, Superseded             bool
	// The rest are the Origin, whose processes all have one Space. Each has its PID and Start.
	SchedulerJob, Space string
	Processes           [][2]uint64
}

func entryOf(r *Record) indexEntry {
	e := indexEntry{Job: r.Job, Version: r.Version, Serial: r.Serial, LogBytes: r.LogBytes, Written: r.Written.UnixNano(), Bytes: r.bytes,
		Unlisted: r.Unlisted, Superseded: r.Superseded, SchedulerJob: r.Origin.SchedulerJob}
	for _, p := range r.Origin.Processes {
		e.Space, e.Processes = p.Space, append(e.Processes, [2]uint64{uint64(p.PID), p.Start})
	}
	return e
}

func (e *indexEntry) record() *Record {
	r := &Record{Job: e.Job, Version: e.Version, Serial: e.Serial, LogBytes: e.LogBytes, Written: time.Unix(0, e.Written), bytes: e.Bytes,
		Unlisted: e.Unlisted, Superseded: e.Superseded}
	r.Origin.SchedulerJob, r.Origin.Processes = e.SchedulerJob, make([]lineage.Process, len(e.Processes))
	for i, p := range e.Processes {
		r.Origin.Processes[i] = lineage.Process{Space: e.Space, PID: int(p[0]), Start: p[1]}
	}
	return r
}

// final reports whether a record will not change, and an entry can stand for it.
func (r *Record) final() bool {
	return r.Over() && !r.Copy && !r.Removed && !r.Transient && r.Source == nil
}

// readIndex returns the entries by id, or none if the index is missing or damaged.
func (s Store) readIndex() map[string]*Record {
	data, _, err := s.readOwn(indexName)
	data, known := bytes.CutPrefix(data, []byte(indexFormat))
	decoder, _ := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode() // These options are valid.
	var entries []indexEntry
	if err != nil || !known || decoder.Unmarshal(data, &entries) != nil {
		return nil
	}
	byID := make(map[string]*Record, len(entries))
	for i := range entries {
		byID[entries[i].Job.ID] = entries[i].record()
	}
	return byID
}

// writeIndex does not report a failure, which only makes the next listing slower.
func (s Store) writeIndex(records []*Record) {
	var entries []indexEntry
	for _, r := range records {
		if r.final() {
			entries = append(entries, entryOf(r))
		}
	}
	encoder, _ := cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode() // These options are valid.
	if data, err := encoder.Marshal(entries); err == nil {
		_ = s.replace(indexName, append([]byte(indexFormat), data...), false)
	}
}

// dropIndex is for a change to a record that was final.
func (s Store) dropIndex() { _ = os.Remove(s.path(indexName)) }
