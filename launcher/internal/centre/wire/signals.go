package wire

import "time"

// Signal, from the launcher, is for every rank. From an agent it says that the
// agent was told to end. Signals go by name, as their numbers vary by system.
type Signal struct {
	Name string
	// Direct says that it is the launcher's own. The ranks get it at once, and are
	// not taken to have been stopped.
	Direct bool
}

// Stop ends the processes with these IDs, or all ranks: TERM, then KILL after Grace.
type Stop struct {
	IDs   []int
	Grace time.Duration
	// Signal, if set, names the one that is sent in place of TERM.
	Signal string
	// Signalled says that a signal ended the job, so a scheduler's may be on its way.
	Signalled bool
}
