package output

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/filelock"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// This file keeps one job's logs from another's in the same directory. A new job
// moves the earlier files to run.N/, where N counts up from 0. It does so even if their
// job still runs, which then follows them.
//
// A job's files are those beside its messages file, which it knows by its inode. Jobs
// make and move files only while they hold the directory's lock. They write without it.

const (
	runPrefix = "run."
	lockFile  = ".gorun-lock"
)

var logFolder = lazy.Regexp(`^((rank|attempt)\.\d+|service\.[\w-]+(\.\d+)?)$`)

// IsLog reports whether a path in a log directory has the name of one of the logs.
func IsLog(path string) bool {
	name := filepath.Base(path)
	return name == messagesFile || slices.Contains(streamNames[:], name) && logFolder().MatchString(filepath.Base(filepath.Dir(path)))
}

// earlierFiles lists what gorun has written in a folder of the directory, and the
// folders that hold it, the inner ones first. Anything else is the user's.
func (d *logDir) earlierFiles(folder string) (files, folders []string) {
	own := []string{messagesFile, verdictFile}
	if name := filepath.Base(folder); strings.HasPrefix(name, "rank.") || strings.HasPrefix(name, "service.") {
		own = streamNames[:]
	}
	entries, _ := os.ReadDir(filepath.Join(d.path, folder)) // what cannot be seen is appended to
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		if entry.Type().IsRegular() && slices.Contains(own, entry.Name()) {
			files = append(files, name)
		} else if entry.IsDir() && logFolder().MatchString(entry.Name()) {
			inner, innerFolders := d.earlierFiles(name)
			files, folders = append(files, inner...), append(append(folders, innerFolders...), name)
		}
	}
	return files, folders
}

// runs returns the numbers of the jobs that have been set aside.
func (d *logDir) runs() (numbers []int) {
	entries, _ := os.ReadDir(d.config.Dir)
	for _, entry := range entries {
		if rest, ok := strings.CutPrefix(entry.Name(), runPrefix); ok {
			if n, err := strconv.Atoi(rest); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	return numbers
}

func (d *logDir) runFolder(n int) string {
	return filepath.Join(d.config.Dir, runPrefix+strconv.Itoa(n))
}

// newRunFolder returns "" if it cannot make one.
func (d *logDir) newRunFolder() string {
	for n := slices.Max(append(d.runs(), -1)) + 1; ; n++ {
		err := os.Mkdir(d.runFolder(n), 0o777)
		if errors.Is(err, fs.ErrExist) {
			continue // The listing was out of date, as one from NFS may be.
		} else if !d.check(err) {
			return ""
		}
		return d.runFolder(n)
	}
}

// setRunAside moves an earlier job's files. One that cannot be moved stays, and this
// job appends to it.
func (d *logDir) setRunAside() {
	files, folders := d.earlierFiles("")
	if files == nil {
		return
	}
	run := d.newRunFolder()
	if run == "" {
		return
	}
	// The messages go first, so that a job which still runs knows that it must look.
	if i := slices.Index(files, messagesFile); i >= 0 {
		files[0], files[i] = files[i], files[0]
	}
	for _, name := range files {
		to := filepath.Join(run, name)
		if d.check(os.MkdirAll(filepath.Dir(to), 0o777)) {
			d.check(os.Rename(d.at(name), to))
		}
	}
	for _, name := range folders {
		_ = os.Remove(d.at(name)) // It stays if the user keeps other files there.
	}
}

// at returns the path of one of this job's files, as of the last call of lock.
func (d *logDir) at(name string) string { return filepath.Join(d.path, name) }

// lock takes the directory's lock, and finds or claims this job's place in it.
func (d *logDir) lock() (unlock func()) {
	unlock = filelock.Hold(filepath.Join(d.config.Dir, lockFile))
	if !d.claimed {
		d.setRunAside()
		d.claim()
	} else if d.mark != nil && !d.holdsMessages(d.path) {
		d.follow()
	}
	return unlock
}

// claim makes d.path this job's.
func (d *logDir) claim() {
	d.claimed, d.mark = true, d.create(messagesFile)
	d.unpin()
	d.pin()
}

func (d *logDir) holdsMessages(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, messagesFile))
	return err == nil && os.SameFile(info, d.mark)
}

// follow finds where a later job has moved this one's files.
func (d *logDir) follow() {
	for _, n := range d.runs() {
		if d.holdsMessages(d.runFolder(n)) {
			d.path = d.runFolder(n)
			return
		}
	}
	// The user has taken them away, and a later job may have the place by now.
	if lookup.Exists(d.at(messagesFile)) {
		d.path = cmp.Or(d.newRunFolder(), d.path)
	}
	d.claim()
}

// pin keeps the messages file open. If the user removes it, a later job's file can then
// not be given the same inode, and pass for this job's.
func (d *logDir) pin() {
	if d.pinned != nil || d.mark == nil || !d.mark.Mode().IsRegular() {
		return
	}
	if file, err := os.Open(d.at(messagesFile)); err == nil {
		d.pinned = file
		d.spare--
	}
}

func (d *logDir) unpin() {
	if d.pinned != nil {
		_ = d.pinned.Close()
		d.pinned = nil
		d.spare++
	}
}

// create makes one of this job's files unless it exists, and describes it. The caller
// holds the lock, so a file that exists is not opened: it could be a pipe, and block.
func (d *logDir) create(name string) fs.FileInfo {
	path := d.at(name)
	info, err := os.Stat(path)
	if err == nil {
		return info
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(filepath.Dir(path), 0o777) == nil {
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	}
	if !d.check(err) {
		return nil
	}
	info, err = file.Stat()
	d.check(errors.Join(err, file.Close()))
	return info
}

// open opens the file where it was, and takes the lock only if it has moved.
func (f *logFile) open() (*os.File, error) {
	d := f.dir
	file, err := os.OpenFile(d.at(f.name), os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		info, _ := file.Stat()
		if os.SameFile(info, f.made) && d.holdsMessages(d.path) {
			return file, nil
		}
		_ = file.Close()
	}
	defer d.lock()()
	f.made = d.create(f.name)
	return os.OpenFile(d.at(f.name), os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
}
