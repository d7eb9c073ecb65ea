// Package job owns the running of a plan: it reaches the hosts, starts the
// ranks, watches them, starts them again if asked to, and ends everything.
//
// On every backend the ranks' parent is their host's agent. mpirun, srun and
// jsrun only start stand-ins (package task), whose place the ranks then take.
package job

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
	"github.com/gorun/gorun/mpidetect"
)

// Spec is everything that planning decided.
type Spec struct {
	Command []string
	Dir     string
	// Hosts are all that the job may use. NumProc ranks fill them in order.
	Hosts   []hostfile.Host
	NumProc int

	// Env.Drop applies only to this machine, whose agent inherits gorun's variables.
	Env wire.Environment
	// Defaults are variables that ranks get unless they have them, and Forced
	// ones that they get anyway.
	Defaults, Forced []string
	// PlaceEnv, if set, returns a scheduler's variables for all ranks and for each.
	PlaceEnv func([]hostfile.Slot) ([]string, func(hostfile.Slot) []string)
	// NetworkEnv, if set, returns an MPI's variables for each host.
	NetworkEnv func([]mpidetect.Link) [][]string
	Filter     netprobe.Filter
	Bind       string
	TFConfig   bool

	Transport transport.Config
	// Scheduled says that a scheduler may signal the agents.
	Scheduled bool
	// Agents, if set, starts the agents in place of SSH, one task on each host.
	// Login runs a command line on one of those hosts, and may be nil.
	Agents, Login Builder
	// Delegate is nil where the agents need no stand-ins.
	Delegate *Delegate
	Elastic  *Elastic
	// Mpirun is the path of a Delegate that every host must have.
	Mpirun string

	Output                           output.Config
	StartTimeout, HostTimeout, Grace time.Duration
	Timeout, StallTimeout            time.Duration
	MaxRestarts                      int
}

// Step is tasks for another launcher to start.
type Step struct {
	// Hosts each run as many tasks as they have slots.
	Hosts []hostfile.Host
	// Task's first word is a gorun that every host has.
	Task []string
	// Dir is for temporary files.
	Dir string
	// MidList says that the launcher runs on one of Hosts other than the first.
	MidList bool
}

// Command is how to run another launcher.
type Command struct {
	Args, Env, Unset []string
	// Files maps the paths that it reads to their content.
	Files map[string]string
	// Harmless, if set, picks out its lines that would only worry the user.
	Harmless func(line string) bool
}

// Builder makes a launcher's command for a step.
type Builder func(Step) (Command, error)

// Delegate is a launcher that starts a stand-in for each rank.
type Delegate struct {
	Command Builder
	// RankVariable is where it puts a task's number.
	RankVariable string
	// StartsAgents says that it is the scheduler's, and reaches hosts with no
	// agent yet. Otherwise it is an mpirun.
	StartsAgents bool
	// Remote says that it reaches hosts by itself, and runs on this machine.
	Remote bool
	// NeedsPMI, if set, reports the layouts for which the agents must serve PMI-1
	// in its place.
	NeedsPMI func([]hostfile.Host) bool
	// Optional says that the job can do without it, should it fail to start.
	Optional bool
}

// Elastic describes a job whose ranks come and go.
type Elastic struct {
	Rules gloo.Rules
	// Discovery is a shell command that prints hosts, or empty for Spec.Hosts.
	Discovery    string
	DefaultSlots int
	// Adjust applies the user's choices to discovered hosts.
	Adjust func([]hostfile.Host) []hostfile.Host
}

// Console is a job's connection to its user.
type Console struct {
	Stdin   io.Reader
	Printer *output.Printer
	Log     zerolog.Logger
	Signals <-chan os.Signal
}

// dialer is a *transport.Dialer, or a simulation of one.
type dialer interface {
	Dial(ctx context.Context, host hostfile.Host, waiting func(string)) (transport.Stream, error)
	Local(ctx context.Context) (transport.Stream, error)
	Deliver(ctx context.Context, login, environ []string) (string, error)
	Close()
}

// Used returns the hosts of slots, each with as many slots as it has ranks.
func Used(hosts []hostfile.Host, slots []hostfile.Slot) []hostfile.Host {
	ranks := map[string]int{}
	for _, slot := range slots {
		ranks[slot.Host] = slot.LocalSize
	}
	var used []hostfile.Host
	for _, host := range hosts {
		if host.Slots = ranks[host.Name]; host.Slots > 0 {
			used = append(used, host)
		}
	}
	return used
}
