package inspect

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// A look is one goroutine's reading of a rank.
type look struct {
	*subject
	sources *sources
	family  func() family
	// afresh asks again of programs that were not Python a moment ago.
	afresh bool
}

// interpreter is the Python of one process, or why it has none.
type interpreter struct {
	python *pystack.Process
	err    error
	// exe and opened tell when to try again after an error.
	exe    string
	opened time.Time
	// jax says that it had loaded JAX when that was last sought.
	jax       bool
	jaxSought time.Time
	// gpu says that it has been seen to use a GPU.
	gpu bool
}

// usesGPU reports whether a process has mapped NVIDIA's or AMD's driver. It may do so at any
// time, so only a yes is remembered.
func (l *look) usesGPU(pid int) bool {
	in := l.interpreters[pid]
	if !in.gpu {
		regions := procfs.Process(pid).ReadAll("maps")
		in.gpu = strings.Contains(regions, "/dev/nvidia") || strings.Contains(regions, "/dev/kfd")
		l.interpreters[pid] = in
	}
	return in.gpu
}

// python returns up to limit Python threads of a process.
func (l *look) python(pid, limit int) ([]pystack.Thread, error) {
	// A program may load libpython at any time, but finding out is not cheap.
	const retryAfter = 30 * time.Second
	in := l.interpreters[pid]
	if in.python != nil {
		threads, err := in.python.Threads(limit)
		if !errors.Is(err, pystack.ErrGone) {
			return threads, err
		}
		in.python.Close()
		in = interpreter{}
	}
	if exe := procfs.Process(pid).Link("exe"); l.afresh || exe != in.exe || time.Since(in.opened) > retryAfter {
		l.forgetEnded()
		in = interpreter{exe: exe, opened: time.Now()}
		in.python, in.err = pystack.Open(pid)
		l.interpreters[pid] = in
	}
	if in.err != nil {
		return nil, in.err
	}
	return in.python.Threads(limit)
}

// forgetEnded keeps the list from growing as data loaders come and go.
func (l *look) forgetEnded() {
	for pid, in := range l.interpreters {
		if errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			if in.python != nil {
				in.python.Close()
			}
			delete(l.interpreters, pid)
		}
	}
}

// unread explains an error from python.
func unread(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, fs.ErrPermission):
		if scope := strings.TrimSpace(procfs.Root.Read("sys/kernel/yama/ptrace_scope")); scope > "1" {
			return "the system forbids reading it: kernel.yama.ptrace_scope is " + scope
		}
		return "the system forbids reading it, as it does for a program that is setuid, not dumpable or another user's"
	case errors.Is(err, fs.ErrNotExist):
		return pystack.ErrGone.Error()
	}
	return printable(err.Error())
}
