package plan

import (
	"cmp"
	"slices"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// A Tool is another launcher that gorun runs, such as mpirun or srun. Its type
// must be a struct of exported plain data, like the rest of a plan.
type Tool interface {
	// Command builds the command line for a step. It runs nothing.
	Command(Step) (Command, error)
}

// Step is tasks for a Tool to start.
type Step struct {
	// Hosts each run as many tasks as they have slots.
	Hosts []hostfile.Host
	// Task's first word is a gorun that every host has.
	Task []string
	// Dir is for temporary files.
	Dir string

	// The rest are only for an mpirun.

	// All are Hosts with every slot that the user gave them. Under
	// StandIns.AllHosts the hosts that get no rank follow.
	All []hostfile.Host
	// Runner names the host on which the mpirun runs, and is empty for --dry-run.
	Runner string
	// MidList says that this is one of Hosts other than the first.
	MidList bool
	// Peers are what the hosts of All have reported. They are nil for --dry-run.
	Peers []site.Peer
}

// Command is how to run a Tool.
type Command struct {
	Args, Env, Unset []string
	// Files maps the paths that it reads to their content.
	Files map[string]string
	// Aliases maps the names that the tool was given for some hosts to their own.
	Aliases map[string]string
	// AgentsServePMI says that the tool's own PMI server cannot serve this step.
	AgentsServePMI bool
	// Harmless, if set, picks out its lines that would only worry the user.
	Harmless func(line string) bool
	// Relayed, if set, recognises a line in which the tool speaks for a rank, given
	// the line before it. It returns the rank and its words, or no words.
	Relayed func(previous, line string) (rank int, words []string)
}

// AgentStep returns the step that starts one agent on each host.
func AgentStep(self string, hosts []hostfile.Host, dir string) Step {
	step := Step{Hosts: slices.Clone(hosts), Task: []string{self, task.AgentRole}, Dir: dir}
	for i := range step.Hosts {
		step.Hosts[i].Slots = 1
	}
	return step
}

// RankStep returns the step that starts a stand-in for each of the ranks on the
// Needed hosts. The list among has all hosts that the job may use, with all their slots.
func (j *Job) RankStep(self string, needed, among []hostfile.Host, dir string) Step {
	step := Step{Task: task.RankCommand(self, j.StandIns.RankVariable, nil, nil), Dir: dir}
	slots := map[string]int{}
	for _, host := range among {
		slots[host.Name] = host.Slots
	}
	for _, host := range needed {
		if host.Slots > 0 {
			step.Hosts = append(step.Hosts, host)
		}
		host.Slots = slots[host.Name]
		step.All = append(step.All, host)
	}
	return step
}

// CommandEnv returns the variables with which one of the scheduler's commands is run.
func (j *Job) CommandEnv(command Command) []string {
	env := j.StepEnv()
	env.Remove(command.Unset...)
	env.Set(command.Env...)
	return env.List()
}

// TaskGorun returns the path by which a scheduler's step first tries to run gorun.
//
// A copy in this machine's cache shows that hosts which share the home have lacked
// gorun's own path. Starting with the copy saves the step that would fail.
func (j *Job) TaskGorun() string {
	if t := j.Transport; t.AgentPath == "" && j.Scheduler != nil && j.Scheduler.Login != nil {
		return cmp.Or(t.CachedCopy(), t.Self)
	}
	return cmp.Or(j.Transport.AgentPath, j.Transport.Self)
}
