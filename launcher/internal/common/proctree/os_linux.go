package proctree

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

const (
	adopts     = true
	maxRSSUnit = 1024
)

func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // in every kernel from 3.4
}

func sysAttr(outlive bool) *syscall.SysProcAttr {
	if outlive {
		return &syscall.SysProcAttr{Setsid: true}
	}
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

// Rename changes the name by which ps and pkill know this process.
func Rename(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // it works under any name
}

// CPUs lists the CPUs that this process may run on.
func CPUs() []int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return nil
	}
	var cpus []int
	for cpu, n := 0, set.Count(); len(cpus) < n; cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// onCPUs runs f with the calling thread confined to cpus.
func onCPUs(cpus []int, f func() error) error {
	if len(cpus) == 0 {
		return f()
	}
	var before, set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return fmt.Errorf("reading the CPU affinity: %w", err)
	}
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("binding to CPUs %v: %w", cpus, err)
	}
	defer func() { _ = unix.SchedSetaffinity(0, &before) }()
	return f()
}

func processes() []Process {
	var all []Process
	for _, pid := range procfs.Root.Numbers("") {
		if s := procfs.Process(pid).Stat(); s.State != 0 {
			all = append(all, Process{PID: pid, Parent: s.Parent, Group: s.Group})
		}
	}
	return all
}

// Unread returns how many bytes wait in a pipe.
func Unread(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // which is FIONREAD, and works on any pipe
	return int(n)
}

// WidePipe is the most that Linux lets a user's pipe hold, by default.
const WidePipe = 1 << 20

// Widen makes a pipe hold WidePipe bytes. One that stays smaller is only slower.
func Widen(fd int) {
	if size, _ := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); size < WidePipe {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, WidePipe)
	}
}
