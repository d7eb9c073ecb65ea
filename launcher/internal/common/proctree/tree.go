// Package proctree owns a process's descendants: it starts them, reaps them,
// finds them wherever they have moved, and ends them. It needs no cgroups.
package proctree

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// Spec describes a process to start, in a session of its own.
type Spec struct {
	Path      string
	Args, Env []string
	Dir       string
	// Files are its descriptors by number; nil entries are closed.
	Files []*os.File
	// CPUs, if any, are the only ones that it may run on.
	CPUs []int
	// Outlive lets it run on after this process has died. Otherwise the kernel kills it then.
	Outlive bool
}

// Status is how a process ended.
type Status struct {
	// Code is the exit code, or 128 plus the number of the Signal.
	Code       int
	Signal     string
	PeakMemory int64
}

// Process is a descendant and its process group.
type Process struct{ PID, Parent, Group int }

// Tree reaps every child of this process. So a process has only one at a time, and
// uses os/exec only within WithoutReaping.
type Tree struct {
	children chan os.Signal
	forks    chan func()
	reaping  sync.WaitGroup

	mu     sync.Mutex
	exited map[int]func(Status)
	// early holds the children that were reaped while a Start had yet to learn its
	// pid. It is nil at other times.
	early map[int]Status
	// started is kept only where orphans are not adopted.
	started []int
}

// New makes this process adopt its orphaned descendants, daemons included.
func New() *Tree {
	adoptOrphans()
	t := &Tree{exited: map[int]func(Status){}, forks: make(chan func()), children: make(chan os.Signal, 1)}
	signal.Notify(t.children, syscall.SIGCHLD)
	t.reaping.Go(func() {
		for range t.children {
			t.reap()
		}
	})
	go func() {
		// A child inherits its CPUs from the thread that forks it, and is killed
		// when that thread ends.
		runtime.LockOSThread()
		for fork := range t.forks {
			fork()
		}
	}()
	return t
}

// Close stops reaping. No Start may be under way, or follow.
func (t *Tree) Close() {
	signal.Stop(t.children)
	close(t.children)
	close(t.forks)
	t.reaping.Wait()
}

// Start starts a process, and calls exited, which must not block, when it has
// ended. It waits for as long as a stalled file system holds up the program, and
// the other methods work meanwhile.
func (t *Tree) Start(spec Spec, exited func(Status)) (pid int, err error) {
	files := make([]uintptr, len(spec.Files))
	for i, f := range spec.Files {
		files[i] = f.Fd()
	}
	attr := &syscall.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: files, Sys: sysAttr(spec.Outlive)}
	done := make(chan struct{})
	t.forks <- func() {
		defer close(done)
		t.mu.Lock()
		t.early = map[int]Status{}
		t.mu.Unlock()
		err = onCPUs(spec.CPUs, func() (err error) {
			pid, err = syscall.ForkExec(spec.Path, spec.Args, attr)
			return err
		})
		t.mu.Lock()
		defer t.mu.Unlock()
		if status, ended := t.early[pid]; ended {
			exited(status)
		} else if err == nil {
			t.exited[pid] = exited
		}
		t.early = nil
		if err == nil && !adopts {
			t.started = append(t.started, pid)
		}
	}
	<-done
	runtime.KeepAlive(spec.Files)
	return pid, err
}

// mayReap is held for reading by whoever reaps, and for writing by WithoutReaping.
var mayReap sync.RWMutex

// WithoutReaping calls run, which may use os/exec. A Tree would otherwise take the status that
// os/exec waits for. The Tree reports its own children's exits only after run has returned.
func WithoutReaping(run func()) {
	defer func() { _ = syscall.Kill(os.Getpid(), syscall.SIGCHLD) }() // A process may always signal itself.
	mayReap.Lock()
	defer mayReap.Unlock()
	run()
}

// reap collects the children that have ended, and reports whether any may remain.
func (t *Tree) reap() bool {
	if !mayReap.TryRLock() {
		return true
	}
	defer mayReap.RUnlock()
	for {
		var ws syscall.WaitStatus
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &ws, syscall.WNOHANG, &usage)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return err == nil
		}
		status := Status{Code: ws.ExitStatus(), PeakMemory: usage.Maxrss * maxRSSUnit}
		if ws.Signaled() {
			status.Code, status.Signal = 128+int(ws.Signal()), SignalName(ws.Signal())
		}
		t.mu.Lock()
		exited := t.exited[pid]
		delete(t.exited, pid)
		if exited == nil && t.early != nil {
			t.early[pid] = status
		}
		t.mu.Unlock()
		if exited != nil {
			exited(status)
		}
	}
}

// Signal signals a process or, if pid is negative, a group.
func (t *Tree) Signal(pid int, sig syscall.Signal) {
	_ = syscall.Kill(pid, sig) // it may have just ended
}

// Descendants lists this process's descendants, except the spared processes and their own
// descendants.
func (t *Tree) Descendants(spared []int) []Process {
	if !t.reap() && adopts {
		return nil
	}
	t.mu.Lock()
	started := slices.Clone(t.started)
	t.mu.Unlock()
	children := map[int][]Process{}
	for _, p := range processes() {
		if !adopts && p.Parent == 1 && slices.Contains(started, p.Group) {
			p.Parent = os.Getpid()
		}
		if !slices.Contains(spared, p.PID) {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
		delete(children, found[i].PID)
	}
	return found
}

// Kill kills whatever list returns until it returns nothing, as a process may
// fork while it is being killed. It returns the processes that are still there after 5 s, such as
// those stuck in a driver.
func Kill(list func() []Process) []Process {
	const timeout = 5 * time.Second
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		left := list()
		if len(left) == 0 || time.Now().After(deadline) {
			return left
		}
		for _, p := range left {
			_ = syscall.Kill(p.PID, syscall.SIGKILL) // the next list tells
		}
		time.Sleep(pause)
	}
}

// Marked lists the processes that were started with this NAME=value.
func Marked(variable string) []Process {
	return slices.DeleteFunc(processes(), func(p Process) bool { return !slices.Contains(procfs.Process(p.PID).Environ(), variable) })
}

// Held returns those of the files that one of these processes has open or mapped.
func Held(files []string, by []Process) (held []string) {
	for _, p := range by {
		// A file is opened, mapped and then closed, so this order cannot miss it.
		dir := procfs.Process(p.PID)
		names := strings.Join(dir.OpenFiles(), "\n") + "\n"
		names += dir.ReadAll("maps")
		for _, file := range files {
			if !slices.Contains(held, file) && strings.Contains(names, file+"\n") {
				held = append(held, file)
			}
		}
		if len(held) == len(files) {
			break
		}
	}
	return held
}

// WithDescriptor calls f with a file's or a socket's descriptor, or fails if that is closed.
// Unlike File.Fd, it does not make the descriptor block for all who share it.
func WithDescriptor(file syscall.Conn, f func(fd int)) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { f(int(fd)) })
}

// SocketPair returns two connected sockets: one to keep, and one for Spec.Files.
func SocketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	_ = syscall.SetNonblock(fds[0], true) // only saves a thread
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}
