package lineage

import (
	"os"
	"slices"
)

// An Origin says where a command was given.
type Origin struct {
	// SchedulerJob is the id of the scheduler's job that it is a part of, if any.
	SchedulerJob string `json:"scheduler_job,omitempty"`
	// Processes has the command's own process, then its parent, and so on up to the
	// leader of its session. The first counts because a shell may replace itself with
	// its last command.
	Processes []Process `json:"processes,omitempty"`

	// Typed is how many of Processes are an interactive shell, or above one.
	Typed int `json:"-"`
}

// Here returns the origin of this process.
func Here(environ []string) Origin {
	o := Origin{SchedulerJob: BatchOf(environ).ID}
	pid, session := os.Getpid(), 0
	for pid > 0 && space() != "" {
		s, err := readStatus(pid)
		first := o.Processes == nil
		if err != nil || !first && s.session != session {
			break
		}
		o.Processes = append(o.Processes, Process{space(), pid, s.start})
		if o.Typed > 0 || !first && s.interactive {
			o.Typed++
		}
		pid, session = s.parent, s.session
	}
	return o
}

// Script returns the part of an origin from Here that is scripts. It leaves out an
// interactive shell and all that is above it, since one shell serves many unrelated
// commands. The same goes for an allocation in which such a shell runs.
func (o Origin) Script() Origin {
	if o.Typed > 0 {
		return Origin{Processes: o.Processes[:len(o.Processes)-o.Typed]}
	}
	return o
}

// Distance says how closely another command is related to this one. It counts the
// steps up to their nearest common ancestor. Commands that share only a scheduler's job
// are one step further than any of those.
func (o Origin) Distance(other Origin) (steps int, related bool) {
	if o.SchedulerJob != "" && o.SchedulerJob != other.SchedulerJob {
		return 0, false
	}
	for i, p := range o.Processes {
		if slices.Contains(other.Processes, p) {
			return i, true
		}
	}
	return len(o.Processes), o.SchedulerJob != ""
}
