package snapshot

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Each host begins with files of its own: those that were sent, and those that its set-up made.
// No host copies these from another. This file has the other hosts follow when a rank removes
// one, or changes the permissions or the time of one that was sent.

// alterations returns what ranks have done to those files. Each has the Content that was sent.
func (s *survey) alterations() []Output {
	all := s.altered
	for i, e := range s.entries {
		if s.states[i] == gone && isMissing(s.tree, e.Path) {
			all = append(all, Output{Entry: e, Gone: true})
		}
	}
	for path, was := range s.agreed {
		if was.Setup && isMissing(s.tree, path) {
			all = append(all, Output{Entry: was.Entry, Gone: true, Setup: true})
		}
	}
	return all
}

// mergeAlterations returns one for each path, in the paths' order. A removal wins, and otherwise
// the latest time does.
func mergeAlterations(sources []*replica) []Output {
	byPath := map[string]Output{}
	for _, r := range sources {
		for _, o := range r.altered {
			if was, seen := byPath[o.Path]; seen && !o.Gone {
				if was.Gone || was.Touched {
					o.Mode, o.Touched, o.Gone, o.Setup = was.Mode, was.Touched, was.Gone, was.Setup
				}
				o.Time = max(o.Time, was.Time)
			}
			byPath[o.Path] = o
		}
	}
	var merged []Output
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		merged = append(merged, byPath[path])
	}
	return merged
}

// alter carries out the removals, and returns the permissions and times to set. It passes over a
// file that the user has edited since the ranks got it.
func (d snapshotDir) alter(tree string, alterations []Output) (stamps []Entry, _ error) {
	if alterations == nil {
		return nil, nil
	}
	m, err := d.manifest()
	if err != nil {
		return nil, err
	}
	agreed, err := d.agreed()
	if err != nil {
		return nil, err
	}
	for _, o := range slices.Backward(alterations) {
		i, sent := m.find(o.Path)
		same := sent && m.entries[i].sameContent(o.Entry) || o.Setup && agreed[o.Path].Setup
		switch info, err := lstatIn(tree, o.Path); {
		case !same || err != nil:
		case o.Gone:
			// A directory stays if ranks have files in it.
			if err := os.Remove(filepath.Join(tree, o.Path)); err != nil && !info.IsDir() {
				return nil, err
			}
		default:
			if !o.Touched {
				o.Mode = entryOf(o.Path, info).Mode
			}
			stamps = append(stamps, o.Entry)
		}
	}
	return stamps, nil
}

// noteSetUp answers a SetUp.
func (d snapshotDir) noteSetUp(ctx context.Context, tree string) error {
	if exists(d.meta(ledgerName)) {
		return nil
	}
	reply, err := d.list(ctx, tree, List{})
	if err != nil {
		return err
	}
	made := slices.DeleteFunc(reply.Files, func(o Output) bool { return o.Gone || o.Mode.IsDir() })
	for i := range made {
		made[i].Setup = made[i].Fresh
	}
	return d.agree(tree, made)
}
