package record

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// What is kept of the jobs that are over.
const (
	keepFor   = 30 * 24 * time.Hour
	keepBytes = 1 << 30
	// abandonedAfter is when a file that nobody writes any more counts as left behind.
	abandonedAfter = 24 * time.Hour
)

// Prune keeps the store within its bounds. It spares the jobs that may be running, and
// the records that it cannot read. The time must come from Now.
func (s Store) Prune(now time.Time) {
	records, _ := s.List(func(error) {})
	slices.SortFunc(records, func(a, b Record) int { return b.Written.Compare(a.Written) })
	var kept int64
	for _, r := range records {
		age := now.Sub(r.Written)
		if r.mayRun(age) {
			continue
		}
		expired := age > keepFor || age > abandonedAfter && !r.Detached && r.State != Ended
		if r.Detached && !r.Copy {
			kept += s.Log(r.ID).size()
			expired = expired || kept > keepBytes
		}
		if expired {
			s.Remove(r.Job)
		}
	}
	s.removeOrphans(now)
}

// mayRun reports whether a job may still run, given the age of its record. No launcher
// refreshes a copy, so the age of one says nothing. Nor does a suspended launcher.
func (r Record) mayRun(age time.Duration) bool {
	if r.Over() {
		return false
	}
	runs, _ := r.Process.Runs()
	return runs || r.Copy || age <= abandonedAfter
}

// removeOrphans removes the unfinished records, and the logs that have no record. It
// takes only names that begin with an id, as any other file is the user's.
func (s Store) removeOrphans(now time.Time) {
	ours := regexp.MustCompile(`^[a-z2-7]{16}\.(log|[A-Z2-7]{8}\.part)$`)
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		name := entry.Name()
		if !ours.MatchString(name) {
			continue
		}
		if filepath.Ext(name) == logSuffix {
			if _, err := os.Stat(s.path(idOf(name) + ownSuffix)); !errors.Is(err, fs.ErrNotExist) {
				continue
			}
		}
		if info, err := entry.Info(); err == nil && now.Sub(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(s.path(name))
		}
	}
}
