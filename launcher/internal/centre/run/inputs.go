package run

import (
	"syscall"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// An Input is one of the types in this file: something that a Run is told.
// Times in them are by the launcher's clock.
type Input any

// From the launcher's own process.
type (
	// Begin comes first.
	Begin struct{}
	// Tick comes every TickInterval. Active says that a rank has printed since the
	// last one, or that its output is waiting for a reader.
	Tick struct{ Active bool }
	// Signalled is a signal to gorun.
	Signalled struct{ Signal syscall.Signal }
	// Cancelled is the end of a Go caller's context. It acts as TERM does.
	Cancelled struct{ Why string }
	// Overruled ends the job for a reason found outside it. Unlike a signal, it leaves
	// the readers all the time that they need. With Kill the ranks get no grace.
	Overruled struct {
		Status int
		Why    string
		Kill   bool
	}
	// RestartAsked is the user's wish to have all ranks started again. It is ignored
	// unless Run.MayRestart allows it.
	RestartAsked struct{}
	// OutputFailed is an error in writing the ranks' output to the console.
	OutputFailed struct{ Err error }
)

// Answers to orders.
type (
	// Prepared answers Prepare with the ranks' places, which a tool may have changed.
	Prepared struct{ Slots []hostfile.Slot }
	// NotPrepared answers Prepare, or the first run of Discover.
	NotPrepared struct {
		Why string
		// Unreachable names the hosts that were themselves at fault.
		Unreachable []string
		// ToolFailed says that the hosts were ready, and the mpirun was not.
		ToolFailed bool
		// Unhealthy says that the Unreachable hosts failed the health check, and CutOff that
		// they failed the network test.
		Unhealthy, CutOff bool
	}
	// Examined answers Examine.
	Examined struct {
		// Attempt repeats the order's, as an answer may be late.
		Attempt int
		// Text has lines for the summary, each with a newline in front.
		Text string
		// Seen says what each running rank was doing, by id.
		Seen map[int]outcome.Sighting
	}
	// Cleared answers Clear. No input about that generation follows it.
	Cleared struct {
		// Last holds what each rank printed last, by id.
		Last map[int]LastWords
		// SchedulerSaid is what the scheduler's tools printed meanwhile, as the end
		// of a message.
		SchedulerSaid string
		// Conditions are by host, if Clear asked for them.
		Conditions map[string]outcome.Condition
		Services   []outcome.Service
	}
	// Closed answers Close.
	Closed struct{}
	// Flushed answers Flush. Whole says that the console has had all output.
	Flushed struct{ Last, Whole bool }
)

// LastWords is the end of what a rank printed.
type LastWords struct {
	Line string
	// Stderr and Stdout are filled only for an attempt that has failed.
	Stderr []string
	Stdout tail.Stdout
}

// From the hosts. An ID is one that StartRanks gave. Stderr is all of that rank's
// last lines until then, however far behind the console is.
type (
	// RankStarted says that a rank's process exists.
	RankStarted struct{ ID, PID int }
	// RankExited comes once for each rank, unless its host goes first. It may overtake
	// RankStarted, which a host sends once all its ranks have started.
	RankExited struct {
		ID, PID int
		At      time.Time
		// Status is the exit code, or 128 plus the number of the Signal.
		Status int
		Signal string
		// Error says why it could not be started.
		Error string
		// Stopped says that it had been told to end, and Abandoned that its stand-in
		// had been killed.
		Stopped, Abandoned bool
		OutOfMemory        bool
		PeakMemory         int64
		Stderr             []string
		Stdout             tail.Stdout
		// Victim says that it only lost a peer, where Stderr is withheld and cannot show that.
		Victim bool
	}
	// RankAborted is a rank that ended the job through PMI. It may still be running.
	RankAborted struct {
		ID     int
		At     time.Time
		Abort  outcome.Abort
		Stderr []string
		Stdout tail.Stdout
	}
	// StandInKilled says that the stand-in of a running rank has gone.
	StandInKilled struct {
		ID int
		At time.Time
	}
	// ToolExited is the exit of the tool that started the stand-ins.
	ToolExited struct {
		At   time.Time
		Exit outcome.ToolExit
	}
	// ServiceFailed is a service that has ended unasked, or cannot get ready. At is zero for now.
	ServiceFailed struct {
		At      time.Time
		Service outcome.Service
	}
	// HostGone is an agent that went without being told to.
	HostGone struct{ Loss outcome.Loss }
	// HostChecked is news of a spare. Why is empty if it can take ranks.
	HostChecked struct{ Host, Why string }
	// AgentSignalled is an agent that someone else has told to end.
	AgentSignalled struct{ Signal outcome.AgentSignal }
)

// Only in an elastic job.
type (
	// Discovered answers each run of Discover that worked.
	Discovered struct{ Hosts []hostfile.Host }
	// Joined answers Join. Why is empty if the host can take ranks.
	Joined struct {
		Host   string
		Ticket int
		Why    string
		// JobAtFault says that the host answered, but lacks the program or the like.
		JobAtFault bool
	}
	// WorkerReady is a worker that asks for its next rank.
	WorkerReady struct{ Worker gloo.Worker }
	// WorkerRegistered is a worker that listens for notices.
	WorkerRegistered struct {
		Worker  gloo.Worker
		Service gloo.Service
	}
)
