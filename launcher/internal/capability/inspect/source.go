package inspect

import (
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// A call into C has no frame, so only the source shows that a line is, say,
// mpi4py's comm.Allreduce. Names such as recv and wait count only on an object
// that is named like a communicator or a request.
var waitingCalls = []struct {
	pattern func() *regexp.Regexp
	wait    Wait
}{
	{lazy.Regexp(`\.((?i:all_?(?:reduce|gather|to_?all)\w*|barrier|bcast|sendrecv))\(`), ForRanks},
	{lazy.Regexp(`\.(Recv|Send|Ssend|Probe|Reduce\w*|Gatherv?|Scatterv?|Wait(?:all|any|some)?|Init(?:_thread)?|Finalize|Fence)\(`), ForRanks},
	{lazy.Regexp(`(?i)(?:comm\w*|world|req\w*|works?|handles?|group|store)(?:\[\w+\])?\.(recv|s?send|probe|reduce|gather|scatter|scan|split|dup|wait\w*)\(`), ForRanks},
	{lazy.Regexp(`mpi4py import (MPI)`), ForRanks},
	{lazy.Regexp(`async_op=True\)\.(wait)\(`), ForRanks},
	{lazy.Regexp(`\.(item|cpu|tolist|synchronize|block_until_ready)\(\)`), ForDevice},
	{lazy.Regexp(`\.(cuda)\(`), ForDevice},
	{lazy.Regexp(`\.(to)\([^)]*(?:device|cuda|rank)`), ForDevice},
}

var locking = lazy.Regexp(`(?i)(^|[^b])lock|mutex|\.(acquire|wait|get|put|join|result)\(`)

// reading matches what makes a Python value of a tensor without naming a method.
var reading = lazy.Regexp(`\b(float|int|bool|print|format|isnan|isfinite)\(|^\s*(if|elif|while|assert)\b|\bf["']`)

// waitingCall returns the call on a line of source that waits, if there is one.
func waitingCall(line string) (name string, wait Wait) {
	for _, call := range waitingCalls {
		if match := call.pattern().FindStringSubmatch(line); match != nil {
			return match[1], call.wait
		}
	}
	return "", ""
}

// sources remembers what was read of each line of source.
type sources struct {
	mu    sync.Mutex
	lines map[pystack.Frame]*sourceLine
}

type sourceLine struct {
	// ready is closed when the statement is set.
	ready   chan struct{}
	overdue time.Time
	statement
}

// A statement is what the source says of a line.
type statement struct {
	// name is the call on it that waits, if there is one.
	name string
	wait Wait
	// locks says that it seems to wait for a lock or a queue of the rank's own.
	locks bool
	// reads says that it may wait for a tensor's value.
	reads bool
	blocks
}

// at reads a frame's line, as the process at dir sees the file. A file system that hangs
// may be why the job does, so a slow answer is not waited for, and inTime is then false.
func (s *sources) at(dir procfs.Dir, f pystack.Frame) (_ statement, inTime bool) {
	const maxLines, patience = 8192, 500 * time.Millisecond
	s.mu.Lock()
	line := s.lines[f]
	if line == nil {
		if s.lines == nil || len(s.lines) == maxLines {
			s.lines = map[pystack.Frame]*sourceLine{}
		}
		line = &sourceLine{ready: make(chan struct{}), overdue: time.Now().Add(patience)}
		s.lines[f] = line
		go func() {
			defer close(line.ready)
			from := "/cwd/"
			if path.IsAbs(f.File) {
				from = "/root"
			}
			if text := readLines(string(dir)+from+f.File, f.Line); text != nil {
				line.name, line.wait = waitingCall(text[len(text)-1])
				line.locks = locking().MatchString(text[len(text)-1])
				line.reads = reading().MatchString(text[len(text)-1])
				line.blocks = enclosingBlocks(text)
			}
		}()
	}
	s.mu.Unlock()
	select {
	case <-line.ready:
		return line.statement, true
	default:
	}
	select {
	case <-line.ready:
		return line.statement, true
	case <-time.After(time.Until(line.overdue)):
		return statement{}, false
	}
}

// readLines returns a file's first lines, or nil if it has fewer.
func readLines(file string, count int) (text []string) {
	const maxSize = 4 << 20
	for line := range strings.Lines(cmdline.ReadStart(file, maxSize)) {
		text = append(text, strings.TrimRight(line, "\r\n"))
		if len(text) == count {
			return text
		}
	}
	return nil
}
