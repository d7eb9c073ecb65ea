package mpidetect

import (
	"cmp"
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
	// NumProc, if not zero, leaves the slots beyond it for ranks to spawn into.
	NumProc int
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
	// that they overlap, as do the variables in Environ. To let config files
	// replace defaults too, begin Environ with System.Configured.
	Args, BindingArgs, Environ []string
	// Unbound says that someone else binds the ranks to CPUs.
	Unbound         bool
	TCP, Timestamps bool
	// NCCL says that NCCL carries the program's data, and MPI only coordinates.
	NCCL bool
}

func (j Job) size() string {
	n := 0
	for _, host := range j.Hosts {
		n += host.Slots
	}
	return strconv.Itoa(cmp.Or(j.NumProc, n))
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
	// Env holds NAME=value settings for mpirun and the ranks, and Unset names the variables that
	// mpirun must not see.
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

// Remaps reports whether the user's settings may send ranks to other hosts than
// the first that have room.
func (m *Mpirun) Remaps(job Job) bool {
	if m.Family != OpenMPI && m.Family != Spectrum {
		return false
	}
	inOrder := func(policy string) bool { return policy == "slot" || policy == "core" }
	b := newBuilder(job)
	for _, o := range splitOptions(slices.Concat(job.BindingArgs, job.Args)) {
		if o.name == "map-by" {
			return !inOrder(o.value())
		}
	}
	return b.choseMapping() && !inOrder(b.getenv("OMPI_MCA_rmaps_base_mapping_policy"))
}

// Command returns the command line for a job of one or more hosts. It needs no
// file, so it can be pasted into a shell.
func (m *Mpirun) Command(job Job) (Command, error) {
	user := slices.Concat(job.BindingArgs, job.Args)
	b := newBuilder(job)
	b.add(m.Path)
	b.hideReach()
	if job.TCP {
		m.Family.dialect().tcp(b)
	}
	for _, option := range splitOptions(user) {
		if listed(placementOptions, option.name) {
			return Command{}, fmt.Errorf("%s in the options for mpirun would overrule gorun's placement of ranks; use gorun's own -np, -H or --hostfile", option.words[0])
		}
	}
	if err := m.Family.dialect().command(m, b); err != nil {
		return Command{}, err
	}
	for _, o := range splitOptions(user) {
		// Open MPI 4 takes these with one dash too, and 5.0.11 does not.
		if m.Family == OpenMPI && m.major() >= 5 && listed("-bind-to -map-by -rank-by", o.words[0]) {
			o.words = append([]string{"-" + o.words[0]}, o.values...)
		}
		b.add(o.words...)
	}
	b.add(job.Task...)
	return b.Command, nil
}

const placementOptions = "n np H host hosts f hostfile machinefile machine ppn perhost N npernode :"

// builder collects a command line's defaults, except those that the user replaced.
type builder struct {
	Job
	Command
	given map[string]bool
}

func newBuilder(job Job) *builder {
	b := &builder{Job: job, given: map[string]bool{}}
	for _, o := range splitOptions(slices.Concat(job.BindingArgs, job.Args)) {
		b.given[o.name] = true
	}
	return b
}

func (b *builder) add(words ...string) { b.Command.Args = append(b.Command.Args, words...) }

func (b *builder) gave(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return b.given[name] })
}

func (b *builder) getenv(name string) string { return System{Environ: b.Environ}.getenv(name) }

func (b *builder) hasVariable(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return b.getenv(name) != "" })
}

// hasVariableLike reports whether any variable's name has one of the prefixes.
func (b *builder) hasVariableLike(prefixes ...string) bool {
	return slices.ContainsFunc(b.Environ, func(entry string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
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
