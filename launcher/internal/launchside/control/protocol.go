// Package control is both ends of "gorun job". A Server reads a job's events, keeps
// its record and answers on its port. A Command finds a record, asks the launcher,
// and prints the answer.
package control

import (
	"time"

	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A launcher that has nothing to say sends an empty reply every keepAlive. After
// silence without one, its client hangs up.
const (
	keepAlive = 3 * time.Second
	silence   = 5 * keepAlive
)

// A question is what one connection asks for.
type question string

const (
	askJob     question = "job"
	askRanks   question = "ranks"
	askStacks  question = "stacks"
	askTop     question = "top"
	askLogs    question = "logs"
	askEnd     question = "end"
	askSignal  question = "signal"
	askRestart question = "restart"
	// askRemove is answered from the files, by a proxy on a coordinator.
	askRemove question = "remove"
)

type request struct {
	Question question
	// Signal is a name, as numbers differ between systems.
	Signal string
	// From and Last are as for record.Log.Read. Follow goes on until the job ends.
	From, Last int64
	Follow     bool
}

// A reply is part of an answer. The last one has the Job.
type reply struct {
	Output *record.Chunk
	// Screen is one of top's screens.
	Screen string
	// Warning is one that the job gave while it carried out the request.
	Warning string

	Job     *record.Job
	Details record.Details
	// Text and JSON are the ranks' status or stacks.
	Text string
	JSON []byte
	// Done says that the launcher has carried out the request, and Refusal why not.
	Done    bool
	Refusal string
}
