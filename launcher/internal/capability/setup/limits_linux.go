package setup

import "golang.org/x/sys/unix"

// limitsOf asks about the shell itself, as a Go program raises its own limit on open
// files. It leaves out the limits on memory and time, which could end the agent.
func limitsOf(pid int) (limits []Limit) {
	for _, resource := range []int{unix.RLIMIT_NOFILE, unix.RLIMIT_STACK, unix.RLIMIT_CORE, unix.RLIMIT_MEMLOCK, unix.RLIMIT_NPROC} {
		var limit unix.Rlimit
		if unix.Prlimit(pid, resource, nil, &limit) == nil {
			limits = append(limits, Limit{resource, limit.Cur, limit.Max})
		}
	}
	return limits
}

func (l Limit) adopt() {
	// The agent may need more files than the usual limit, which its children get anyway.
	const usualFiles = 1024
	if l.Resource != unix.RLIMIT_NOFILE || l.Soft > usualFiles {
		_ = unix.Setrlimit(l.Resource, &unix.Rlimit{Cur: l.Soft, Max: l.Hard}) // the shell had no more rights
	}
}
