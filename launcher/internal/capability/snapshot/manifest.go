package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Entry is a file, a directory or a symbolic link.
type Entry struct {
	// Path is relative to the tree.
	Path string
	Mode fs.FileMode
	// Size and Time, in Unix nanoseconds, are set for a file. Outside a manifest, a directory has a Time too.
	Size, Time int64
	// Content is a link's target or, in a manifest, a file's SHA-256 in hex.
	Content string
}

// modeBits are the parts of a mode that are kept, beside the type.
const modeBits = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky

func entryOf(relative string, info fs.FileInfo) Entry {
	e := Entry{Path: relative, Mode: info.Mode() & (fs.ModeType | modeBits)}
	if e.Mode.IsRegular() {
		e.Size, e.Time = info.Size(), info.ModTime().UnixNano()
	} else if e.isLink() {
		e.Mode = fs.ModeSymlink // only some systems give a link permissions
	}
	return e
}

func (e Entry) isLink() bool { return e.Mode&fs.ModeSymlink != 0 }

// sameContent ignores permissions and times.
func (e Entry) sameContent(other Entry) bool {
	return e.Mode.Type() == other.Mode.Type() && e.Content == other.Content
}

// A manifest lists a tree. Each entry comes after its directory's, so whoever makes
// them in order never passes through a link. A directory's own entries are sorted.
type manifest struct {
	entries []Entry
	// children has the indexes of each directory's entries, by its prefix: its path and
	// a slash, or nothing for the top.
	children map[string]*[]int
	// text is the stored form, and digest its name.
	text   []byte
	digest string
}

// format starts each stored file. A snapshot of another format is left alone.
const format = "gorun snapshot 1\n"

// newManifest ends each field with a NUL, which no path can hold. That reads many
// times faster than CBOR or JSON would, and every launch reads two on every host.
func newManifest(entries []Entry) (*manifest, error) {
	text := []byte(format)
	for _, e := range entries {
		text = fmt.Appendf(text, "%s\x00%d\x00%d\x00%d\x00%s\x00", e.Path, uint32(e.Mode), e.Size, e.Time, e.Content)
	}
	return parseManifest(text)
}

var errManifest = errors.New("the list of the snapshot's files is damaged")

func parseManifest(text []byte) (*manifest, error) {
	const fields = 5
	rest, ok := strings.CutPrefix(string(text), format)
	count := strings.Count(rest, "\x00") / fields
	m := &manifest{entries: make([]Entry, 0, count), children: map[string]*[]int{"": new([]int)}, text: text}
	field := func() (value string) {
		value, after, found := strings.Cut(rest, "\x00")
		rest, ok = after, ok && found
		return value
	}
	number := func() int64 {
		n, err := strconv.ParseInt(field(), 10, 64)
		ok = ok && err == nil
		return n
	}
	for ok && rest != "" {
		e := Entry{Path: field(), Mode: fs.FileMode(number()), Size: number(), Time: number(), Content: field()}
		ok = ok && m.add(e)
	}
	if !ok {
		return nil, errManifest
	}
	sum := sha256.Sum256(text)
	m.digest = hex.EncodeToString(sum[:16])
	return m, nil
}

// add accepts only a new name in a directory that has been listed.
func (m *manifest) add(e Entry) bool {
	prefix, name := path.Split(e.Path)
	siblings := m.children[prefix]
	switch {
	case siblings == nil, len(*siblings) > 0 && m.entries[(*siblings)[len(*siblings)-1]].Path >= e.Path:
		return false
	case name == "", name == ".", name == "..", e.Size < 0, !e.Mode.IsRegular() && !e.Mode.IsDir() && !e.isLink():
		return false
	case e.Mode.IsDir():
		m.children[e.Path+"/"] = new([]int)
	}
	*siblings, m.entries = append(*siblings, len(m.entries)), append(m.entries, e)
	return true
}

// find returns the index of a path's entry, if it has one.
func (m *manifest) find(relative string) (_ int, listed bool) {
	return m.findIn(path.Split(relative))
}

func (m *manifest) findIn(prefix, name string) (_ int, listed bool) {
	siblings := m.children[prefix]
	if siblings == nil {
		return 0, false
	}
	at, listed := slices.BinarySearchFunc(*siblings, name, func(i int, name string) int { return strings.Compare(m.entries[i].Path[len(prefix):], name) })
	if !listed {
		return 0, false
	}
	return (*siblings)[at], true
}
