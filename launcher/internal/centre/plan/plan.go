// Package plan describes a job that is ready to run, as plain data. A plan holds
// no function and no open file, and nothing changes it once it is made, so it can
// be saved, sent to another machine and printed by --dry-run.
package plan

import (
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// Job is everything that planning decided.
type Job struct {
	// Backend and Reason are as in launcher.Plan.
	Backend, Reason string
	// Recipe says what the ranks run, and with which variables.
	site.Recipe
	// Hosts are all that the job may use. NumProc ranks fill them in order.
	Hosts   []hostfile.Host
	NumProc int
	// Apart are more hosts, which are for services and get no rank. Spares may take their places.
	Apart []hostfile.Host
	// ShrinkTo, if set, is the fewest ranks that an attempt may have.
	ShrinkTo int
	Warning  run.Warning
	Signals  run.Signals
	// Provisional says that the backend has yet to be chosen, as only the hosts have the
	// ranks' software. The whole plan is then another Job.
	Provisional bool
	// StepDir, if set, is where a scheduler's tool runs, in place of Dir.
	StepDir string

	Stdin Stdin

	// Transport says how to log in to a host.
	Transport transport.Config
	// Scheduler, if set, starts the agents in place of a login.
	Scheduler *Scheduler
	// StandIns is nil where the agents start the ranks with no other launcher.
	StandIns *StandIns
	// Elastic is nil for a job of fixed size.
	Elastic *Elastic
	// Fallback, if set, is run in this plan's place should StandIns fail to start.
	// It has the same hosts, and reaches them in the same way.
	Fallback *Job

	StartTimeout, HostTimeout, Grace time.Duration
	Timeout, StallTimeout            time.Duration
}

// Stdin says who reads gorun's standard input.
type Stdin struct {
	// Rank is negative for none.
	Rank int
	// Only keeps the other ranks' prompts from borrowing a terminal's keyboard.
	Only bool
}

// Scheduler says how a scheduler starts agents, which then connect to the launcher.
type Scheduler struct {
	// Agents starts one task on each host of a Step.
	Agents Tool
	// Login, if set, runs the shell command that is appended to it on a Step's one
	// host. It serves to copy gorun to hosts that lack it.
	Login Tool
}

// StandIns says how mpirun, srun or jsrun starts a stand-in for each rank.
type StandIns struct {
	Tool Tool
	// RankVariable is where the tool puts a task's number.
	RankVariable string
	// StartsAgents says that the tool is the scheduler's, and that each host's
	// first stand-in starts the agent there. Otherwise the tool is an mpirun.
	StartsAgents bool
	// BesidePMI says that the agents serve PMI-1 too, as the tool may not fit the program.
	BesidePMI bool
	// Remote says that the mpirun reaches hosts by itself, and runs on this machine.
	Remote bool
	// AllHosts says that the mpirun also needs the hosts that get no rank.
	AllHosts bool
	// SlowToAbort says that the mpirun takes seconds to exit after a failure. It is
	// then killed, so it must keep its files in Step.Dir.
	SlowToAbort bool
}

// Elastic describes a job whose ranks come and go.
type Elastic struct {
	Rules gloo.Rules
	// Discovery is a shell command that prints hosts, or empty for Job.Hosts.
	Discovery    string
	DefaultSlots int
	// Selection applies to the hosts that Discovery prints.
	Selection Selection
}
