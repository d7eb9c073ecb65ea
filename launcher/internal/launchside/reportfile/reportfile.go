// Package reportfile delivers a job's report to the path that the user named, without
// destroying anything else that is written there.
package reportfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/filelock"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// A Target is where a path leads.
type Target struct {
	// Path is the end of the path's links. It need not exist.
	Path string
	// Descriptor is the one of this process that the path names, or that is open on the
	// same file. It is -1 if there is none.
	Descriptor int
	// found is what was at Path when Find looked, or nil.
	found fs.FileInfo
}

// Find refuses a directory, and a descriptor that cannot be written.
func Find(path string) (Target, error) {
	path, err := followLinks(path)
	if err != nil {
		return Target{}, err
	}
	t := Target{Path: path, Descriptor: OwnDescriptor(path)}
	if t.Descriptor >= 0 {
		if !writable(t.Descriptor) {
			return t, fmt.Errorf("descriptor %d is not open for writing", t.Descriptor)
		}
		return t, nil
	}
	t.found, err = os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return t, nil
	case err != nil:
		return t, errors.Unwrap(err)
	case t.found.IsDir():
		return t, errors.New("that is a directory; name a file")
	case t.found.Mode().IsRegular():
		t.Descriptor = inheritedDescriptor(t.found)
	}
	return t, nil
}

// Replaced reports whether Write makes a new file in the directory of Path. Descriptors,
// pipes and devices are written to instead.
func (t Target) Replaced() bool {
	return t.Descriptor < 0 && (t.found == nil || t.found.Mode().IsRegular() && !namesDescriptor(t.Path))
}

// HoldsOtherText reports whether Write would replace a file that has contents, which do not
// begin as a report does.
func (t Target) HoldsOtherText() bool {
	if !t.Replaced() {
		return false
	}
	head := cmdline.ReadStart(t.Path, int64(len(beginning)))
	return head != "" && head != beginning
}

// beginning is how every version of the report starts.
const beginning = "{\n  \"version\": "

// RemoveEarlier removes the report that Find saw. A job that is killed writes none, and
// an earlier job's would then pass for its own.
func (t Target) RemoveEarlier() {
	if t.found == nil || !t.Replaced() {
		return
	}
	defer t.lock()()
	if now, _ := os.Lstat(t.Path); filelock.Same(now, t.found) && !t.HoldsOtherText() {
		_ = os.Remove(t.Path) // Write says what is wrong with the place.
	}
}

func (t Target) lock() (unlock func()) {
	dir, name := filepath.Split(t.Path)
	return filelock.Hold(dir + "." + name + ".gorun-lock")
}

// Write delivers data. If the file to be replaced is no report, or has been written since
// Find, as by another job with the same --report, Write keeps it under the name that it returns.
func (t Target) Write(data []byte) (kept string, err error) {
	if !t.Replaced() {
		file, err := t.open()
		if err != nil {
			return "", err
		}
		return "", writeAndClose(file, data)
	}
	part, err := writePart(t.Path, data, t.found)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(part) }() // It has gone already, unless something failed.
	defer t.lock()()
	now, _ := os.Lstat(t.Path)
	if now != nil && !filelock.Same(now, t.found) || t.HoldsOtherText() {
		kept = freeName(t.Path)
		if err := os.Rename(t.Path, kept); err != nil {
			return "", err
		}
	}
	err = os.Rename(part, t.Path)
	if errors.Is(err, syscall.EBUSY) {
		// The file is a mount point, as one that is mounted in a container is.
		err = os.WriteFile(t.Path, data, 0o666)
	}
	return kept, err
}

// open never truncates. A copy of a descriptor shares its offset, so that whoever writes
// next to the original does not overwrite the report.
func (t Target) open() (*os.File, error) {
	if t.Descriptor < 0 {
		return os.OpenFile(t.Path, os.O_WRONLY|os.O_APPEND, 0)
	}
	copied, err := unix.FcntlInt(uintptr(t.Descriptor), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), t.Path), nil
}

// Replace puts a file at path in one step, so that a reader never sees part of it.
func Replace(path string, data []byte) error {
	old, _ := os.Stat(path)
	part, err := writePart(path, data, old)
	if err != nil {
		return err
	}
	if err := os.Rename(part, path); err != nil {
		_ = os.Remove(part)
		return err
	}
	return nil
}

// writePart writes a new file beside path, with the permissions of the old one, if there is one.
func writePart(path string, data []byte, old fs.FileInfo) (string, error) {
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = old.Mode().Perm()
	}
	dir, _ := filepath.Split(path)
	part, err := os.OpenFile(dir+".gorun-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_SYNC, mode)
	if err != nil {
		return "", err
	}
	if old != nil {
		_ = part.Chmod(mode) // This undoes the umask, where the file system has permissions.
	}
	if err := writeAndClose(part, data); err != nil {
		_ = os.Remove(part.Name())
		return "", err
	}
	return part.Name(), nil
}

func writeAndClose(file *os.File, data []byte) error {
	_, err := file.Write(data)
	return errors.Join(err, file.Close())
}

// freeName returns the first of path.1, path.2 and so on that does not exist.
func freeName(path string) string {
	for n := 1; ; n++ {
		name := path + "." + strconv.Itoa(n)
		if !lookup.Exists(name) {
			return name
		}
	}
}
