package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// Listing is what there is to send.
type Listing struct {
	// dir has no link in it.
	dir     string
	entries []Entry
	leftOut omissions
}

// Scan lists the files to send, and reads none but the ignore files. It refuses a tree
// that is past a limit.
func Scan(ctx context.Context, c *Config) (*Listing, error) {
	dir, err := filepath.EvalSymlinks(c.Dir)
	if err != nil {
		return nil, fmt.Errorf("--sync sends a directory of this machine: %w", err)
	}
	if c.CopyOf != "" {
		m, err := snapshotDir(filepath.Dir(dir)).manifest()
		if err != nil {
			return nil, err
		}
		return &Listing{dir: dir, entries: m.entries}, nil
	}
	s := &scanner{Listing: Listing{dir: dir}, ctx: ctx, config: c, skip: findSkipped(ctx, slices.Concat(c.Skip, stores(c.Environ, ""), stores(c.Environ, c.Under)))}
	outer, err := filterAbove(ctx, c.Environ, dir)
	if err == nil {
		err = s.walk("", outer)
	}
	switch {
	case errors.Is(err, errTooMany):
		return nil, s.tooMany(c)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("--sync: %w\n  Make it readable, or list it in %s", err, ownIgnoreFile)
	case err != nil:
		return nil, fmt.Errorf("--sync: %w", err)
	}
	s.anchorLinks(c)
	return &s.Listing, s.checkSize(c)
}

type scanner struct {
	Listing
	ctx       context.Context
	config    *Config
	skip      *skipSet
	nameBytes int
}

var errTooMany = errors.New("too many files")

// walk lists what is in a directory, given the filter of the one above it.
func (s *scanner) walk(relative string, f filter) error {
	dir := filepath.Join(s.dir, relative)
	children, err := os.ReadDir(dir)
	if err == nil {
		f, err = f.enter(dir, func(name string) bool {
			return slices.ContainsFunc(children, func(child fs.DirEntry) bool { return child.Name() == name })
		})
	}
	if err := cmp.Or(err, context.Cause(s.ctx)); err != nil {
		return err
	}
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		inner, wanted := f.judge(path, child.IsDir())
		if !wanted && (!inner.ignored || !s.isNamed(filepath.Join(relative, child.Name()), child)) {
			s.omit(filepath.Join(relative, child.Name()), child.IsDir(), inner.why)
			continue
		}
		// Editors make and remove files all the time.
		if err := s.add(filepath.Join(relative, child.Name()), child, inner); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *scanner) add(relative string, child fs.DirEntry, f filter) error {
	info, err := child.Info()
	if err != nil || s.skip.has(info) {
		return err
	}
	e, path := entryOf(relative, info), filepath.Join(s.dir, relative)
	switch {
	case e.isLink():
		e.Content, err = os.Readlink(path)
		if err != nil {
			return err
		}
	case !e.Mode.IsRegular() && !e.Mode.IsDir():
		return nil // a socket, a pipe or a device means nothing on another machine
	case e.Mode&0o444 != 0o444:
		if err := unix.Access(path, unix.R_OK); err != nil {
			return &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
	s.entries, s.nameBytes = append(s.entries, e), s.nameBytes+len(e.Path)+len(e.Content)
	if len(s.entries) > maxEntries || s.nameBytes > maxNameBytes {
		return errTooMany
	} else if !e.Mode.IsDir() {
		return nil
	}
	count, omitted := len(s.entries), len(s.leftOut)
	err = s.walk(relative, f)
	if f.ignored && len(s.entries) == count {
		s.entries, s.leftOut = s.entries[:count-1], s.leftOut[:omitted]
		s.omit(relative, true, f.why)
	}
	return err
}

// named is how many of the largest things a refusal names.
const named = 5

func (l *Listing) checkSize(c *Config) error {
	total := int64(0)
	for _, e := range l.entries {
		total += min(e.Size, 1<<62/maxEntries) // sparse files could overflow the sum
	}
	if total <= c.Limit {
		return nil
	}
	text := fmt.Sprintf("--sync: %s has %s to send, and the limit is %s. The largest files are:", c.Dir, amount(l.entries), visible.Size(c.Limit))
	largest := slices.SortedStableFunc(slices.Values(l.entries), func(a, b Entry) int { return cmp.Compare(b.Size, a.Size) })
	for _, e := range largest[:min(named, len(largest))] {
		if e.Size > 0 {
			text += fmt.Sprintf("\n  %10s  %s", visible.Size(e.Size), e.Path)
		}
	}
	// A data set may be the cause although each of its files is small.
	if dirs := l.heaviest(func(e Entry) int64 { return e.Size }, visible.Size); dirs != "" {
		text += "\n  The largest directories are:" + dirs
	}
	return fmt.Errorf("%s\n  List what the job does not need in %s, or raise --sync-limit", text, ownIgnoreFile)
}

func (l *Listing) tooMany(c *Config) error {
	return fmt.Errorf("--sync: %s has more than %d files and directories to send, or %s of their names. Of those seen so far:%s\n  List what the job does not need in %s",
		c.Dir, maxEntries, visible.Size(maxNameBytes), l.heaviest(func(Entry) int64 { return 1 }, func(n int64) string { return fmt.Sprint(n, " in") }), ownIgnoreFile)
}

// heaviest gives a line to each of the top directories whose entries weigh most.
func (l *Listing) heaviest(weigh func(Entry) int64, show func(int64) string) (lines string) {
	weights := map[string]int64{}
	for _, e := range l.entries {
		if top, _, inside := strings.Cut(e.Path, "/"); inside && weigh(e) > 0 {
			weights[top] += weigh(e)
		}
	}
	dirs := slices.SortedFunc(maps.Keys(weights), func(a, b string) int { return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b)) })
	for _, dir := range dirs[:min(named, len(dirs))] {
		lines += fmt.Sprintf("\n  %10s  %s/", show(weights[dir]), dir)
	}
	return lines
}

// String says how much there is.
func (l *Listing) String() string { return amount(l.entries) }
