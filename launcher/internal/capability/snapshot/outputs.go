package snapshot

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// This file lists and reads what the ranks wrote on one host.

// Output is a file, a link or a directory that ranks have made.
type Output struct {
	Entry
	// Fresh says that it has changed here since the hosts last agreed on it, or that they
	// never have. Gone says that the change was to remove it.
	Fresh, Gone bool `cbor:",omitempty"`
	// Touched says that its permissions have changed, or its time if it is a directory.
	Touched bool `cbor:",omitempty"`
	// Setup says that the host's set-up made it, and no rank.
	Setup bool `cbor:",omitempty"`
	// Received says that it is a copy of another host's.
	Received bool `cbor:",omitempty"`
	// Followed says that the Entry describes the file to which a link at its path leads.
	Followed bool `cbor:",omitempty"`
	// Checksum, unless it is 0, shows a later write that moves none of the file's times.
	Checksum uint64 `cbor:",omitempty"`
}

const agreedFormat = "gorun agreed 1\n"

// agreed returns the outputs, by path, as they were when the hosts last agreed on them.
func (d snapshotDir) agreed() (map[string]Output, error) {
	outputs := map[string]Output{}
	text, err := os.ReadFile(d.meta("agreed"))
	if errors.Is(err, fs.ErrNotExist) {
		return outputs, nil
	} else if err != nil {
		return nil, err
	}
	rest, known := bytes.CutPrefix(text, []byte(agreedFormat))
	decoder, err := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxMapPairs: math.MaxInt32}.DecMode()
	if err != nil || !known || decoder.Unmarshal(rest, &outputs) != nil {
		return nil, fmt.Errorf("%s is damaged, or of another version of gorun", d.meta("agreed"))
	}
	return outputs, nil
}

func (d snapshotDir) setAgreed(outputs map[string]Output) error {
	text, err := cbor.Marshal(outputs)
	if err != nil {
		return err
	}
	return replaceFile(d.meta("agreed"), append([]byte(agreedFormat), text...))
}

// replaceFile lets no reader see part of the text.
func replaceFile(path string, text []byte) error {
	draft := filepath.Join(filepath.Dir(path), newPrefix+rand.Text())
	err := os.WriteFile(draft, text, 0o600)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

// list answers a List.
func (d snapshotDir) list(ctx context.Context, tree string, l List) (reply Reply, err error) {
	reply.Ran = exists(d.meta(ledgerName))
	wanted, nameBytes := func(string) bool { return true }, 0
	if l.Patterns != nil {
		wanted = matcher(l.Patterns)
	}
	var all []Output
	s, err := d.survey(ctx, tree, func(e Entry) error {
		if e.Mode.IsDir() {
			reply.Unreadable = append(reply.Unreadable, e.Path)
		} else if e.Mode.IsRegular() || e.isLink() {
			all = append(all, Output{Entry: e})
		}
		return nil
	})
	if errors.Is(err, errUnfinished) {
		return reply, nil
	} else if err != nil {
		return reply, err
	}
	for _, e := range s.made {
		all = append(all, Output{Entry: e})
	}
	for i := range all {
		all[i].compare(tree, s)
	}
	listed := make(map[string]bool, len(all))
	for _, o := range all {
		listed[o.Path] = true
	}
	for path := range s.agreed {
		if !listed[path] && isMissing(tree, path) {
			all = append(all, Output{Entry: Entry{Path: path}, Fresh: true, Gone: true})
		}
	}
	if l.Patterns == nil {
		all = slices.DeleteFunc(all, func(o Output) bool { return o.Setup && !o.Fresh })
		if !l.Glance {
			reply.Altered = s.alterations()
		}
	} else {
		for i := range all {
			all[i].Fresh = all[i].Fresh || all[i].Setup // It may differ from host to host.
		}
		wanted = followLinks(tree, all, wanted)
	}
	for _, o := range all {
		if (o.Mode.IsDir() || wanted(o.Path)) && (!l.Glance || o.Fresh && mayBeState(o) && len(reply.Files) < glanceLimit) {
			reply.Files, nameBytes = append(reply.Files, o), nameBytes+len(o.Path)+len(o.Content)
		}
	}
	if len(reply.Files) > maxEntries || nameBytes > maxNameBytes {
		return Reply{}, fmt.Errorf("the ranks wrote more than %d such files, or %s of names", maxEntries, visible.Size(maxNameBytes))
	}
	return reply, nil
}

// compare sets the flags. It also makes a link into the tree fit any other tree.
func (o *Output) compare(tree string, s *survey) {
	if o.isLink() {
		o.Content = withinTree(o.Entry, tree)
	}
	was, known := s.agreed[o.Path]
	switch {
	case !known || was.Mode.Type() != o.Mode.Type():
		o.Fresh = true
	case o.isLink():
		o.Fresh = was.Content != o.Content
	case o.Mode.IsRegular():
		o.Fresh = was.Size != o.Size || was.Time != o.Time || was.Checksum != 0 && was.Checksum != checksumOf(filepath.Join(tree, o.Path))
	}
	o.Received, o.Setup = !o.Fresh && was.Received, !o.Fresh && was.Setup
	o.Touched = !o.Fresh && (was.Mode != o.Mode || was.Time != o.Time)
}

// outputEntry is entryOf with a directory's time, by which a program may pick its last checkpoint.
func outputEntry(relative string, info fs.FileInfo) Entry {
	e := entryOf(relative, info)
	if info.IsDir() {
		e.Time = info.ModTime().UnixNano()
	}
	return e
}

// lstatIn finds nothing below a link or a file, which may have taken a directory's place.
func lstatIn(tree, relative string) (fs.FileInfo, error) {
	if dir := filepath.Dir(relative); dir != "." {
		if info, err := lstatIn(tree, dir); err != nil {
			return nil, err
		} else if !info.IsDir() {
			return nil, fs.ErrNotExist
		}
	}
	return os.Lstat(filepath.Join(tree, relative))
}

func isMissing(tree, relative string) bool {
	_, err := lstatIn(tree, relative)
	return errors.Is(err, fs.ErrNotExist)
}

// withinTree returns a link's target, as a relative path if it is a full path into the tree.
func withinTree(link Entry, trees ...string) string {
	if real, err := filepath.EvalSymlinks(trees[0]); err == nil {
		trees = append(slices.Clip(trees), real)
	}
	if inside := relativeTo(link.Content, trees...); inside != "" {
		if target, err := filepath.Rel(filepath.Dir(link.Path), inside); err == nil {
			return target
		}
	}
	return link.Content
}

// followLinks keeps a fetch from bringing links that lead nowhere. A wanted link to a file
// that does not come along is changed into that file. The result also wants what is in a
// directory of the tree to which such a link leads.
func followLinks(tree string, all []Output, wanted func(string) bool) func(string) bool {
	realTree, _ := filepath.EvalSymlinks(tree)
	coming := map[string]bool{}
	for _, o := range all {
		coming[o.Path] = o.Fresh && o.Mode.IsRegular() && wanted(o.Path)
	}
	var dirs []string
	for i, o := range all {
		if !o.isLink() || !wanted(o.Path) {
			continue
		}
		target, _ := filepath.EvalSymlinks(filepath.Join(tree, o.Path))
		info, err := os.Stat(target)
		inside := relativeTo(target, realTree)
		switch {
		case err != nil:
		case info.IsDir() && inside != "":
			dirs = append(dirs, inside+"/")
		case info.Mode().IsRegular() && (!o.Fresh || !coming[filepath.Join(filepath.Dir(o.Path), o.Content)]):
			all[i].Entry, all[i].Followed = entryOf(o.Path, info), true
		}
	}
	return func(path string) bool {
		return wanted(path) || slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path, dir) })
	}
}

// readPart answers a Read.
func readPart(tree string, r Read) ([]byte, error) {
	if !filepath.IsLocal(r.File.Path) || r.Size < 0 || r.Size > chunkSize {
		return nil, fmt.Errorf("%q is no part of the snapshot", r.File.Path)
	}
	path := filepath.Join(tree, r.File.Path)
	if target, err := filepath.EvalSymlinks(path); r.File.Followed && err == nil {
		path = target
	}
	file, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data := make([]byte, r.Size)
	if _, err := file.ReadAt(data, r.Offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	// The start of a log is of use, but a mixture of two checkpoints is not.
	unchanged := info.Size() == r.File.Size && info.ModTime().UnixNano() == r.File.Time
	if !unchanged && (!isLog(r.File.Path) || info.Size() < r.File.Size) {
		return nil, fmt.Errorf("%s changed while it was being copied", r.File.Path)
	}
	return data, nil
}

// hashAll answers a request for hashes.
func hashAll(tree string, paths []string) (hashes []string, _ error) {
	for _, path := range paths {
		if !filepath.IsLocal(path) {
			return nil, fmt.Errorf("%q is no part of the snapshot", path)
		}
		_, hash, err := copyFile(io.Discard, filepath.Join(tree, path), math.MaxInt64)
		if err != nil {
			return nil, err
		}
		hashes = append(hashes, hash)
	}
	return hashes, nil
}

// inDirectory returns a Call that lists and reads the files of a directory on this machine,
// as if ranks had just written them.
func inDirectory(dir string) Call {
	return func(_ context.Context, r Request) (reply Reply, err error) {
		switch {
		case r.Read != nil:
			reply.Data, err = readPart(dir, *r.Read)
		case r.Hash != nil:
			reply.Hashes, err = hashAll(dir, r.Hash)
		case r.List != nil:
			err = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
				if err != nil || path == dir {
					return err
				}
				e := outputEntry(path[len(dir)+1:], info)
				if e.isLink() {
					e.Content, err = os.Readlink(path)
				}
				if e.isLink() || e.Mode.IsRegular() || e.Mode.IsDir() {
					reply.Files = append(reply.Files, Output{Entry: e, Fresh: true})
				}
				return err
			})
		}
		return reply, err
	}
}
