package wire

import (
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// Version changes whenever an agent of the previous version would misread a message.
const Version = 7

var _ = Register(
	ping{}, Settings{}, Beacon{}, Reply{}, Quit{}, Progress{}, Idle{},
	Setup{}, site.Report{}, ClaimPort{}, netprobe.Request{}, netprobe.Result{}, site.Question{}, site.Answer{},
	Start{}, Started{}, Input{}, InputTaken{}, Output{}, Credit{}, Exit{}, Signal{}, Stop{}, Finish{}, Quiet{},
	Rendezvous{}, PMI{}, Aborted{}, Exchange{}, Sweep{},
	Scratch{}, RunTool{}, EndTools{}, Listen{}, Claim{}, Release{}, Abandoned{},
)

// Hello is an agent's first message.
type Hello struct {
	Version int
	// Messages is a checksum of the types that the build has registered.
	Messages uint32
	// Names are what the host calls itself, the scheduler's name first.
	Names []string
}

type ping struct{}

// Settings is the launcher's first message.
type Settings struct {
	// Timeout is how long either side waits for the other to be heard.
	Timeout time.Duration
	// Rest is how many beats pass between heartbeats.
	Rest int
	// Window is how many bytes of Output may be on their way without Credit.
	Window int
	// Grace is how long ranks that a scheduler has signalled may outlive the launcher.
	Grace time.Duration
	// Beacon asks the agent to open a Beacon, and to send its address. An agent on the launcher's machine
	// needs none, and so opens no port.
	Beacon bool
	// JobID is the job's. Mark is this agent's alone, and is in the environment of
	// all that it starts.
	JobID, Mark string
}

// Reply answers a call that has no reply type of its own, or that failed.
type Reply struct {
	Data  []byte
	Error string
}

// Quit tells the agent to end every process and exit.
type Quit struct{}

// Progress is the latest line that an agent's slow work has printed.
type Progress struct{ Doing, Printed string }

// Idle tells an agent that the next generation is not on its host.
type Idle struct{}

// Setup begins a generation, and is answered with a site.Report. The generation
// before it has had its Finish, and its EndTools if it had tools.
type Setup struct{ site.Request }

// ClaimPort has the agent claim a port that the user chose, for the rest of the job.
type ClaimPort struct{ Port int }

// Start starts ranks. Each is answered with an Exit, sooner or later.
type Start struct {
	Layout site.Layout
	// PMI, if set, has the agent serve PMI-1 to them.
	PMI   *PMILayout
	Ranks []Rank
}

// PMILayout is what a pmi.Server needs to know of the job.
type PMILayout struct {
	// Name is the generation's.
	Name    string
	Mapping string
}

// Rank is one process to start.
type Rank struct {
	// ID is the launcher's name for the process, and is never used twice.
	ID    int
	Slot  hostfile.Slot
	Stdin bool
	// Claim is the stand-in whose place the rank takes, or 0.
	Claim int
}

// Started answers Start once its ranks exist, or could not be started.
type Started struct {
	// PIDs are by ID.
	PIDs map[int]int
	// Notes and Warnings are those of site.Launch.
	Notes, Warnings []string
}

// Input is standard input for a rank; no Data closes it.
type Input struct {
	ID   int
	Data []byte
}

// InputTaken says that the rank has read so many more bytes of its input.
type InputTaken struct{ ID, Bytes int }

// Output is what a process printed; no Data means that it will print no more.
type Output struct {
	ID     int
	Stderr bool
	Data   []byte
}

// Credit says that the launcher has passed on so many bytes of Output.
type Credit struct{ Bytes int }

// Exit says that a process ended. Unless it is a rank that succeeded, all that it
// printed has been sent before, whatever the Window.
type Exit struct {
	ID, PID int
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

// Finish ends a generation. The Reply comes when its ranks and what they left
// behind have been ended, and all their output sent. Tools are spared.
type Finish struct{}

// Quiet says that so many ranks of the generation have ended, that all their output has been
// sent, and that no process is left. If no more were asked for, a Finish has nothing to wait for.
type Quiet struct{ Ranks int }

// Rendezvous passes between a gloo.Relay and the gloo.Store.
type Rendezvous struct{ Data []byte }

// PMI passes between a pmi.Server and the pmi.Hub.
type PMI struct{ Data []byte }

// Aborted says that a rank asked a tool's PMI server to end the job. All that it
// had printed has been sent before.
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

// Sweep kills the processes with these Marks, whose agents and guards were killed,
// and removes the Dirs that those agents had made for a Scratch.
type Sweep struct{ Marks, Dirs []string }

// Scratch makes a directory that lasts until EndTools. It holds the Files, by path,
// and the agent's executable as "gorun", since mpirun needs one path for all hosts.
type Scratch struct {
	Dir   string
	Files map[string]string
}

// RunTool starts another launcher, or one of its daemons. It is answered with an Exit.
type RunTool struct {
	ID   int
	Args []string
	Dir  string
	// Layout, if set, gives the tool the generation's variables, less Unset.
	// Otherwise it has only Env, as a scheduler's tool would spread this host's own.
	Layout     *site.Layout
	Env, Unset []string
}

// EndTools kills the tools and the stand-ins, stops listening for more, and removes
// the Scratch directories. The Reply comes when all that is done.
type EndTools struct{}

// Listen has the agent take Claims on a local socket until EndTools. Agents on one
// machine compete for Socket, so each may be given a second socket of its Own.
type Listen struct{ Socket, Own string }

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

// Abandoned says that the stand-in of a running rank was killed.
type Abandoned struct{ ID int }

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
