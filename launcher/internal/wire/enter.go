package wire

import (
	"github.com/gorun/gorun/launcher/internal/container"
	"github.com/gorun/gorun/launcher/internal/setup"
	"github.com/gorun/gorun/launcher/internal/site"
)

// Enter has an agent start the job's container, run its set-up, or both. It comes
// before each Setup. A container that is up is kept, and a set-up runs again only if
// it has failed or the Snapshot has changed.
//
// An agent with a container passes the launcher's messages on to the agent inside,
// beginning with this one.
type Enter struct {
	site.Request
	// Snapshot is the digest of the files under --sync, which a set-up may read.
	Snapshot  string
	Container container.Spec
	// Setup is a shell command. Known, if set, is what it has left on this host before.
	Setup string
	Known *setup.Result
	// Outside is set only for the agent in a container.
	Outside *Outside
}

// Outside describes the host of a container.
type Outside struct {
	// Login is the environment of the agent there.
	Login      []string
	SharesHome bool
}

// AwaitEntry asks how Enter is getting on, and is answered with an Entry within a second.
type AwaitEntry struct{}

// Entry is the state of an Enter.
type Entry struct {
	Done bool
	// Doing is what is being waited for, and Printed its latest line.
	Doing, Printed string
	// Runtime is the command that starts the container.
	Runtime []string
	// Failure says why the host cannot run the job.
	Failure string
	// Environ is the job's environment on the host.
	Environ []string
	// Left, if set, can be another agent's Enter.Known.
	Left *setup.Result
}

// GuardSignal tells the agent in a container of a signal that the host's guard got.
type GuardSignal struct{ Name string }
