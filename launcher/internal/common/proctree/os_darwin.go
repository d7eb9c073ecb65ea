package proctree

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// macOS hands orphans to launchd, so only those that stay in a process group of
// ours can be found.
const (
	adopts     = false
	maxRSSUnit = 1
)

func adoptOrphans() {}

func sysAttr(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// Rename does nothing, as macOS names a process after its file.
func Rename(string) {}

// CPUs returns nil, as macOS has no CPU affinity.
func CPUs() []int { return nil }

func onCPUs(_ []int, f func() error) error { return f() }

func processes() []Process {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]Process, len(infos))
	for i, info := range infos {
		all[i] = Process{PID: int(info.Proc.P_pid), Parent: int(info.Eproc.Ppid), Group: int(info.Eproc.Pgid)}
	}
	return all
}

// Unread returns how many bytes wait in a pipe.
func Unread(fd int) int {
	const fionread = 0x4004667f // which package unix lacks
	n, _ := unix.IoctlGetInt(fd, fionread)
	return n
}

// Widen does nothing, as a pipe's size cannot be set here.
func Widen(int) {}
