package proctree

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// SchedulerLag is how much later than the launcher a scheduler's signal may reach a host.
const SchedulerLag = 3 * time.Second

var jobSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// JobSignals returns the signals that stop a job or are passed to its ranks,
// except those that were ignored when this process started, as under nohup.
func JobSignals() []os.Signal {
	return slices.DeleteFunc(slices.Clone(jobSignals), signal.Ignored)
}

// Stops reports whether a signal is one of those that stop a job.
func Stops(sig syscall.Signal) bool {
	return slices.Contains(jobSignals, os.Signal(sig)) && !ForRanks(sig)
}

// ForRanks reports whether one of JobSignals is passed on, and stops nothing.
func ForRanks(sig syscall.Signal) bool {
	return sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2
}

// SignalName returns a name such as "SIGKILL".
func SignalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return sig.String()
}
