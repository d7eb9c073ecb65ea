package launcher

import (
	"io"
	"os"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
)

// Backend names the program that starts a job's ranks.
type Backend string

// The backends. The zero value lets NewPlan choose.
const (
	Builtin Backend = "built-in"
	MPI     Backend = "mpirun"
	Srun    Backend = "srun"
	Jsrun   Backend = "jsrun"
)

// Defaults for the Options whose zero value would mean nothing.
const (
	DefaultStartTimeout   = 30 * time.Second
	DefaultHostTimeout    = 60 * time.Second
	DefaultHangNotice     = 60 * time.Second
	DefaultGrace          = 30 * time.Second
	DefaultElasticTimeout = 600 * time.Second
)

// Options is what the user asked for. A zero field means that nothing was said.
type Options struct {
	// Command is the program and its arguments, after any NAME=value words.
	// A Python file that cannot run by itself is given to Python.
	Command []string
	// Module says that the program is the name of a Python module.
	Module bool
	// Expand replaces placeholders, such as {rank}, in Command and in the values of Env.
	Expand bool
	// PerHost runs the program once on each host, with placeholders and no rank's variables.
	// WorkerArgs are then added on every host but the first.
	PerHost    bool
	WorkerArgs []string
	// Services start in this order, before the ranks. They imply Expand.
	Services []Service
	// Dir is where ranks start; empty means the current directory.
	Dir string
	// Sync sends Dir to the hosts, and has the ranks start in a snapshot of it. The
	// snapshots are kept under SyncDir, or in the home. SyncLimit is in bytes.
	Sync      bool
	SyncDir   string
	SyncLimit int64
	// Fetch are patterns, as in a .gitignore, of the ranks' files to bring back from there.
	Fetch []string
	// ResumeFrom is the id or the name of an earlier job with Sync, whose ranks' files this
	// job's start with.
	ResumeFrom string
	// DescribeFiles has Plan.Describe list what Sync sends, and what it leaves out.
	DescribeFiles bool
	// Environ is the launcher's own environment, as from os.Environ.
	Environ []string
	// Env holds NAME=value to set a variable for every rank, or NAME to
	// forward one that is otherwise withheld. Later entries win.
	Env []string
	// Unset names variables that ranks must not inherit.
	Unset []string
	// Setup is a shell command that runs once on each host, in a login shell. The ranks
	// get the environment that it leaves.
	Setup string
	// Container is the image in which each host runs its ranks, and its Setup.
	// ContainerRuntime, if set, is the program that runs it, and ContainerArgs more options.
	Container, ContainerRuntime string
	ContainerArgs               []string

	// NumProc is the number of ranks; zero fills every slot.
	NumProc int
	// Hosts overrides the scheduler's allocation and the default, this machine.
	Hosts   []hostfile.Host
	Exclude []string
	// SlotsPerHost replaces each host's slot count. With a discovery script it
	// serves the hosts that come without one.
	SlotsPerHost int
	// SlotPerGPU gives each host as many slots as it has GPUs.
	SlotPerGPU bool
	// SlotPerCPU gives it as many as it has CPUs. With SlotPerGPU, it applies only if
	// no host has a GPU.
	SlotPerCPU bool
	// MaxHosts, if set, has the ranks fill up to so many hosts, and at least MinHosts.
	MinHosts, MaxHosts int
	// GPUs are the devices to use on hosts that name none of their own.
	GPUs []string
	// Bind is "cores" or "numa" to divide each host's CPUs among its ranks.
	Bind string
	// TFConfig sets TF_CONFIG for TensorFlow's multi-worker strategy.
	TFConfig bool
	// Interfaces limits the job's traffic to these interface names or subnets.
	Interfaces []string

	Backend Backend
	// Mpirun is the mpirun to use instead of the first on PATH.
	Mpirun                         string
	MPIArgs, BindingArgs, SrunArgs []string
	TCP                            bool

	SSHPort      int
	IdentityFile string
	// SSHClient is "auto" (or empty), "builtin" or "system".
	SSHClient string
	// RemoteShell is a command that takes a host and a command line, as ssh does.
	RemoteShell []string
	// AgentPath is a gorun that is already on the workers.
	AgentPath    string
	DisableCache bool

	StartTimeout, HostTimeout time.Duration
	// Grace is the time from TERM to KILL. A negative value means none. With zero it is
	// DefaultGrace, except that a scheduler which signals the ranks is left to kill them.
	Grace time.Duration
	// Timeout bounds the job, and StallTimeout the time that no rank prints.
	Timeout, StallTimeout time.Duration
	// HangNotice is the least time that the job must stand still before gorun says
	// where. A negative value means never.
	HangNotice  time.Duration
	MaxRestarts int
	// ShrinkTo lets an attempt have as few as so many ranks, when no spare is left.
	ShrinkTo int
	// HealthCheck is a shell command that each host must pass, within HealthTimeout,
	// before each attempt.
	HealthCheck   string
	HealthTimeout time.Duration
	// Preload are Python modules that the next attempt's ranks import beforehand.
	Preload []string
	// TraceCollectives has PyTorch's Flight Recorder read together with the ranks' stacks.
	TraceCollectives bool
	// WarnSignal, if set, is sent to the ranks WarnBefore the end of Timeout, or of a
	// Slurm or LSF allocation.
	WarnSignal syscall.Signal
	WarnBefore time.Duration
	// Requeue has Slurm then run the batch job again, up to MaxRequeues times. Such a
	// job's status is not 0, whatever its ranks exit with.
	Requeue     bool
	MaxRequeues int
	// Elastic is nil for a job of fixed size.
	Elastic *ElasticOptions

	// Prefix is the format of a line's prefix, with {rank}, {local_rank}, {host}
	// and {stream}. Nil means horovodrun's.
	Prefix     *string
	Timestamps bool
	// Stdin is the one rank that reads Console.Stdin, or "none". Empty means rank 0 and,
	// on a terminal, any rank that shows a prompt.
	Stdin string
	// ShowRanks limits the console to a list of ranks such as "0,8-15".
	ShowRanks string
	OutputDir string
	// ReportFile receives the job's report as JSON.
	ReportFile string
	// Listed lets "gorun job" and JobCommand find the job while it runs, by its id or
	// its Name. That takes a file in the home, and a port.
	Listed bool
	Name   string
	// History, if set, keeps a Listed job's record and the end of its output in the home
	// after it has ended, unless GORUN_HISTORY in Environ turns that off.
	History *History
	// Notify is a shell command that is told of a hang, a restart and the end, in JSON on its input.
	Notify string
	// Bandwidth has Doctor test the hosts in pairs.
	Bandwidth bool
	// Version is gorun's own, for the report.
	Version string
}

// History is what a job's record says of how it was asked for. It may be empty.
type History struct {
	// Flags and Command are the two parts of gorun's command line, as they were typed.
	// The record gets them without the values of variables.
	Flags, Command []string
	// RefusalID is the id, of 16 letters and digits, under which the job is kept if it never starts.
	// Without one, gorun picks an id, and Options.Notify is not told of it.
	RefusalID string
}

// ElasticOptions describe a job whose ranks come and go.
type ElasticOptions struct {
	// DiscoveryCommand is a shell command that prints the usable hosts. Without
	// one the job tolerates faults on its fixed hosts.
	DiscoveryCommand string
	MinProc, MaxProc int
	// Timeout bounds each wait for enough slots.
	Timeout time.Duration
	// ResetLimit is nil for no limit.
	ResetLimit *int
	// CooldownMin and CooldownMax bound a failed host's ban; zero bans it for good.
	CooldownMin, CooldownMax time.Duration
}

// Console is a run's connection to its user.
type Console struct {
	// Stdin goes where Options.Stdin says, and may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Log receives gorun's own messages: Debug under --verbose, Info for notes,
	// Warn and Error for trouble. While a job runs they go to Stderr instead, at
	// Log's level, to stay clear of the ranks' lines.
	Log zerolog.Logger
	// Signals delivers the process's signals; see NotifySignals.
	Signals <-chan os.Signal
}
