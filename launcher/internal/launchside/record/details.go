package record

import (
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// Details are what "gorun job status" shows beyond a Job. They hold no variable's value.
type Details struct {
	// Gorun is the version that ran the job.
	Gorun string `json:"gorun,omitempty"`
	// Invocation is the command line as it was typed in TypedIn, with a mark for each variable's value.
	Invocation []string `json:"invocation,omitempty"`
	TypedIn    string   `json:"typed_in,omitempty"`
	// Variables are the names of those that were set for the ranks.
	Variables []string `json:"variables,omitempty"`
	Git       Git      `json:"git,omitzero"`
	// Attempts has the first and the latest of those that have ended.
	Attempts []Attempt `json:"attempts,omitempty"`
	// Services are those of the latest attempt that has started any.
	Services []outcome.Service `json:"services,omitempty"`
	// Summary is gorun's closing message.
	Summary string `json:"summary,omitempty"`
	// Console is the file to which gorun's stdout went, if it was one.
	Console   string              `json:"console,omitempty"`
	LogDir    string              `json:"log_directory,omitempty"`
	Report    string              `json:"report,omitempty"`
	Snapshots []snapshot.Location `json:"snapshots,omitempty"`
}

// Git describes the work tree in which a job was started.
type Git struct {
	Commit string `json:"commit"`
	// Changed says that a tracked file differed from the commit. It is nil if git did not say.
	Changed *bool `json:"changed"`
}

// Attempt is how one start of the ranks ended.
type Attempt struct {
	Number   int       `json:"attempt"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended"`
	Hosts    string    `json:"hosts"`
	Outcome  string    `json:"outcome"`
	ExitCode int       `json:"exit_code"`
	Message  string    `json:"message,omitempty"`
	// Error is the exception of the rank to blame, or else its last line on stderr.
	Error string `json:"error,omitempty"`
}

// Look is the form in which a job's output was to be shown.
type Look struct {
	Prefix     *string `json:"prefix,omitempty"`
	Timestamps bool    `json:"timestamps,omitempty"`
	ShowRanks  string  `json:"show_ranks,omitempty"`
}
