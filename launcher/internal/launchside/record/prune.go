package record

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// What is kept of the jobs that are over.
const (
	keepFor = 30 * 24 * time.Hour
	// keepJobs and keepRecordBytes bound the records.
	keepJobs        = 20_000
	keepRecordBytes = 256 << 20
	// keepBytes bounds their output. A job whose output has to go keeps its record.
	keepBytes = 1 << 30
	// abandonedAfter is when a file that nobody writes any more counts as left behind.
	abandonedAfter = 24 * time.Hour
)

// Jobs prune the store at most every pruneEvery. The file prunedName has the time
// of the last pruning.
const (
	pruneEvery = time.Minute
	prunedName = ".pruned"
)

// PruneIfDue is for launchers, of which a thousand may start together.
func (s Store) PruneIfDue() {
	now, mark := s.Now(), s.path(prunedName)
	info, err := os.Stat(mark)
	if err == nil && now.Sub(info.ModTime()).Abs() < pruneEvery {
		return
	}
	if errors.Is(err, fs.ErrNotExist) {
		if errors.Is(writeNew(mark, nil, false), fs.ErrExist) {
			return
		}
	} else {
		_ = unix.Utimes(mark, nil) // At worst the next job prunes too.
	}
	_, _ = s.Prune(now, func(error) {})
}

// Prune keeps the store within its bounds, and is otherwise like List. It spares the jobs
// that may be running, and the records that it cannot read. The time must come from Now.
func (s Store) Prune(now time.Time, skipped func(error)) ([]Record, error) {
	records, names, err := s.scan(skipped)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(records, func(a, b *Record) int { return cmp.Or(b.Written.Compare(a.Written), strings.Compare(a.ID, b.ID)) })
	var jobs, recordBytes, logBytes int64
	records = slices.DeleteFunc(records, func(r *Record) bool {
		age := now.Sub(r.Written)
		if r.mayRun(age) {
			return false
		}
		r.Abandoned = r.State != Ended && age > abandonedAfter
		jobs, recordBytes = jobs+1, recordBytes+r.bytes
		if age > keepFor || r.Abandoned && r.Transient || r.Over() && (jobs > keepJobs || recordBytes > keepRecordBytes) {
			s.Remove(r.Job)
			return true
		}
		if names[r.ID+logSuffix] {
			logBytes += s.logBytes(r)
			if logBytes > keepBytes {
				s.Log(r.ID).Remove()
			}
		}
		return false
	})
	s.removeOrphans(names, now)
	return oldestFirst(records), nil
}

func (s Store) logBytes(r *Record) int64 {
	if r.LogBytes > 0 {
		return r.LogBytes
	}
	return s.Log(r.ID).Size()
}

// mayRun reports whether a job may still run, given the age of its record. No launcher
// refreshes a copy, so the age of one says nothing. Nor does a suspended launcher.
func (r *Record) mayRun(age time.Duration) bool {
	if r.Over() {
		return false
	}
	runs, _ := r.Process.Runs()
	return runs || r.Copy || age <= abandonedAfter
}

var ownName = lazy.Regexp(`^([a-z2-7]{16}\.log|([a-z2-7]{16}(\.json|\.copy)?|\.index)\.[A-Z2-7]{8}\.part)$`)

// removeOrphans removes the unfinished records, and the logs that have no record. It
// takes only names that gorun makes, as any other file is the user's.
func (s Store) removeOrphans(names map[string]bool, now time.Time) {
	for name := range names {
		id, isLog := strings.CutSuffix(name, logSuffix)
		if isLog && names[id+ownSuffix] || !isLog && !strings.HasSuffix(name, partSuffix) || !ownName().MatchString(name) {
			continue
		}
		// A listing can miss a record that is being replaced.
		if _, err := os.Stat(s.path(id + ownSuffix)); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if info, err := os.Lstat(s.path(name)); err == nil && now.Sub(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(s.path(name))
		}
	}
}
