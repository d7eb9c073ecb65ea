package run

import (
	"syscall"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
)

// An Order is one of the types in this file: something that a Run wants done.
// Orders are carried out in sequence, and none of them waits.
type Order any

type (
	// Open begins a generation. The one before it has been cleared.
	Open struct {
		Attempt int
		// Fallback says that it runs the plan's fallback.
		Fallback bool
		// Asked says that the user asked for this restart.
		Asked bool
	}
	// Prepare gets the hosts of Slots ready to start those ranks. Hosts are all that
	// the attempt may use. An agent that is there already is kept.
	Prepare struct {
		Hosts []hostfile.Host
		Slots []hostfile.Slot
		// Apart get ready too, and are not among Hosts.
		Apart []hostfile.Host
	}
	// StartRanks starts Ranks, in a job whose places are now Slots.
	StartRanks struct {
		Slots []hostfile.Slot
		Ranks []*event.Source
		// Spares are then logged in and checked, unless they have been.
		Spares []hostfile.Host
	}
	// StopRanks sends TERM, and KILL after Grace, to the ranks with these IDs or to
	// all. Their output no longer waits for its readers.
	StopRanks struct {
		IDs   []int
		Grace time.Duration
		// Signal, if set, is sent in place of TERM.
		Signal syscall.Signal
		// Signalled says that a signal ended the job, so a scheduler's may be on its way.
		Signalled bool
	}
	// SignalRanks passes a signal to every rank.
	SignalRanks struct {
		Signal syscall.Signal
		// Direct says that it is gorun's own, so no scheduler is sending it too.
		Direct bool
	}
	// Examine asks what the running ranks are doing. Overdue says that the reason is a
	// time-out of gorun's, and not another rank's failure.
	Examine struct {
		Attempt int
		Overdue bool
	}
	// Clear ends a generation in which no rank runs any more. It ends whatever is
	// still starting and whatever the ranks left behind, and collects their output.
	Clear struct {
		// Failed says that the attempt has failed. Explained says that a tool's exit status
		// could add nothing to the reason.
		Failed, Explained bool
		// Look asks for the hosts' conditions, once their GPUs are free again.
		Look bool
		// Recheck are spares whose checks the answer waits for, briefly.
		Recheck []hostfile.Host
	}
	// Drop lets a host go, with any rank still on it, which gets Grace. No further
	// input comes from that agent.
	Drop struct {
		Host  string
		Grace time.Duration
	}
	// HangUp closes the connections to these hosts or to all, without waiting for
	// their agents, which then end what they can.
	HangUp struct{ Hosts []string }
	// Close ends every agent.
	Close struct{}
	// Flush waits until the readers have taken every event. Its answer repeats Last.
	Flush struct{ Last bool }
	// Cut drops the output that the readers have not yet taken, and is answered at
	// once, as Flush would be.
	Cut struct{}
	// Publish gives an event to its readers.
	Publish struct{ Event event.Event }
)

// Only in an elastic job.
type (
	// Discover runs the discovery script, over and over until Clear.
	Discover struct{}
	// Join gets one more host ready to start ranks.
	Join struct {
		Host   hostfile.Host
		Ticket int
	}
	// Regroup empties the rendezvous for a new round of Slots, and gives the
	// workers that stay their new places.
	Regroup struct {
		Slots []hostfile.Slot
		Keep  []Kept
	}
	// Kept is a rank that stays, and its new place.
	Kept struct {
		ID   int
		Slot hostfile.Slot
	}
	// DismissWorker tells a worker that it has no rank in the next round.
	DismissWorker struct{ Worker gloo.Worker }
	// Notify tells rank 0 that the hosts have changed.
	Notify struct{ Notice gloo.Notice }
)

// Final reports whether the attempt has succeeded, so that no other can follow.
func (c Clear) Final() bool { return !c.Failed && !c.Explained }
