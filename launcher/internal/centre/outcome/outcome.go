// Package outcome owns how a job ended: the facts that were recorded, which of
// them is to blame, the closing summary, and the report. It holds plain data, and
// touches no process and no clock.
package outcome

import (
	"syscall"
	"time"
)

// Kind is a way for an attempt to end.
type Kind string

// The kinds. They are part of the report's format.
const (
	Succeeded      Kind = "succeeded"
	RankFailed     Kind = "rank failed"
	ServiceFailed  Kind = "service failed"
	HostLost       Kind = "host lost"
	LauncherFailed Kind = "launcher failed" // mpirun, srun or jsrun
	NotStarted     Kind = "not started"
	Interrupted    Kind = "interrupted"
	TimedOut       Kind = "timed out"
	Stalled        Kind = "stalled"
	OutputFailed   Kind = "output failed"
	ElasticFailed  Kind = "elastic job failed"
	Restarted      Kind = "restarted" // at the user's request
	ForRequeue     Kind = "stopped for requeue"
)

// State is what became of a rank.
type State string

// The states. They are part of the report's format.
const (
	Starting State = "starting" // a service that is not ready yet
	Running  State = "running"
	Finished State = "succeeded"
	Failed   State = "failed"
	Stopped  State = "stopped" // by gorun
	Lost     State = "lost"    // with its host
)

// Rank is one process of an attempt.
type Rank struct {
	Rank      int    `json:"rank"`
	LocalRank int    `json:"local_rank"`
	Host      string `json:"host"`
	State     State  `json:"status"`
	// ExitCode is 128 plus the number of the Signal, if there is one.
	ExitCode   *int      `json:"exit_code"`
	Signal     *string   `json:"signal"`
	Started    time.Time `json:"started"`
	Ended      time.Time `json:"ended,omitzero"`
	PeakMemory int64     `json:"peak_memory_bytes"`
	LastLine   string    `json:"last_line"`

	OutOfMemory bool  `json:"-"`
	Words       Words `json:"-"`
	// Seen is what it was doing after another rank had lost a peer, or nil.
	Seen *Sighting `json:"-"`
}

// Exited describes how the rank exited, reading on from "rank 3 on a".
func (r *Rank) Exited() string {
	if r.Signal == nil {
		return Exited(*r.ExitCode, "")
	}
	return Exited(*r.ExitCode, *r.Signal)
}

// Ending is why an attempt ended.
type Ending struct {
	Kind Kind
	// Status is what gorun should exit with.
	Status int
	// Message is empty where there is nothing to say. With a Rank it reads on
	// from "rank 3 on a".
	Message string
	Host    string
	Rank    *Rank
	Service *Service
	// Secondary says that it looks like the effect of something that gorun has not
	// seen, and may yet see.
	Secondary bool
	// Cause is set by FindCause, or is nil.
	Cause *Cause
}

// victim reports whether it is the failure of a rank that had lost a peer.
func (e *Ending) victim() bool { return e.Rank != nil && e.Rank.Victim() }

// MayHaveWaited reports whether it is the failure of a rank that lost a peer, or that may
// have been waiting for one. The other ranks should then be read before they are stopped.
func (e *Ending) MayHaveWaited() bool { return e.victim() || e.Rank != nil && e.Rank.Words.gaveUp() }

// Attempt is one start of a job's ranks.
type Attempt struct {
	Number         int
	Started, Ended time.Time
	Ranks          []*Rank
	Services       []Service
	// Ending is nil after a success.
	Ending *Ending
	Phases Phases
	// LeftOut are hosts of earlier attempts that it did without.
	LeftOut []Absence
	// Conditions are what the agents saw after it failed, by host.
	Conditions map[string]Condition
	// Stacks says where the surviving ranks were, in lines that each start with a newline.
	Stacks string
	// Remark is what earlier attempts say about its failure.
	Remark string
	// Warned is the signal that told its ranks of the job's end, or 0. It was sent WarnedAt.
	Warned   syscall.Signal
	WarnedAt time.Time
}

// Status is what gorun exits with after this attempt.
func (a *Attempt) Status() int {
	if a.Ending == nil {
		return 0
	}
	return a.Ending.Status
}
