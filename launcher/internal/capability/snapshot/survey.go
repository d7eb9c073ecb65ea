package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// state is what has become of an entry that was sent.
type state uint8

const (
	// gone means that it is missing, or that what is there is a rank's.
	gone state = iota
	intact
	// retouched means that only its permissions or its time have changed.
	retouched
)

// A survey compares a tree with its manifest, to tell gorun's files from the ranks'.
type survey struct {
	*manifest
	// states are by entry.
	states []state
	// disposable lists what ranks made that is not worth keeping: Python's caches, and empty
	// directories. A directory comes after what is in it.
	disposable []string
	// made are the ranks' own directories, and agreed is as snapshotDir.agreed returns it.
	made   []Entry
	agreed map[string]Output
	// altered are the entries that were sent, and whose permissions or times ranks have changed.
	altered []Output

	ctx  context.Context
	tree string
	// sealed is when the first copy was whole, by the file system's clock. If it is zero,
	// every file is read.
	sealed int64
	// output hears of each thing that ranks wrote. An error from it ends the survey. If
	// it is nil, the ranks' own directories are not entered.
	output  func(Entry) error
	outputs int
}

func (d snapshotDir) survey(ctx context.Context, tree string, output func(Entry) error) (*survey, error) {
	m, err := d.manifest()
	if err != nil {
		return nil, err
	}
	agreed, err := d.agreed()
	if err != nil {
		return nil, err
	}
	s := &survey{manifest: m, states: make([]state, len(m.entries)), agreed: agreed, ctx: ctx, tree: tree, output: output}
	if seal, err := statAt(unix.AT_FDCWD, d.meta("sealed")); err == nil && !hidesWrites(tree) {
		s.sealed = seal.changed
	}
	if err := s.walk(""); !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	return s, nil // the user has removed the tree
}

// firstOutput returns the path of something that ranks wrote, and notes it for later
// jobs.
func (d snapshotDir) firstOutput(ctx context.Context, tree string) (wrote string, err error) {
	beside, err := os.ReadDir(string(d))
	for _, entry := range beside {
		if entry.Name() != metaDir && entry.Name() != filepath.Base(tree) {
			wrote = "../" + entry.Name()
		}
	}
	if err == nil {
		_, err = d.survey(ctx, tree, func(e Entry) error {
			wrote = e.Path
			return fs.SkipAll
		})
	}
	if wrote == "" {
		return "", err
	}
	_ = os.WriteFile(d.meta("kept"), []byte(wrote), 0o600) // it only saves time
	return wrote, nil
}

// isCache picks out what Python and Numba keep in a pythonCache. Their half-written
// files have a further ending.
func isCache(relative string) bool {
	dir, name := path.Split(relative)
	return path.Base(dir) == pythonCache &&
		slices.ContainsFunc(strings.Split(name, ".")[1:], func(ending string) bool { return ending == "pyc" || ending == "nbi" || ending == "nbc" })
}

// walk enters no link. The prefix is empty, or a directory's path and a slash.
func (s *survey) walk(prefix string) error {
	dir, err := openDir(filepath.Join(s.tree, prefix))
	if errors.Is(err, fs.ErrPermission) && prefix != "" {
		return s.wrote(Entry{Path: path.Clean(prefix), Mode: fs.ModeDir})
	} else if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	fd := int(dir.Fd())
	look := func(relative string, i int) error {
		stat, err := statAt(fd, relative[len(prefix):])
		if errors.Is(err, fs.ErrPermission) {
			return s.wrote(Entry{Path: relative, Mode: fs.ModeDir}) // Its directory may be read, but not entered.
		} else if err == nil {
			err = s.visit(relative, stat, i)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if err != nil {
			break
		} else if i, sent := s.findIn(prefix, name); sent {
			err = look(s.entries[i].Path, i)
		} else {
			err = look(prefix+name, -1)
		}
	}
	return cmp.Or(err, context.Cause(s.ctx))
}

// visit judges one path in the tree. It is given the index of the path's entry, or -1.
func (s *survey) visit(relative string, stat status, i int) (err error) {
	found := Entry{Path: relative, Mode: stat.fileMode()}
	if found.isLink() {
		found.Content, err = os.Readlink(filepath.Join(s.tree, relative))
		if err != nil {
			return err
		}
	} else if found.Mode.IsRegular() {
		found.Size, found.Time = stat.size, stat.modified
	}
	// A file that ranks once wrote stays theirs, even if the user has the same.
	_, theirs := s.agreed[relative]
	sent := i >= 0 && (!theirs || found.Mode.IsDir())
	if sent {
		s.states[i] = s.compare(s.entries[i], found, stat.changed)
		sent = s.states[i] != gone
	}
	if found.Mode.IsDir() {
		found.Time = stat.modified
	}
	if sent && s.output != nil && (s.states[i] == retouched || found.Mode.IsDir() && found.Time >= s.sealed) {
		found.Content = s.entries[i].Content
		s.altered = append(s.altered, Output{Entry: found, Touched: found.Mode != s.entries[i].Mode})
	}
	switch before := s.outputs; {
	case found.Mode.IsDir() && (sent || s.output != nil || path.Base(relative) == pythonCache):
		if !sent && path.Base(relative) != pythonCache {
			s.made = append(s.made, found)
		}
		err = s.walk(relative + "/")
		if !sent && s.outputs == before {
			s.disposable = append(s.disposable, relative)
		}
		return err
	case sent:
		return nil
	case found.Mode.IsRegular() && isCache(relative):
		s.disposable = append(s.disposable, relative)
		return nil
	}
	return s.wrote(found)
}

func (s *survey) wrote(e Entry) error {
	s.outputs++
	if s.output == nil {
		return nil
	}
	return s.output(e)
}

// compare reads a file only if it may have been changed since the seal. No program can
// set a file's time of change back, so a rewrite of the same size and date shows too.
func (s *survey) compare(sent, found Entry, changed int64) state {
	const second = 1e9 // all that some file systems keep
	sameTime := found.Time == sent.Time || found.Time == sent.Time-sent.Time%second
	if found.Mode.IsRegular() && found.Size == sent.Size {
		found.Content = sent.Content
		if !sameTime || changed >= s.sealed {
			found.Content = hashOf(filepath.Join(s.tree, sent.Path), sent.Size)
		}
	}
	switch {
	case !found.sameContent(sent):
		return gone
	case found.Mode != sent.Mode || !sameTime:
		return retouched
	}
	return intact
}

// hashOf returns the hash of a file of the expected size, and "" if it cannot be read.
func hashOf(path string, size int64) string {
	if _, hash, err := copyFile(io.Discard, path, size+1); err == nil {
		return hash
	}
	return ""
}
