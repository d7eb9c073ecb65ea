package mpidetect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// Job is what an mpirun is to start.
type Job struct {
	// Hosts each get as many ranks as they have slots, in order.
	Hosts []hostfile.Host
	// StartsMidList says that mpirun may run on one of Hosts other than the first.
	StartsMidList bool
	// Task is the command of every rank. No word of it may be ":", which every
	// mpirun takes as the start of a second program.
	Task []string
	// RemoteShell is the program, with no arguments, that starts mpirun's
	// daemons. It is called as "[-q] [-x] HOST COMMAND...", and only by mpirun.
	RemoteShell string
	// TempDir, if set, is a directory on every host for mpirun's own files.
	TempDir string
	// Forward names the variables that go from mpirun to the tasks.
	Forward []string
	// Interfaces are the names of the network interfaces that the user chose.
	Interfaces []string

	// Args and BindingArgs are the user's options. They replace the defaults
	// that they overlap, as do the variables in Environ.
	Args, BindingArgs, Environ []string
	// Unbound says that someone else binds the ranks to CPUs.
	Unbound         bool
	TCP, Timestamps bool
}

func (j Job) size() string {
	n := 0
	for _, host := range j.Hosts {
		n += host.Slots
	}
	return strconv.Itoa(n)
}

// slotList returns "a:2,b:1".
func (j Job) slotList() string {
	words := make([]string, len(j.Hosts))
	for i, host := range j.Hosts {
		words[i] = host.Name + ":" + strconv.Itoa(host.Slots)
	}
	return strings.Join(words, ",")
}

// nameList returns "a,a,b", naming a host once for every step ranks.
func (j Job) nameList(step int) string {
	var names []string
	for _, host := range j.Hosts {
		names = append(names, slices.Repeat([]string{host.Name}, (host.Slots+step-1)/step)...)
	}
	return strings.Join(names, ",")
}

// ranksPerHost returns the slots of every host, if only the last has fewer.
func (j Job) ranksPerHost() (int, bool) {
	n := j.Hosts[0].Slots
	for i, host := range j.Hosts {
		if host.Slots > n || host.Slots < n && i < len(j.Hosts)-1 {
			return 0, false
		}
	}
	return n, true
}

// Command is an mpirun command line.
type Command struct {
	Args []string
	// Env holds NAME=value settings for mpirun and the ranks, and Unset the
	// names of variables that mpirun must not see.
	Env, Unset []string
}

// RankVariable names the variable in which m tells a task its rank.
func (m *Mpirun) RankVariable() string { return m.Family.dialect().rankVariable }

// HasRemoteShell is false for a launcher that reaches hosts through a service
// of its own, and so ignores Job.RemoteShell.
func (m *Mpirun) HasRemoteShell() bool { return !m.Family.dialect().noRemoteShell }

// AbortsOnLostPeer reports whether its ranks abort through PMIx when a peer has
// gone, which may kill that peer before it has exited.
func (m *Mpirun) AbortsOnLostPeer() bool { return m.Family == OpenMPI && m.major() >= 5 }

// Command returns the command line for a job of one or more hosts. It needs no
// file, so it can be pasted into a shell.
func (m *Mpirun) Command(job Job) (Command, error) {
	user := slices.Concat(job.BindingArgs, job.Args)
	b := &builder{Job: job, Command: Command{Args: []string{m.Path}}, given: optionNames(user)}
	for _, option := range splitOptions(user) {
		if slices.Contains(placementOptions(), option.name) {
			return Command{}, fmt.Errorf("%s in the options for mpirun would overrule gorun's placement of ranks; use gorun's own -np, -H or --hostfile", option.words[0])
		}
	}
	if err := m.Family.dialect().command(m, b); err != nil {
		return Command{}, err
	}
	b.Command.Args = slices.Concat(b.Command.Args, user, job.Task)
	return b.Command, nil
}

func placementOptions() []string {
	return []string{"n", "np", "H", "host", "hosts", "f", "hostfile", "machinefile", "machine", "ppn", "perhost", "N", "npernode", ":"}
}

// builder collects a command line's defaults, less those that the user replaced.
type builder struct {
	Job
	Command
	given map[string]bool
}

func (b *builder) add(words ...string) { b.Command.Args = append(b.Command.Args, words...) }

func (b *builder) gave(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return b.given[name] })
}

func (b *builder) hasVariable(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return System{Environ: b.Environ}.getenv(name) != "" })
}

// option adds an option unless the user gave it.
func (b *builder) option(words ...string) {
	if !b.gave(splitOptions(words)[0].name) {
		b.add(words...)
	}
}

// variable sets a variable unless the user did.
func (b *builder) variable(name, value string) {
	if !b.hasVariable(name) {
		b.Env = append(b.Env, name+"="+value)
	}
}

// forwarded lists the variables for the tasks, ours included. It leaves out
// names that an mpirun would read as a list or a pattern.
func (b *builder) forwarded() []string {
	names := slices.Clone(b.Forward)
	for _, entry := range b.Env {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return name == "" || name[0] == '-' || strings.ContainsAny(name, ",*;: \t\n") || slices.Contains(b.Unset, name)
	})
}
