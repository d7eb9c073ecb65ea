// Package event carries what happens in a job to those who read it: the console,
// the log files, the report and Go callers. A reader can slow the ranks' output,
// and can change nothing else about the job.
package event

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// An Event is one of this package's types. Readers share it, and must not change it.
type Event any

// StateChanged says that the job has entered a state of package run.
type StateChanged struct {
	Attempt int
	State   string
}

// Source is one rank's process. Its Slot is the one that it started with.
type Source struct {
	// ID is never used twice in a job.
	ID      int
	Attempt int
	Slot    hostfile.Slot
	// Service is set for a service's output, and names it. Its Slot then has only the Host.
	Service string
}

// RankStarting comes before all other events of a rank.
type RankStarting struct{ Source *Source }

// RankStarted says that a rank's process exists. Its first output may come sooner.
type RankStarted struct {
	Source *Source
	PID    int
}

// RankEnded says what became of a rank. Its last output may come later.
type RankEnded struct {
	Source *Source
	Rank   outcome.Rank
}

// Output is bytes that a rank printed, cut anywhere.
type Output struct {
	Source *Source
	Stderr bool
	Data   []byte
}

// OutputEnded says that a rank will print no more.
type OutputEnded struct{ Source *Source }

// Keyboard says that a rank has the keyboard of the user's terminal, or with no Source that
// none is reading it.
type Keyboard struct {
	Source *Source
	// Prompt is its unfinished line, if it has one.
	Prompt string
	// Editing says that it reads single keys. Moved says that the user may have expected
	// another rank to get them.
	Editing, Moved bool
}

// Typed is a line that the user's terminal has echoed.
type Typed struct{ Line string }

// ToolOutput is whole lines that mpirun, srun or the like printed.
type ToolOutput struct{ Text string }

// Message is one of gorun's own.
type Message struct {
	Level zerolog.Level
	Text  string
}

// Waiting says what the job has been waiting for since some time. It is repeated
// a few times a second, and then once with no text.
type Waiting struct {
	What  string
	Since time.Time
}

// StoodStill says that the job seems to hang. A Message shows the Notice.
type StoodStill struct{ Notice string }

// AttemptEnded is an attempt's verdict.
type AttemptEnded struct {
	Attempt *outcome.Attempt
	// Fallback says that the attempt ran the plan's fallback.
	Fallback bool
	// Last says that the job is over.
	Last bool
}

// Dropped stands where a reader missed events, as it was too far behind.
type Dropped struct{}

// weigh returns roughly how much memory an event holds, and whether it is output.
func weigh(e Event) (bytes int, output bool) {
	const overhead = 128
	switch e := e.(type) {
	case Output:
		return overhead + len(e.Data), true
	case ToolOutput:
		return overhead + len(e.Text), true
	case Message:
		return overhead + len(e.Text), false
	case AttemptEnded:
		return overhead * (1 + len(e.Attempt.Ranks)), false
	}
	return overhead, false
}
