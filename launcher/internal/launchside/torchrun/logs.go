package torchrun

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/tty"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/rendezvous"
)

const defaultPrefix = "[${role_name}${local_rank}]:"

// Streams is a set of a rank's output streams: 1 is stdout, and 2 is stderr.
type Streams int

func (s Streams) has(stream int) bool { return s&(1<<stream) != 0 }

var streamNames = [2]string{"stdout", "stderr"}

// LogConfig says where the ranks' output goes.
type LogConfig struct {
	// Dir is empty for a temporary one. With os.DevNull there are no files, and all
	// output goes to the console as it is.
	Dir string
	// Redirects go to files only, and Tee to the console as well. Both are by local rank.
	Redirects, Tee []Streams
	// Shown are the local ranks that the console shows, or nil for all.
	Shown  []int
	Prefix string
	// Filters pick lines of the shown Tee for one more file, for stdout and stderr.
	Filters [2][]string
}

// A LogDir is one process's directory, RUNID_XXXX, which holds attempt_N/LOCALRANK/.
type LogDir struct {
	request *Request
	// path is empty where there are no files. temporary is its parent, if gorun made that up.
	path, temporary string
}

// OpenLogDir comes before the rendezvous, so that a bad directory holds nobody else up. If the
// user has asked for no logs, making one is left to Begin.
func (r *Request) OpenLogDir() (*LogDir, error) {
	if r.Logs.Dir == os.DevNull || r.Logs.onlyErrors() {
		return &LogDir{request: r}, nil
	}
	return r.makeLogDir()
}

func (r *Request) makeLogDir() (_ *LogDir, err error) {
	d, root := &LogDir{request: r}, r.Logs.Dir
	if root == "" {
		d.temporary, err = os.MkdirTemp("", "torchelastic_")
		root = d.temporary
	} else {
		err = os.MkdirAll(root, 0o777)
	}
	if err == nil {
		root, err = filepath.Abs(root) // a rank may change its directory
	}
	if err == nil {
		d.path, err = os.MkdirTemp(root, strings.ReplaceAll(r.Rendezvous.RunID, "/", "_")+"_*")
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	if err != nil {
		d.Close()
		return nil, fmt.Errorf("--log-dir: cannot keep logs in %s: %w; name a directory that you can write", cmp.Or(r.Logs.Dir, os.TempDir()), err)
	}
	return d, nil
}

// onlyErrors reports whether a directory is needed just in case a rank writes its error.json.
func (c LogConfig) onlyErrors() bool {
	return c.Dir == "" && !c.wantsFiles() && c.Filters[0] == nil && c.Filters[1] == nil
}

func (c LogConfig) wantsFiles() bool {
	return slices.ContainsFunc(slices.Concat(c.Redirects, c.Tee), func(s Streams) bool { return s != 0 })
}

// Unnamed returns the directory if it will hold output, and the user has not said where.
func (d *LogDir) Unnamed() string {
	if d.temporary == "" || !d.request.Logs.wantsFiles() {
		return ""
	}
	return d.path
}

// Close removes a temporary directory that holds no file.
func (d *LogDir) Close() { removeEmpty(d.temporaries()) }

// temporaries lists the directories that gorun has made up, parents first.
func (d *LogDir) temporaries() (dirs []string) {
	_ = filepath.WalkDir(d.temporary, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func removeEmpty(dirs []string) {
	for _, dir := range slices.Backward(dirs) {
		_ = os.Remove(dir) // unless it holds something
	}
}

// Logs is where one attempt's output goes.
type Logs struct {
	dir string
	// temporary are directories that serve this attempt alone, parents first.
	temporary []string
	ranks     [][2]route
	// filtered may hold nil.
	filtered [2]*os.File
	filters  [2][]string
}

// A route is where one of a rank's streams goes.
type route struct {
	// file may be nil.
	file          *os.File
	hidden, teed  bool
	prefix        string
	unfinishedRow []byte
}

// Begin makes an attempt's directories and files.
func (d *LogDir) Begin(assignment rendezvous.Assignment) (*Logs, error) {
	if !d.request.Logs.onlyErrors() {
		return d.begin(assignment)
	}
	// This directory lasts no longer than the attempt's agent, which removes it should
	// this process be killed.
	own, err := d.request.makeLogDir()
	if err != nil {
		return d.begin(assignment) // A container with no writable /tmp can do without.
	}
	logs, err := own.begin(assignment)
	if err != nil {
		own.Close()
		return nil, err
	}
	logs.temporary = own.temporaries()
	return logs, nil
}

func (d *LogDir) begin(assignment rendezvous.Assignment) (*Logs, error) {
	c, t := d.request.Logs, d.request.Rendezvous
	l := &Logs{ranks: make([][2]route, t.Ranks), filters: c.Filters}
	if d.path == "" {
		return l, nil
	}
	l.dir = filepath.Join(d.path, "attempt_"+strconv.Itoa(assignment.Attempt))
	var err error
	create := func(names ...string) (file *os.File) {
		if err == nil {
			file, err = os.OpenFile(filepath.Join(names...), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		}
		return file
	}
	host, _ := os.Hostname()
	for local := range l.ranks {
		dir := filepath.Join(l.dir, strconv.Itoa(local))
		if err == nil {
			err = os.MkdirAll(dir, 0o777)
		}
		for i, name := range streamNames {
			r := &l.ranks[local][i]
			if c.Tee[local].has(i) || c.Redirects[local].has(i) {
				r.file = create(dir, name+".log")
			}
			r.hidden = r.file != nil && !c.Tee[local].has(i) || c.Shown != nil && !slices.Contains(c.Shown, local)
			r.teed = c.Tee[local].has(i) && !r.hidden
			if r.teed {
				r.prefix = substitute(c.Prefix, map[string]string{
					"role_name": t.Role, "local_rank": strconv.Itoa(local), "rank": strconv.Itoa(assignment.FirstRank + local), "hostname": host})
			}
		}
	}
	for i, name := range streamNames {
		if c.Filters[i] != nil {
			l.filtered[i] = create(l.dir, "filtered_"+name+".log")
		}
	}
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("--log-dir: %w", err)
	}
	return l, nil
}

// errorFile is where PyTorch's @record writes a rank's exception.
func (l *Logs) errorFile(local int) string {
	if l.dir == "" {
		return ""
	}
	return filepath.Join(l.dir, strconv.Itoa(local), "error.json")
}

// Close does not wait for a write that is stuck.
func (l *Logs) Close() {
	files := l.filtered[:]
	for local := range l.ranks {
		files = append(files, l.ranks[local][0].file, l.ranks[local][1].file)
	}
	for _, file := range files {
		_ = file.Close() // which a nil one refuses
	}
	removeEmpty(l.temporary)
}

func streamOf(e event.Output) int { return output.StreamIndex(e.Stderr) }

// Files returns the reader that fills the files. A failure goes to warn, once.
func (l *Logs) Files(warn func(string)) event.Reader {
	warned := false
	write := func(file *os.File, data []byte) {
		if _, err := file.Write(data); err != nil && !warned {
			warned = true
			warn(fmt.Sprintf("the logs will lack some output: %v", err))
		}
	}
	return event.Reader{
		Name: "the logs in " + l.dir, Patience: output.FilePatience,
		Wants: func(e event.Event) bool {
			printed, ok := e.(event.Output)
			_, ended := e.(event.OutputEnded)
			return ok && l.ranks[printed.Source.Slot.LocalRank][streamOf(printed)].file != nil || ended
		},
		Read: func(e event.Event) {
			switch e := e.(type) {
			case event.Output:
				i := streamOf(e)
				r := &l.ranks[e.Source.Slot.LocalRank][i]
				write(r.file, e.Data)
				if r.teed && l.filtered[i] != nil {
					write(l.filtered[i], r.filter(e.Data, l.filters[i]))
				}
			case event.OutputEnded:
				for i := range streamNames {
					if r := &l.ranks[e.Source.Slot.LocalRank][i]; len(r.unfinishedRow) > 0 {
						write(l.filtered[i], r.filter([]byte{'\n'}, l.filters[i]))
					}
				}
			}
		},
	}
}

// filter returns the lines that data finishes and that hold one of the texts.
func (r *route) filter(data []byte, texts []string) (picked []byte) {
	const longest = 1 << 20
	for _, b := range data {
		if b != '\n' && b != '\r' && len(r.unfinishedRow) < longest {
			r.unfinishedRow = append(r.unfinishedRow, b)
			continue
		}
		line := string(r.unfinishedRow)
		if line != "" && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(line, text) }) {
			picked = append(picked, r.prefix+line+"\n"...)
		}
		r.unfinishedRow = r.unfinishedRow[:0]
		if b != '\n' && b != '\r' {
			r.unfinishedRow = append(r.unfinishedRow, b)
		}
	}
	return picked
}

// Console keeps from one of the console's readers the streams that are not shown, and
// puts the prefix before each row of those that are teed.
func (l *Logs) Console(console event.Reader) event.Reader {
	last := make([][2]byte, len(l.ranks))
	wrapped := console
	wrapped.Wants = func(e event.Event) bool {
		printed, ok := e.(event.Output)
		return (!ok || !l.ranks[printed.Source.Slot.LocalRank][streamOf(printed)].hidden) && console.Wants(e)
	}
	wrapped.Read = func(e event.Event) {
		if printed, ok := e.(event.Output); ok {
			local, i := printed.Source.Slot.LocalRank, streamOf(printed)
			if prefix := l.ranks[local][i].prefix; prefix != "" && len(printed.Data) > 0 {
				data := printed.Data
				printed.Data = output.AppendRows(nil, prefix, cmp.Or(last[local][i], '\n'), data)
				e, last[local][i] = printed, max(data[len(data)-1], 1)
			}
		}
		console.Read(e)
	}
	return wrapped
}

// Terminals narrows the terminals of an output.Console to the streams that go straight to the
// console. Under torchrun only those inherit its terminal.
func (l *Logs) Terminals(console func(hostfile.Slot) tty.Request) func(hostfile.Slot) tty.Request {
	if console == nil {
		return nil
	}
	return func(slot hostfile.Slot) tty.Request {
		request := console(slot)
		for i := range streamNames {
			r := &l.ranks[slot.LocalRank][i]
			request.Streams[1+i] = request.Streams[1+i] && r.file == nil && !r.hidden
		}
		return request
	}
}
