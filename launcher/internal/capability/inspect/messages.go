// Package inspect looks inside the ranks of one host, on behalf of its agent:
// their processes, their threads, and the Python code that those run. It only
// reads, from /proc. Package diagnose draws the conclusions.
package inspect

import (
	"fmt"
	"path"
	"time"

	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

// Request says what to find out. The zero Request asks only for each rank's
// Pulse, which is cheap.
type Request struct {
	// Over is how long to measure Usage for. In that time Samples looks fill Spots.
	Over    time.Duration
	Samples int
	// Stacks asks for Scene and Processes.
	Stacks bool
	// NCCL asks for NCCL's view of the whole job, which one host can give.
	NCCL bool
}

// Reply describes the ranks of one host.
type Reply struct {
	Ranks []Rank
	// Addresses are the host's, by which NCCL names it. They come with Stacks.
	Addresses []string
	NCCL      nccl.Status
}

// Rank is what was seen of one rank.
type Rank struct {
	// ID is the caller's number for the rank, and PID its first process.
	ID, PID int
	// Problem says why nothing could be seen.
	Problem string
	// Unresponsive says that the Problem is the rank's or its host's, and no limit of gorun's.
	Unresponsive bool
	Pulse        Pulse
	Usage        Usage
	Spots        map[Spot]int
	Scene        Scene
	Processes    []Process
	// Record comes with the stacks.
	Record recorder.Record
}

// Pulse shows, when compared with an earlier one, whether a rank has moved. It
// describes the threads that do the rank's work, and not those that run beside
// them, such as a logger's.
type Pulse struct {
	// Place is a hash of their stacks, which means something only on its own host.
	Place uint64
	// Stirs grows when they wake or touch new memory, and Writes when they write.
	Stirs, Writes uint64
	// Progress changes when the main thread's loops advance, even if it is always found at
	// one line. It is 0 if unknown.
	Progress uint64
	// While is a hash of the innermost loop of the user's that they are in, if that is a
	// while loop, and otherwise 0. For says that it is a for loop, which should end by itself.
	While uint64
	For   bool
	// Waiting means that they wait for other ranks, or for a GPU.
	Waiting bool
	// Bytes counts what they have read and written.
	Bytes uint64
	CPU   time.Duration
	// Running means that one of them is on a CPU, or waits for one.
	Running bool
	// Numerical means that it runs in C without the GIL, or in a PyTorch model.
	Numerical bool
	// Polling means that they are in a wait that stirs without getting anywhere.
	Polling bool
	// Slow means that they save, download or compile, which may rightly take long.
	Slow bool
	// Held means that they wait for the user: in a debugger, or for the console.
	Held bool
}

// Usage sums up all of a rank's processes.
type Usage struct {
	State string
	// CPU is in cores, and Memory is the resident bytes.
	CPU    float64
	Memory int64
}

// Wait is what a thread waits for.
type Wait string

// The waits that can be told from a stack.
const (
	// ForRanks is a collective, or another call that needs the other ranks.
	ForRanks Wait = "ranks"
	// ForDevice is a call that waits for a GPU or for the backward pass, which
	// may in turn wait for the other ranks.
	ForDevice Wait = "device"
	// ForData, ForChildren and ForThreads are waits within the rank.
	ForData     Wait = "data"
	ForChildren Wait = "children"
	ForThreads  Wait = "threads"
)

// Outside reports whether the wait may be for another rank.
func (w Wait) Outside() bool { return w == ForRanks || w == ForDevice }

// Spot is where a thread is, in the terms of the user's own code.
type Spot struct {
	// Name is the call that waits, or else the function. Without a File it is a program.
	Name string `json:"name"`
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	Wait Wait   `json:"waits_for,omitempty"`
}

func (s Spot) String() string {
	if s.File == "" {
		return s.Name
	}
	return fmt.Sprintf("%s (%s:%d)", s.Name, path.Base(s.File), s.Line)
}

// Scene is the gist of a rank's stacks.
type Scene struct {
	Spot Spot `json:"spot"`
	// Path is the stack from the frame of Spot outwards.
	Path []pystack.Frame `json:"frames,omitempty"`
	// Library has the frames between Spot and the call in which it waits for other ranks.
	Library []pystack.Frame `json:"library_frames,omitempty"`
	// Exiting says that the program has ended, and that Python runs an exit handler or waits
	// for a thread. Handling says that it is in an except or finally block, or in __exit__.
	Exiting  bool `json:"exiting,omitempty"`
	Handling bool `json:"handling,omitempty"`
	// Helper is the thread or child that the rank seems to wait for, if any, and
	// HelperIs says which.
	Helper   Spot   `json:"helper,omitzero"`
	HelperIs string `json:"helper_is,omitempty"`
	// The rest describe the helper, if there is one.
	Stopped bool `json:"stopped,omitempty"`
	// Spinning says that it stays busy in one call into C, in a process that uses a GPU. A wait
	// for the GPU looks so, and almost any line can be one.
	Spinning bool `json:"spinning,omitempty"`
	// Kernel is the thread's state, where that says more than its line does.
	Kernel string `json:"kernel,omitempty"`
	// Unread says why there are no frames.
	Unread string `json:"unread,omitempty"`
}

// Process is one or more processes of a rank that look alike.
type Process struct {
	PIDs []int  `json:"pids"`
	Name string `json:"name"`
	// Unread says why there are no frames.
	Unread  string   `json:"unread,omitempty"`
	Threads []Thread `json:"threads"`
}

// Thread is one or more threads of a process that look alike.
type Thread struct {
	IDs  []int  `json:"ids"`
	Name string `json:"name"`
	// State is the kernel's, as in "sleeping in read of /data/7.tar".
	State    string `json:"state"`
	HoldsGIL bool   `json:"holds_gil,omitempty"`
	// Frames start with the innermost. Cut means that outer ones were left out.
	Frames []pystack.Frame `json:"frames,omitempty"`
	Cut    bool            `json:"cut,omitempty"`
}
