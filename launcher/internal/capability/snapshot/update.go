package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// An update makes a tree match a manifest. The tree is empty, or the job's own
// after "gorun job restart" or a requeue. No rank runs in it meanwhile.
//
// It stays inside the tree because it makes sure of each directory, never following a
// link, before it touches what is in it.
type update struct {
	ctx  context.Context
	dir  snapshotDir
	tree string
	// staging is a directory for files on their way in or out.
	staging string
	// old is what the tree holds, and want is what it should hold, or nil until that is known.
	old  *survey
	want *manifest
	// live says that ranks may have written in the tree. Each file is then replaced in
	// one step, since half of one would pass for a rank's.
	live bool
	// interrupted is the manifest of an earlier update of a live tree that did not
	// complete, if there was one. Its files must not pass for the ranks'.
	interrupted *manifest
	// aside takes the ranks' files that are in the way, whose paths are in moved. Held are the
	// paths at which their files stay in place of the user's.
	aside       mover
	moved, held []string
	// edited has the paths of the wanted entries that are new, and of the directories above them.
	// It is nil if nothing that is missing can be put down to the ranks.
	edited map[string]bool
	// restamp are the directories whose permissions are set last.
	restamp []int

	// missing has the files to make, by hash. Need has the first of each that the host
	// lacks, until it has arrived.
	missing map[string][]int
	need    []int
	// file is the one that is arriving, with left bytes to come. Offset is the next Put's.
	file         *os.File
	left, offset int64
}

// newUpdate finds the tree to start from.
func newUpdate(ctx context.Context, dir snapshotDir, tree, user string) (*update, error) {
	u := &update{ctx: ctx, dir: dir, tree: tree, staging: dir.meta("staging/" + user), missing: map[string][]int{}, aside: mover{dir: dir, tree: tree}}
	if err := removeAll(filepath.Dir(u.staging)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(u.staging, 0o700); err != nil {
		return nil, err
	}
	var err error
	u.old, err = dir.survey(ctx, tree, nil)
	u.live = err == nil
	if u.live && exists(tree) && !exists(dir.meta("pending")) && exists(dir.meta(ledgerName)) {
		u.edited = map[string]bool{}
	}
	if errors.Is(err, errUnfinished) {
		u.old, err = &survey{manifest: &manifest{}}, removeAll(tree)
	}
	if err == nil {
		err = os.MkdirAll(tree, 0o755)
	}
	if err != nil {
		return nil, err
	}
	if text, err := os.ReadFile(dir.meta("pending")); err == nil {
		u.interrupted, _ = parseManifest(text) // if it is cut short, no file was touched
	}
	return u, nil
}

func (u *update) path(e Entry) string { return u.tree + "/" + e.Path }

// begin does all that needs no content from the launcher.
func (u *update) begin(want *manifest) error {
	u.want = want
	if u.live {
		if err := os.WriteFile(u.dir.meta("pending"), want.text, 0o600); err != nil {
			return err
		}
	}
	for i := 0; i < len(want.entries) && u.edited != nil; i++ {
		e := want.entries[i]
		if j, sent := u.old.find(e.Path); !sent || !u.old.entries[j].sameContent(e) {
			for path := e.Path; path != "."; path = filepath.Dir(path) {
				u.edited[path] = true
			}
		}
	}
	salvaged, err := u.removeOld()
	for i := 0; i < len(want.entries) && err == nil; i++ {
		if u.ctx.Err() != nil {
			return context.Cause(u.ctx)
		}
		err = u.provide(i)
	}
	if err == nil && len(u.old.agreed)+len(u.moved) > 0 {
		err = u.dir.setAgreed(u.old.agreed)
	}
	if err != nil {
		return err
	}
	if len(u.missing) > 0 {
		donors := u.dir.donors(u.tree, u.missing)
		for i, e := range u.old.entries {
			if e.Mode.IsRegular() && u.old.states[i] != gone && u.missing[e.Content] != nil {
				donors[e.Content] = []string{cmp.Or(salvaged[e.Content], u.path(e))}
			}
		}
		if err := u.copyMissing(donors); err != nil {
			return err
		}
	}
	return u.next()
}

// stays reports whether an entry that was sent before is wanted with the same content.
func (u *update) stays(old Entry) bool {
	i, wanted := u.want.find(old.Path)
	return wanted && u.want.entries[i].sameContent(old)
}

// removeOld takes out those of gorun's own files that are no longer wanted. It returns
// where they now are, by hash, as the new tree may have them under other names.
func (u *update) removeOld() (salvaged map[string]string, _ error) {
	for i, e := range u.old.entries {
		if e.Mode.IsDir() && (u.old.states[i] == retouched || u.old.states[i] == intact && e.Mode&0o700 != 0o700) {
			u.old.states[i] = retouched
			if os.Chmod(u.path(e), 0o700) != nil {
				return nil, fmt.Errorf("cannot make %s writable", u.path(e))
			}
		}
	}
	// Python would trust a cache whose source has a new text but the old size and date.
	for _, relative := range u.old.disposable {
		_ = os.Remove(filepath.Join(u.tree, relative))
	}
	salvaged = map[string]string{}
	for i, e := range slices.Backward(u.old.entries) {
		switch {
		case u.old.states[i] == gone || u.stays(e):
		case e.Mode.IsDir():
			_ = syscall.Rmdir(u.path(e)) // it stays if ranks have files in it
		default:
			to := filepath.Join(u.staging, strconv.Itoa(i))
			if err := os.Rename(u.path(e), to); err != nil {
				return nil, err
			} else if e.Mode.IsRegular() {
				salvaged[e.Content] = to
			}
		}
	}
	return salvaged, nil
}

// provide puts one of the wanted entries in place, or lists it as missing.
func (u *update) provide(i int) error {
	e := u.want.entries[i]
	j, sentBefore := u.old.find(e.Path)
	unedited := sentBefore && u.old.entries[j].sameContent(e)
	present := unedited && u.old.states[j] != gone
	if present && u.old.states[j] == intact && u.old.entries[j] == e {
		return nil
	}
	if !present && u.edited != nil && !u.edited[e.Path] {
		return nil // What ranks have removed or replaced stays so until the user edits it.
	}
	if info, err := u.ranksOwn(e, present); err == nil {
		// A rank's version of a file stays until the user edits theirs.
		theirs := !e.Mode.IsDir() && !u.leftOver(e.Path, info)
		if unedited && theirs {
			return nil
		}
		present = u.isAlready(e, info)
		// So does one whose name the user's directory has only now gained, as from a fetch.
		if theirs && (present || !sentBefore && !info.IsDir()) {
			u.hold(e, present)
			return nil
		}
		if !present {
			if err := u.aside.move(e.Path); err != nil {
				return err
			}
			u.moved = append(u.moved, e.Path)
			delete(u.old.agreed, e.Path)
		}
	}
	switch {
	case e.Mode.IsDir():
		u.restamp = append(u.restamp, i)
		if present {
			return os.Chmod(u.path(e), 0o700)
		}
		return os.Mkdir(u.path(e), 0o700)
	case e.isLink():
		if present {
			return nil
		}
		return os.Symlink(e.Content, u.path(e))
	case present:
		return stamp(u.path(e), e)
	}
	u.missing[e.Content] = append(u.missing[e.Content], i)
	return nil
}

// ranksOwn describes what ranks have put at an entry's path, if gorun's is not present.
func (u *update) ranksOwn(e Entry, present bool) (fs.FileInfo, error) {
	if present || !u.live {
		return nil, fs.ErrNotExist
	}
	return os.Lstat(u.path(e))
}

// isAlready reports whether what is at an entry's path has the entry's content, as
// after an update that was interrupted.
func (u *update) isAlready(e Entry, info fs.FileInfo) bool {
	found := entryOf(e.Path, info)
	if found.isLink() {
		found.Content, _ = os.Readlink(u.path(e))
	} else if found.Mode.IsRegular() && found.Size == e.Size {
		found.Content = hashOf(u.path(e), e.Size)
	}
	return found.sameContent(e)
}

// leftOver reports whether an interrupted update has put there what is at a path.
func (u *update) leftOver(relative string, info fs.FileInfo) bool {
	if u.interrupted == nil {
		return false
	}
	i, listed := u.interrupted.find(relative)
	return listed && u.isAlready(u.interrupted.entries[i], info)
}

// hold leaves the ranks' file at an entry's path, and notes that it is theirs.
func (u *update) hold(e Entry, same bool) {
	if _, noted := u.old.agreed[e.Path]; !noted {
		u.old.agreed[e.Path] = unagreed(e.Path)
	}
	if !same {
		u.held = append(u.held, e.Path)
	}
}

func stamp(path string, e Entry) error {
	if err := os.Chmod(path, e.Mode); err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, time.Unix(0, e.Time))
}

// dateDirectories gives each the time of the newest file in it. With the time of the copy, a
// checkpoint that was sent would look newer than those that the job resumes from.
func (u *update) dateDirectories() {
	newest := map[string]int64{}
	for _, e := range slices.Backward(u.want.entries) {
		at := max(e.Time, newest[e.Path])
		if e.Mode.IsDir() && at != 0 {
			_ = os.Chtimes(u.path(e), time.Time{}, time.Unix(0, at)) // Some file systems keep none.
		}
		if dir := filepath.Dir(e.Path); at > newest[dir] {
			newest[dir] = at
		}
	}
}

// commit makes the tree one that ranks may start in.
func (u *update) commit() error {
	for _, i := range slices.Backward(u.restamp) {
		if e := u.want.entries[i]; os.Chmod(u.path(e), e.Mode) != nil {
			return fmt.Errorf("cannot set the permissions of %s", u.path(e))
		}
	}
	if !u.live {
		u.dateDirectories()
	}
	// A later seal would vouch for the files that ranks have rewritten.
	if !u.live {
		if err := os.WriteFile(u.dir.meta("sealed"), []byte(format), 0o600); err != nil {
			return err
		}
	}
	draft := filepath.Join(u.staging, "manifest")
	if err := os.WriteFile(draft, u.want.text, 0o600); err != nil {
		return err
	}
	if err := os.Rename(draft, u.dir.meta("manifest")); err != nil {
		return err
	}
	if err := removeAll(u.dir.meta("pending")); err != nil {
		return err
	}
	return removeAll(filepath.Dir(u.staging))
}
