package snapshot

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"
)

// This file decides what each host gets when the hosts' files are brought together. It
// reads no file and calls no host.

// A replica is one copy of the ranks' files: a snapshot with the hosts that share it, or a
// directory of fetched files.
type replica struct {
	Group
	call Call
	// outputs are by path, and ran says that it has had ranks.
	outputs map[string]*Output
	ran     bool
	// altered is as in a Reply.
	altered []Output
	// lacks are the files that its host ended with, and that cannot be had.
	lacks []Output
	// heirOf is the source whose place it takes, if it is not a source itself.
	heirOf *replica
}

// A version is what one replica has at a path.
type version struct {
	*Output
	at *replica
}

// A transfer is one version, and the targets that lack it.
type transfer struct {
	version
	to []*replica
	// checksum is that of the parts that have been relayed.
	checksum atomic.Uint64
}

// A merger is what must happen for the targets to have what the sources' ranks wrote.
type merger struct {
	// transfers are in the order of their paths.
	transfers []*transfer
	// remove has what must go before they are placed, and agreed has what is then alike
	// everywhere, in that order too.
	remove, agreed map[*replica][]Output
	// differing are the paths that several sources wrote differently.
	differing []string
	// stranded are the files that ranks wrote in a directory, which others made a file or a link.
	stranded []string
}

// alike reports whether two outputs have the same content. It needs the hashes of the files that toHash
// names.
func alike(a, b *Output) bool {
	switch {
	case a == b:
		return true
	case a == nil || b == nil || a.Mode.Type() != b.Mode.Type() || a.Size != b.Size:
		return false
	case !a.Mode.IsRegular() || a.Content != "" && b.Content != "":
		return a.Content == b.Content
	}
	return !a.Fresh && !b.Fresh && a.Time == b.Time
}

// toHash returns the files that their sizes and times cannot tell from another replica's.
func toHash(replicas []*replica) map[*replica][]*Output {
	type key struct {
		path string
		size int64
	}
	groups := map[key][]version{}
	for _, r := range replicas {
		for _, o := range r.outputs {
			if !o.Gone && o.Mode.IsRegular() {
				groups[key{o.Path, o.Size}] = append(groups[key{o.Path, o.Size}], version{o, r})
			}
		}
	}
	doubtful := map[*replica][]*Output{}
	for _, group := range groups {
		first := slices.IndexFunc(group, func(v version) bool { return v.Fresh })
		if first >= 0 && slices.ContainsFunc(group, func(v version) bool { return v != group[first] && (v.Fresh || v.Time == group[first].Time) }) {
			for _, v := range group {
				doubtful[v.at] = append(doubtful[v.at], v.Output)
			}
		}
	}
	return doubtful
}

// has returns what is at a path, or nil.
func (r *replica) has(path string) *Output {
	if r == nil || r.outputs[path] == nil || r.outputs[path].Gone {
		return nil
	}
	return r.outputs[path]
}

// newest returns the version that a shared file system would have, whose Output is nil if
// that is none. Clocks choose only among versions that are all kept.
func newest(path string, sources []*replica) (_ version, differs bool) {
	var fresh []version
	var old version
	removed := false
	for _, r := range sources {
		switch o := r.outputs[path]; {
		case o == nil:
		case o.Gone:
			removed = true
		case o.Fresh:
			fresh = append(fresh, version{o, r})
		case old.Output == nil, o.Touched && (!old.Touched || o.Time > old.Time):
			old = version{o, r}
		}
	}
	switch {
	case fresh != nil:
		differs = slices.ContainsFunc(fresh[1:], func(v version) bool { return !alike(v.Output, fresh[0].Output) })
		return slices.MaxFunc(fresh, func(a, b version) int { return cmp.Compare(a.Time, b.Time) }), differs
	case removed:
		return version{}, false
	}
	return old, false
}

// merge takes the replicas of the ranks that ran last, and those of the ranks that are to run.
// A replica may be among both.
func merge(sources, targets []*replica) *merger {
	m := &merger{remove: map[*replica][]Output{}, agreed: map[*replica][]Output{}}
	paths, isSource := map[string]bool{}, map[*replica]bool{}
	for _, r := range sources {
		isSource[r] = true
	}
	for _, r := range slices.Concat(sources, targets) {
		for path := range r.outputs {
			paths[path] = true
		}
	}
	// blocked has the paths at which a target keeps something that is no directory.
	blocked := map[*replica]map[string]bool{}
	// leaves has the paths at which all get something that is no directory.
	leaves := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		latest, differs := newest(name, sources)
		buried := false
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			buried = buried || leaves[dir]
		}
		if buried && latest.Output != nil {
			if latest.Fresh && mayBeState(*latest.Output) {
				m.stranded = append(m.stranded, name)
			}
			latest, differs = version{}, false
		}
		leaves[name] = latest.Output != nil && !latest.Mode.IsDir() && !differs
		if differs {
			m.differing = append(m.differing, name)
		}
		// What is on a host that has had no rank comes from its set-up, and fits that host.
		ownsIt := func(t *replica) bool {
			return !buried && t.has(name) != nil && t.has(name).Fresh && (isSource[t] || !t.ran)
		}
		differs = differs || slices.ContainsFunc(targets, func(t *replica) bool { return ownsIt(t) && !alike(t.has(name), latest.Output) })
		sends := map[*Output]*transfer{}
		for _, t := range targets {
			has, want, own := t.has(name), latest, differs && ownsIt(t)
			if inherited := t.heirOf.has(name); own {
				want = version{has, t}
			} else if differs && inherited != nil && inherited.Fresh {
				want, own = version{inherited, t.heirOf}, true
			} else if differs && isLog(name) {
				continue
			}
			if blocked[t] == nil {
				blocked[t] = map[string]bool{}
			}
			if blocked[t][path.Dir(name)] {
				blocked[t][name] = true
				continue
			}
			if own && !want.Mode.IsDir() {
				blocked[t][name] = true
			}
			lacks := !alike(has, want.Output)
			// A new file takes an old one's place in one step, unless the old one must be kept.
			if lacks && has != nil && (want.Output == nil || has.Fresh || has.Mode.IsDir() || want.Mode.IsDir()) {
				m.remove[t] = append(m.remove[t], *has)
			}
			if want.Output == nil {
				continue
			}
			if lacks {
				if sends[want.Output] == nil {
					sends[want.Output] = &transfer{version: want}
					m.transfers = append(m.transfers, sends[want.Output])
				}
				sends[want.Output].to = append(sends[want.Output].to, t)
			}
			if !own {
				m.agreed[t] = append(m.agreed[t], Output{Entry: want.Entry, Received: lacks || has.Received})
			}
		}
	}
	return m
}

// noteChecksums spares the hosts at both ends of each transfer a second reading of its file.
func (m *merger) noteChecksums() {
	for _, t := range m.transfers {
		for _, r := range append([]*replica{t.at}, t.to...) {
			if i, found := slices.BinarySearchFunc(m.agreed[r], t.Path, func(o Output, path string) int { return strings.Compare(o.Path, path) }); found {
				m.agreed[r][i].Checksum = t.checksum.Load()
			}
		}
	}
}

// assignHeirs gives each target that is no source the place of a source that is no target: the
// one of the same host, or else the next in the order of the ranks. The places of lost hosts are given
// away too.
func assignHeirs(sources, targets []*replica) {
	vacant := slices.DeleteFunc(slices.Clone(sources), func(r *replica) bool { return slices.Contains(targets, r) })
	newcomers := slices.DeleteFunc(slices.Clone(targets), func(r *replica) bool { return slices.Contains(sources, r) })
	for _, byName := range []bool{true, false} {
		for _, t := range newcomers {
			i := slices.IndexFunc(vacant, func(r *replica) bool { return !byName || r.name() == t.name() })
			if t.heirOf == nil && i >= 0 {
				t.heirOf = vacant[i]
				vacant = slices.Delete(vacant, i, i+1)
			}
		}
	}
}
