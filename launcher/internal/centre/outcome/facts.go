package outcome

import "time"

// A Fact is something that happened during an attempt and may have ended it.
type Fact struct {
	// At is by the launcher's clock, wherever it happened.
	At   time.Time
	What Happening
}

// A Happening is one of the types below.
type Happening interface{ happening() }

// Exit is a rank that exited by itself with a status other than 0.
type Exit struct {
	Rank *Rank
	// Abandoned says that its stand-in had been killed by then.
	Abandoned bool
}

// Abort is a rank that ended the job through PMI, or broke that protocol.
type Abort struct {
	Rank   *Rank
	Status int
	// Why reads on from "rank 3 on a".
	Why string
}

// StandInKilled is a running rank whose stand-in was killed, as a tool does when
// it ends the job.
type StandInKilled struct{ Rank *Rank }

// ToolExit is an mpirun, srun or jsrun that failed, or left while ranks ran.
type ToolExit struct {
	Name, Host string
	Status     int
	Signal     string
}

// Loss is a host whose agent has gone.
type Loss struct {
	Host string
	// Why reads on from the host's name.
	Why string
	// Finished says that all its ranks had succeeded, so that the job needs it no more.
	Finished bool
	// InStep says that the agent ran inside the tool's job step, and would die with it.
	InStep bool
}

// AgentSignal is an agent that was told to end by someone other than gorun.
type AgentSignal struct {
	Host string
	// Signal is its name, and Status 128 plus its number.
	Signal string
	Status int
	// Scheduled says that a scheduler started the agent, and so may be the sender.
	Scheduled bool
	// Everywhere says that all of an elastic job's present hosts have had such a signal.
	Everywhere bool
	// Finished is as for a Loss.
	Finished bool
}

// Why reads on from the host's name.
func (s AgentSignal) Why() string { return "is leaving: gorun's agent there received " + s.Signal }

// Decision is an ending that the launcher itself saw or chose, such as a time-out.
type Decision struct {
	Kind    Kind
	Status  int
	Message string
}

func (Exit) happening()          {}
func (Abort) happening()         {}
func (StandInKilled) happening() {}
func (ToolExit) happening()      {}
func (Loss) happening()          {}
func (AgentSignal) happening()   {}
func (*Decision) happening()     {}
