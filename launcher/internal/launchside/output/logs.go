package output

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// FilePatience is how long a job waits for a write to a log file or the report,
// which may be on a file server that hangs.
const FilePatience = 5 * time.Second

// Logs creates Config.Dir, so that a bad one fails before any rank starts, and
// returns the reader that fills it. Later failures go to warn, and stop nothing.
func Logs(config Config, verdict Verdict, warn func(string)) (event.Reader, error) {
	d, err := newLogDir(config, warn)
	if err != nil {
		return event.Reader{}, err
	}
	d.verdict = verdict
	return event.Reader{Name: "the logs in " + d.path, Wants: d.wants, Read: d.read, Patience: FilePatience}, nil
}

// A logDir holds rank.NN/stdout and rank.NN/stderr for the current attempt, and
// the same under attempt.N/ for earlier ones. No file in it is ever cut short.
type logDir struct {
	config Config
	// path is Config.Dir, unless a later job has set this one's files aside.
	path   string
	warn   func(string)
	warned bool
	// spare is how many more files may stay open. The others are opened for each
	// write, which leaves descriptors for the hosts' connections.
	spare int

	// claimed is set by the first event. mark describes the messages file, wherever it is
	// moved, and pinned is that file while ranks run.
	claimed bool
	mark    fs.FileInfo
	pinned  *os.File

	messages *logFile
	verdict  Verdict
	attempts []*outcome.Attempt

	attempt int
	digits  int                    // fixed by the first rank, so that an elastic job's names last
	ranks   map[string]*[2]logFile // by folder; a service has one too
	streams map[int]*[2]stream     // of the ranks that have not ended, by id
}

func newLogDir(config Config, warn func(string)) (*logDir, error) {
	path := config.Dir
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
	d := &logDir{config: config, path: path, warn: warn, ranks: map[string]*[2]logFile{}, streams: map[int]*[2]stream{}}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		d.spare = int(min(limit.Cur/8, 4096))
	}
	return d, nil
}

func (d *logDir) wants(e event.Event) bool {
	switch e.(type) {
	case event.RankStarting, event.ServiceChanged, event.Output, event.OutputEnded, event.Message, event.ToolOutput, event.AttemptEnded:
		return true
	}
	return false
}

// read writes an event to the logs. It ignores the streams' errors, as a logFile returns none.
func (d *logDir) read(e event.Event) {
	if d.messages == nil {
		d.begin()
	}
	switch e := e.(type) {
	case event.Message:
		d.noteMessage(e)
	case event.ToolOutput:
		d.say(e.Text)
	case event.AttemptEnded:
		d.noteAttempt(e)
	case event.RankStarting:
		d.streamsOf(e.Source)
	case event.ServiceChanged:
		if e.Service.State == outcome.Starting {
			d.streamsOf(e.Source)
		}
	case event.Output:
		_ = d.streamsOf(e.Source)[StreamIndex(e.Stderr)].Write(e.Data)
	case event.OutputEnded:
		d.end(e.Source.ID)
	case event.Dropped:
		for id := range d.streams {
			d.end(id)
		}
	}
}

func (d *logDir) streamsOf(source *event.Source) *[2]stream {
	if d.streams[source.ID] == nil {
		files, streams := d.open(source), new([2]stream)
		for i := range streams {
			streams[i] = stream{screen: &files[i].screen, prefix: d.config.labelOf(source, i)}
		}
		d.streams[source.ID] = streams
	}
	return d.streams[source.ID]
}

func (d *logDir) end(id int) {
	if streams := d.streams[id]; streams != nil {
		delete(d.streams, id)
		for i := range streams {
			_ = streams[i].Close()
			streams[i].screen.w.(*logFile).release()
		}
		if len(d.streams) == 0 {
			d.unpin()
		}
	}
}

// open returns a rank's files. The first rank of a new attempt moves the last
// attempt's files aside; a rank number that is opened twice in one attempt appends.
func (d *logDir) open(source *event.Source) *[2]logFile {
	defer d.lock()()
	d.pin()
	if source.Attempt > d.attempt {
		d.setAside()
		d.attempt = source.Attempt
	}
	dir := "service." + source.Service
	if source.Service == "" {
		d.digits = cmp.Or(d.digits, len(strconv.Itoa(max(source.Slot.Size-1, 0))))
		dir = fmt.Sprintf("rank.%0*d", d.digits, source.Slot.Rank)
	}
	if files := d.ranks[dir]; files != nil {
		return files
	}
	d.check(os.MkdirAll(d.at(dir), 0o777))
	files := new([2]logFile)
	for i, name := range streamNames {
		f := &files[i]
		f.dir, f.name, f.screen.w = d, filepath.Join(dir, name), f
		f.made = d.create(f.name) // A silent stream has a file too.
	}
	d.ranks[dir] = files
	return files
}

// setAside moves the attempt's files. One that cannot be moved stays, and the next
// attempt appends.
func (d *logDir) setAside() {
	for rank, files := range d.ranks {
		from := filepath.Dir(files[0].name)
		to := filepath.Join("attempt."+strconv.Itoa(d.attempt), filepath.Base(from))
		if d.check(os.MkdirAll(d.at(to), 0o777)) && d.check(files[0].moveTo(to)) && d.check(files[1].moveTo(to)) {
			_ = os.Remove(d.at(from)) // it stays if the user keeps other files there
			delete(d.ranks, rank)
		}
	}
}

// check warns of the first error, and reports whether err is nil.
func (d *logDir) check(err error) bool {
	if err != nil && !d.warned {
		d.warned = true
		d.warn(fmt.Sprintf("the logs in %s will be incomplete, but the job goes on: %v", d.config.Dir, err))
	}
	return err == nil
}

// A logFile is the writer behind its own screen.
type logFile struct {
	screen screen
	dir    *logDir
	name   string      // within dir
	made   fs.FileInfo // tells it from another job's file of that name
	file   *os.File    // nil unless kept open
	torn   bool        // a failed write left the file in the middle of a line
	midway bool        // the file's last byte is no newline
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
		file, err := f.open()
		if err != nil {
			return 0, err
		}
		if f.dir.spare <= 0 {
			n, err := file.Write(data)
			return n, errors.Join(err, file.Close())
		}
		f.file = file
		f.dir.spare--
	}
	return f.file.Write(data)
}

func (f *logFile) release() {
	if f.file != nil {
		f.dir.check(f.file.Close()) // NFS reports a full disk only now
		f.file = nil
		f.dir.spare++
	}
}

func (f *logFile) moveTo(dir string) error {
	name := filepath.Join(dir, filepath.Base(f.name))
	if err := os.Rename(f.dir.at(f.name), f.dir.at(name)); err != nil {
		return err
	}
	f.name = name
	return nil
}
