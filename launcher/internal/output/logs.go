package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
)

// A logDir holds rank.NN/stdout and rank.NN/stderr for the current attempt, and
// the same under attempt.N/ for earlier ones. Its failures never stop a job.
type logDir struct {
	path     string
	warn     func(string)
	warnOnce sync.Once
	// spare is how many more files may stay open. The others are opened for each
	// write, which leaves descriptors for the hosts' connections.
	spare atomic.Int64

	mu      sync.Mutex
	attempt int
	digits  int // fixed by the first rank, so that an elastic job's names last
	ranks   map[int]*[2]logFile
}

func newLogDir(path string, warn func(string)) (*logDir, error) {
	err := os.MkdirAll(path, 0o777)
	if err == nil {
		err = unix.Access(path, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return nil, fmt.Errorf("--output-filename: cannot keep logs in %s: %w; name a directory that you can write", path, err)
	}
	d := &logDir{path: path, warn: warn, ranks: map[int]*[2]logFile{}}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		d.spare.Store(int64(min(limit.Cur/8, 4096)))
	}
	return d, nil
}

func (d *logDir) open(slot hostfile.Slot, attempt int) *[2]logFile {
	d.mu.Lock()
	defer d.mu.Unlock()
	if attempt > d.attempt {
		d.setAside()
		d.attempt = attempt
	}
	if files := d.ranks[slot.Rank]; files != nil {
		return files
	}
	if d.digits == 0 {
		d.digits = len(strconv.Itoa(max(slot.Size-1, 0)))
	}
	dir := filepath.Join(d.path, fmt.Sprintf("rank.%0*d", d.digits, slot.Rank))
	d.check(os.MkdirAll(dir, 0o777))
	files := new([2]logFile)
	for i, name := range streamNames {
		f := &files[i]
		f.dir, f.path, f.screen.w = d, filepath.Join(dir, name), f
		d.check(os.WriteFile(f.path, nil, 0o666))
	}
	d.ranks[slot.Rank] = files
	return files
}

// setAside moves the attempt's files, one by one so that they replace those of
// an earlier job. A file that cannot be moved stays, and the next attempt appends.
func (d *logDir) setAside() {
	for rank, files := range d.ranks {
		from := filepath.Dir(files[0].path)
		to := filepath.Join(d.path, "attempt."+strconv.Itoa(d.attempt), filepath.Base(from))
		if d.check(os.MkdirAll(to, 0o777)) && d.check(files[0].moveTo(to)) && d.check(files[1].moveTo(to)) {
			_ = os.Remove(from) // it stays if the user keeps other files there
			delete(d.ranks, rank)
		}
	}
}

// check warns of the first error, and reports whether err is nil.
func (d *logDir) check(err error) bool {
	if err != nil {
		d.warnOnce.Do(func() {
			d.warn(fmt.Sprintf("the logs in %s will be incomplete, but the job goes on: %v", d.path, err))
		})
	}
	return err == nil
}

// A logFile is the writer behind its own screen, whose lock guards it.
type logFile struct {
	screen screen
	dir    *logDir
	path   string
	file   *os.File // nil unless kept open
	torn   bool     // a failed write left the file in the middle of a line
	midway bool     // the file's last byte is no newline
}

// Write never fails. It keeps trying after an error, since a full disk may be cleared.
func (f *logFile) Write(data []byte) (int, error) {
	size := len(data)
	if f.torn {
		data = append([]byte{'\n'}, data...)
	}
	n, err := f.append(data)
	if n > 0 {
		f.midway = data[n-1] != '\n'
	}
	f.torn = !f.dir.check(err) && f.midway
	return size, nil
}

func (f *logFile) append(data []byte) (int, error) {
	if f.file == nil {
		file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
		if err != nil {
			return 0, err
		}
		if f.dir.spare.Add(-1) < 0 {
			f.dir.spare.Add(1)
			n, err := file.Write(data)
			return n, errors.Join(err, file.Close())
		}
		f.file = file
	}
	return f.file.Write(data)
}

func (f *logFile) release() {
	f.screen.mu.Lock()
	defer f.screen.mu.Unlock()
	if f.file != nil {
		f.dir.check(f.file.Close()) // NFS reports a full disk only now
		f.file = nil
		f.dir.spare.Add(1)
	}
}

func (f *logFile) moveTo(dir string) error {
	f.screen.mu.Lock()
	defer f.screen.mu.Unlock()
	path := filepath.Join(dir, filepath.Base(f.path))
	if err := os.Rename(f.path, path); err != nil {
		return err
	}
	f.path = path
	return nil
}
