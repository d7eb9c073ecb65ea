package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file deals with other jobs' snapshots: it copies files from them, and removes them.

const (
	// keptIdle is how many snapshots without ranks' files stay, beside the last job's.
	keptIdle = 2
	// maxDonors is how many snapshots are searched for files that a new one needs.
	maxDonors = 3
)

// other is another job's snapshot.
type other struct {
	snapshotDir
	tree string
	sent time.Time
}

// others returns the store's other snapshots, the newest first.
func (d snapshotDir) others() (found []other) {
	store := filepath.Dir(string(d))
	entries, _ := os.ReadDir(store) // without them everything is sent
	for _, entry := range entries {
		o := snapshotDir(filepath.Join(store, entry.Name()))
		if o == d || !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if place, err := o.place(); err == nil {
			if info, err := os.Stat(o.meta("manifest")); err == nil {
				found = append(found, other{o, place.Dir, info.ModTime()})
			}
		}
	}
	slices.SortFunc(found, func(a, b other) int { return b.sent.Compare(a.sent) })
	return found
}

// knownManifest returns the text of a recent snapshot's manifest that has this digest, or nil.
func (d snapshotDir) knownManifest(digest string) []byte {
	if digest == "" {
		return nil
	}
	others := d.others()
	for _, o := range others[:min(len(others), keptIdle+1)] {
		if m, err := o.manifest(); err == nil && m.digest == digest {
			return m.text
		}
	}
	return nil
}

// mayGo returns the time at which the snapshot became idle, unless it is in use or known to hold
// a rank's file. Once the user has removed that file, it is looked at afresh.
func (o other) mayGo() (idleSince time.Time, ok bool) {
	if kept, err := os.ReadFile(o.meta("kept")); err == nil && len(kept) > 0 && exists(o.tree, string(kept)) {
		return time.Time{}, false
	}
	return o.idleSince()
}

// donors returns paths that should have the files with these hashes. A rank may have
// changed any of them, so they must be checked as they are copied.
func (d snapshotDir) donors(tree string, wanted map[string][]int) map[string][]string {
	others := d.others()
	related := func(o other) bool { return filepath.Base(o.tree) == filepath.Base(tree) }
	others = slices.Concat(slices.DeleteFunc(slices.Clone(others), func(o other) bool { return !related(o) }), slices.DeleteFunc(others, related))
	paths, searched := map[string][]string{}, 0
	for _, o := range others {
		m, err := o.manifest()
		if err != nil {
			continue
		}
		for _, e := range m.entries {
			if e.Mode.IsRegular() && wanted[e.Content] != nil && len(paths[e.Content]) <= searched {
				paths[e.Content] = append(paths[e.Content], filepath.Join(o.tree, e.Path))
			}
		}
		searched++
		if searched == maxDonors {
			break
		}
	}
	return paths
}

// prune removes interrupted copies, and all but the newest idle snapshots that hold
// nothing of a rank's. Whatever cannot be read or removed stays.
func (d snapshotDir) prune(ctx context.Context) {
	store, kept := filepath.Dir(string(d)), 0
	for _, o := range d.others() {
		since, ok := o.mayGo()
		if !ok {
			continue
		}
		_, err := o.manifest()
		ok = errors.Is(err, errUnfinished)
		if err == nil {
			kept++
			if kept > keptIdle {
				wrote, err := o.firstOutput(ctx, o.tree)
				ok = err == nil && wrote == ""
			}
		}
		if ok {
			o.discard(since)
		}
	}
	entries, _ := os.ReadDir(store)
	for _, entry := range entries {
		path := filepath.Join(store, entry.Name())
		if strings.HasPrefix(entry.Name(), trashPrefix) || strings.HasPrefix(entry.Name(), newPrefix) && d.abandoned(path) {
			_ = removeAll(path)
		}
	}
}
