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

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/transport"
)

// Spec is a plan, and what a run needs beside it.
type Spec struct {
	plan.Job
	// Scheduled says that a scheduler may signal the agents.
	Scheduled bool
	// Mpirun is the path of one that every host must have.
	Mpirun string
	Output output.Config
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
