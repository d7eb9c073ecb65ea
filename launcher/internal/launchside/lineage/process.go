// Package lineage identifies processes in a way that can be stored. It tells whether a
// recorded process still runs, and which scripts this process is a part of.
package lineage

import (
	"errors"
	"os"
	"sync"
	"syscall"
)

// A Process names one process for all time, whereas a pid is used again.
type Process struct {
	// Space names the boot of the machine, and the namespace in which PID counts.
	Space string `json:"space"`
	PID   int    `json:"pid"`
	// Start is when the process began, in the kernel's own units.
	Start uint64 `json:"start"`
}

// status is what the kernel says of a process.
type status struct {
	start           uint64
	parent, session int
	zombie          bool
	// interactive is set for a process that has a terminal and ignores Ctrl-Z, as a shell
	// with a prompt does.
	interactive bool
}

// space is empty where the system does not say, as when /proc is not mounted.
var space = sync.OnceValue(readSpace)

// Self returns this process, or the zero Process if the system cannot name it.
func Self() Process {
	s, err := readStatus(os.Getpid())
	if err != nil || space() == "" {
		return Process{}
	}
	return Process{space(), os.Getpid(), s.start}
}

// Runs reports whether the process still runs. That is known only on its own machine,
// and in its own PID namespace.
func (p Process) Runs() (runs, known bool) {
	if p.Space == "" || p.Space != space() {
		return false, false
	}
	s, err := readStatus(p.PID)
	if err != nil {
		return false, !Exists(p.PID)
	}
	return s.start == p.Start && !s.zombie, true
}

// Exists reports whether any process has this pid here.
func Exists(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }
