package wire

import (
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/site"
)

// Version changes whenever an agent of the previous version would misread a message.
const Version = 1

// messages gives each type its number on the wire. Hello stays first in every
// version, so that any two versions can tell that they differ.
var messages = [...]any{
	Hello{}, ping{}, Watch{}, Reply{}, Quit{},
	Setup{}, Ready{}, netprobe.Request{}, netprobe.Result{}, Survey{}, hostinfo.Facts{},
	Start{}, Input{}, Output{}, Credit{}, Exit{}, Signal{}, Stop{}, Finish{},
	Rendezvous{}, PMI{}, Claim{}, Release{}, Exchange{}, Scratch{}, Sweep{}, Abandoned{}, Aborted{},
}

// Hello is an agent's first message.
type Hello struct {
	Version int
	// Names are what the host calls itself, the scheduler's name first.
	Names      []string
	Executable string
	Beacon     Beacon
}

type ping struct{}

// Watch is the launcher's first message.
type Watch struct {
	// Timeout is how long either side bears the other's silence.
	Timeout time.Duration
	// Rest is how many beats pass between heartbeats.
	Rest int
	// Window is how many bytes of Output may be on their way without Credit.
	Window int
	// Socket, if set, is where the agent listens for Claims.
	Socket string
}

// Reply answers a call that has no reply type of its own, or that failed.
type Reply struct {
	Data  []byte
	Error string
}

// Quit tells the agent to end every process and exit.
type Quit struct{}

// Setup describes the job, and is answered with Ready.
type Setup struct {
	JobID string
	Site  site.Request
	// Rendezvous starts a gloo.Relay, and a Layout a pmi.Server.
	Rendezvous bool
	PMI        *Layout
}

// Layout is what a pmi.Server needs to know of the job.
type Layout struct {
	Mapping         string
	Size, LocalSize int
}

// Ready is what a host found when it checked a Setup.
type Ready struct{ site.Report }

// Survey asks, after Setup, for hostinfo.Facts.
type Survey struct {
	// Mpirun is the job's, if it has one.
	Mpirun string
}

// Start starts processes. Each is answered with an Exit, sooner or later.
type Start struct {
	Layout    site.Layout
	Processes []Process
}

// Process is a rank or, if it has a Service, a helper such as mpirun.
type Process struct {
	// ID is the launcher's name for the process, and is never used twice.
	ID  int
	Env []string

	Slot  hostfile.Slot
	Stdin bool
	// Claim is the stand-in whose place the rank takes, or 0.
	Claim int

	Service []string
	// Bare keeps the host's own variables from a service that would spread them.
	Bare bool
	// Unset names variables that a service must not see.
	Unset []string
}

// Input is standard input for a process; no Data closes it. The Reply comes
// when the process has taken it.
type Input struct {
	ID   int
	Data []byte
}

// Output is what a process printed; no Data means that it will print no more.
type Output struct {
	ID     int
	Stderr bool
	Data   []byte
}

// Credit says that the launcher has passed on so many bytes of Output.
type Credit struct{ Bytes int }

// Exit says that a process ended. Its output may still be on its way.
type Exit struct {
	ID int
	// Status is the exit code, or 128 plus the number of the Signal.
	Status     int
	Signal     string
	PeakMemory int64
	// Error says why it could not be started.
	Error string
	// Stopped means that the agent had told it to end.
	Stopped bool
	// Abandoned means that its stand-in had been killed.
	Abandoned bool
	// OutOfMemory means that the host's OOM killer struck while it ran.
	OutOfMemory bool
}

// Signal, from the launcher, is for every rank. From an agent it says that the
// agent was told to end. Signals go by name, as their numbers vary by system.
type Signal struct{ Name string }

// Stop ends the ranks with these IDs, or all: TERM, then KILL after Grace.
type Stop struct {
	IDs   []int
	Grace time.Duration
	// Signalled says that a TERM ended the job, so a scheduler's may be on its way.
	Signalled bool
}

// Finish comes when no rank runs. The Reply comes when what they left behind
// has been ended and all their output sent.
type Finish struct{}

// Rendezvous passes between a gloo.Relay and the gloo.Store.
type Rendezvous struct{ Data []byte }

// PMI passes between a pmi.Server and the pmi.Hub.
type PMI struct{ Data []byte }

// Claim says that a stand-in waits at the agent, either for Rank to be run in
// its place or, as mpirun's remote shell, for Command to be run on Host.
type Claim struct {
	ID            int
	Rank          int
	Host, Command string
}

// Release lets a stand-in exit with Status or, with FilesOnly, close its descriptors.
type Release struct {
	Claim, Status int
	FilesOnly     bool
}

// Abandoned says that the stand-in of a running process was killed.
type Abandoned struct{ ID int }

// Aborted says that a rank asked another launcher's PMI server to end the job.
type Aborted struct {
	ID, Status int
	Why        string
}

// Exchange sends Data to a loopback port. The Reply holds the answer, up to its
// end or the Limit in bytes.
type Exchange struct {
	Port    int
	Data    []byte
	Limit   int
	Timeout time.Duration
}

// Scratch makes a directory that lasts as long as the agent. It holds the Files,
// by path, and the agent's executable as "gorun", since mpirun needs one path
// for all hosts.
type Scratch struct {
	Dir   string
	Files map[string]string
}

// Sweep kills what is left of a job whose agent and guard were both killed.
type Sweep struct{ JobID string }
