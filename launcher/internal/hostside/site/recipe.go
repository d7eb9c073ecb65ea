// Package site decides what a rank finds when it starts: its variables, its CPUs
// and its network. It starts no rank.
//
// A Recipe is part of the plan, and goes to every agent. There a Host checks it
// and answers with a Report. From all the reports the launcher makes a Layout for
// each host, and the Host then gives each rank's Launch.
package site

import "github.com/gorun/gorun/launcher/internal/common/environ"

// Recipe is what planning decided about the ranks. It is plain data.
type Recipe struct {
	Command []string
	Dir     string
	// AddedPython says that the user gave a script alone, and the command's first word
	// is gorun's.
	AddedPython bool
	// Expand says that the placeholders in Command and Set are to be replaced.
	Expand bool
	// PerHost is nil unless the program starts its own workers.
	PerHost *PerHost
	// HasServiceHosts says that a host with no slots may lack the program.
	HasServiceHosts bool

	// Drop names variables that ranks on the launcher's own machine must not
	// inherit from it.
	Drop []string
	// Forward is the launcher's environment. Set holds the variables that the user named.
	Forward, Set []string
	// Unset names variables that no rank gets.
	Unset []string
	// Defaults are variables that ranks get unless they have them. Forced ones replace what they have.
	Defaults, Forced []string

	// Withheld are the launcher's lists of GPUs, which other machines do not get.
	Withheld []string
	// Allocation names the scheduler's job, as in "Slurm job 12". It is empty outside one.
	Allocation string
	// Python is the name by which the command runs Python, if it does. PythonPath is where that leads
	// on the launcher's machine.
	Python, PythonPath string

	// Interfaces are the user's --network-interface.
	Interfaces  []string
	Bind        string
	TFConfig    bool
	JAX         bool
	MaxRestarts int
	// TFGuessed sets TF_CONFIG as TFConfig does, but leaves every rank all of its host's GPUs.
	TFGuessed bool

	MPI   MPI
	Slurm Slurm
	LSF   LSF
	// Torchrun is set where gorun runs under that name.
	Torchrun *Torchrun
}

// StepEnv returns the environment of a scheduler's tool. It leaves out this
// host's own variables, which the tool would spread to every host.
func (r *Recipe) StepEnv() environ.Env { return environ.From(r.Forward) }
