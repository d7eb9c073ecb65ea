package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// This file takes other hosts' files into a tree. They all arrive beside it first, so a copy
// that fails or fills the disk changes nothing.

func (d snapshotDir) arriving(batch string, number int) string {
	return filepath.Join(d.meta("arriving"), filepath.Base(batch), strconv.Itoa(number))
}

// expect drops what has arrived so far, and makes room for a batch unless that is empty.
func (d snapshotDir) expect(batch string) error {
	if err := removeAll(d.meta("arriving")); err != nil || batch == "" {
		return err
	}
	return os.MkdirAll(filepath.Dir(d.arriving(batch, 0)), 0o700)
}

func (d snapshotDir) write(w Write) error {
	file, err := os.OpenFile(d.arriving(w.Batch, w.Number), os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(w.Data, w.Offset)
	closeErr := file.Close()
	return cmp.Or(err, closeErr)
}

// install answers an Install. It returns where it has moved files aside, if it has.
func (d snapshotDir) install(tree string, in Install) (replaced string, _ error) {
	// A root cannot be left, whatever links the ranks have made.
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return "", err
	}
	defer func() { _ = root.Close() }()
	inTree := func(o Output) string { return filepath.Join(filepath.Base(tree), o.Path) }
	for _, o := range slices.Concat(in.Remove, in.Place, in.Alter) {
		if !filepath.IsLocal(o.Path) {
			return "", fmt.Errorf("%q is no part of the snapshot", o.Path)
		}
	}
	aside := mover{dir: d, tree: tree}
	for _, o := range slices.Backward(in.Remove) {
		if o.Mode.IsDir() {
			_ = root.Remove(inTree(o)) // It stays if it holds this host's own files.
		} else if o.Fresh {
			err = aside.move(o.Path)
		} else {
			err = root.Remove(inTree(o))
		}
		if err != nil {
			return aside.to, err
		}
	}
	stamps, err := d.alter(tree, in.Alter)
	if err != nil {
		return aside.to, err
	}
	for number, o := range in.Place {
		// A directory and a file cannot take each other's place in one step.
		if info, err := lstatIn(tree, o.Path); err == nil && info.IsDir() != o.Mode.IsDir() && root.Remove(inTree(o)) != nil {
			if err := aside.move(o.Path); err != nil {
				return aside.to, err
			}
		}
		if err := place(root, d.arriving(in.Batch, number), inTree(o), o.Entry); err != nil {
			return aside.to, err
		}
	}
	for _, e := range slices.Concat(stamps, in.Stamp) {
		if err := restamp(tree, e); err != nil {
			return aside.to, err
		}
	}
	return aside.to, d.expect("")
}

// restamp gives what is at an entry's path the entry's permissions and time, if it is of that
// kind and is the user's to change. A directory stays open to its owner, for later files.
func restamp(tree string, e Entry) error {
	if !filepath.IsLocal(e.Path) || e.isLink() {
		return nil
	}
	if info, err := lstatIn(tree, e.Path); err != nil || info.Mode().Type() != e.Mode.Type() || !mine(info) {
		return nil
	} else if has := outputEntry(e.Path, info); has.Mode == e.Mode && has.Time == e.Time {
		return nil
	} else if e.Mode.IsDir() && has.Mode != e.Mode {
		e.Mode |= 0o700
	}
	return stamp(filepath.Join(tree, e.Path), e)
}

// place puts an entry at a path of the root in one step. A file's content is at arrived.
func place(root *os.Root, arrived, path string, e Entry) error {
	if e.Mode.IsDir() {
		return root.MkdirAll(path, e.Mode.Perm()|0o700)
	}
	var err error
	if e.isLink() {
		err = os.Symlink(e.Content, arrived)
	} else {
		err = stamp(arrived, e)
	}
	if err != nil {
		return err
	}
	if err := root.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return root.Rename(relativeTo(arrived, root.Name()), path)
}

// agree notes how the outputs stand that all hosts now have alike.
func (d snapshotDir) agree(tree string, outputs []Output) error {
	before, err := d.agreed()
	if err != nil {
		return err
	}
	agreed, hides := map[string]Output{}, hidesWrites(tree)
	// A file that the user has too must go on counting as the ranks'.
	for path, was := range before {
		if was.Setup {
			agreed[path] = was
		} else if info, err := lstatIn(tree, path); err == nil && !info.IsDir() {
			agreed[path] = unagreed(path)
		}
	}
	for _, o := range outputs {
		path := filepath.Join(tree, o.Path)
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		now := Output{Entry: outputEntry(o.Path, info), Received: o.Received, Setup: o.Setup}
		switch {
		case now.isLink():
			now.Content = o.Content
		case !now.Mode.IsRegular() || !hides:
		case o.Checksum != 0 && o.Size == now.Size:
			now.Checksum = o.Checksum
		default:
			now.Checksum = checksumOf(path)
		}
		agreed[o.Path] = now
	}
	return d.setAgreed(agreed)
}

// unagreed is a record that no file matches, and so only says that a path is the ranks'.
func unagreed(path string) Output { return Output{Entry: Entry{Path: path, Mode: fs.ModeIrregular}} }

// A mover takes ranks' files out of a tree, into one new directory beside it.
type mover struct {
	dir  snapshotDir
	tree string
	// to is that directory, once a file has been moved.
	to string
}

func (m *mover) move(relative string) error {
	for n := 1; m.to == ""; n++ {
		dir := m.dir.join(replacedPrefix + strconv.Itoa(n))
		if err := os.Mkdir(dir, 0o700); err == nil {
			m.to = dir
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	to := filepath.Join(m.to, relative)
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return os.Rename(filepath.Join(m.tree, relative), to)
}
