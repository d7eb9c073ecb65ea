package lsf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// maxListBytes is well under Linux's limit of 128 KiB on one argument.
const maxListBytes = 64 << 10

// A Step is tasks to start in an allocation.
type Step struct {
	// Hosts are nodes of the job, each with as many slots as it is to run tasks.
	Hosts []hostfile.Host
	// Task is the command.
	Task []string
	// Dir is where the files that the command needs go.
	Dir string

	// MPIArgs are for Spectrum MPI, and Layout replaces jsrun's options that
	// place and bind the tasks.
	MPIArgs, Layout []string
	// Unbound leaves every task all of its node's cores, for its caller to divide.
	Unbound bool
}

// A Command says how to run jsrun or blaunch.
type Command struct {
	// Args are the program's arguments.
	Args []string
	// Files maps the paths that the command reads to their content.
	Files map[string]string
}

// Blaunch returns the blaunch that starts one task on each of the hosts.
func (a *Allocation) Blaunch(step Step) (Command, error) {
	found, err := a.nodes("blaunch", step.Hosts)
	if err != nil {
		return Command{}, err
	}
	names := make([]string, len(found))
	for i, index := range found {
		names[i] = a.Nodes[index].Name
	}
	c := Command{Args: []string{"-n", "-z", strings.Join(names, " ")}}
	if len(c.Args[2]) > maxListBytes {
		path := step.Dir + "/hosts"
		c = Command{Args: []string{"-n", "-u", path}, Files: map[string]string{path: strings.Join(names, "\n") + "\n"}}
	}
	c.Args = slices.Concat(c.Args, []string{"-no-shell"}, step.Task)
	return c, nil
}

// Jsrun returns the jsrun that starts a step's tasks, numbered host by host.
// Each node is one resource set, because a task sees only its set's GPUs and
// programs pick theirs by local rank.
func (a *Allocation) Jsrun(step Step) (Command, error) {
	found, err := a.nodes("jsrun", step.Hosts)
	if err != nil {
		return Command{}, err
	}
	c := Command{Args: step.Layout}
	if len(c.Args) == 0 {
		c.Args = a.layoutFlags(step, found)
	}
	if len(c.Args) == 0 {
		path := step.Dir + "/layout.erf"
		c = Command{Args: []string{"--erf_input", path}, Files: map[string]string{path: a.erf(step, found)}}
	}
	var mpi []string
	if len(step.MPIArgs) > 0 {
		mpi = []string{"--smpiargs=" + strings.Join(step.MPIArgs, " ")}
	}
	c.Args = slices.Concat(c.Args, mpi, step.Task)
	return c, nil
}

// layoutFlags returns nil for a layout that jsrun's flags cannot express: any
// but the same number of tasks on each of the first nodes. They are preferred
// because most ERF files have failed on Summit since its move to RHEL 8.
func (a *Allocation) layoutFlags(step Step, found []int) []string {
	hosts := step.Hosts
	tasks, cores, gpus := hosts[0].Slots, a.Nodes[0].Cores, "ALL_GPUS"
	for i, host := range hosts {
		if found[i] != i || host.Slots != tasks {
			return nil
		}
		cores = min(cores, a.Nodes[i].Cores)
	}
	if !slices.ContainsFunc(a.Nodes[:len(hosts)], func(n Node) bool { return n.GPUs != 0 }) {
		gpus = "0"
	}
	bind := "rs"
	if step.Unbound {
		bind = "none"
	} else if tasks <= cores {
		bind = "packed:" + strconv.Itoa(cores/tasks)
	}
	return []string{
		"-n", strconv.Itoa(len(hosts)), "-r", "1", "-a", strconv.Itoa(tasks),
		"-c", "ALL_CPUS", "-g", gpus, "-d", "packed", "-b", bind,
	}
}

// erf writes an explicit resource file. Its logical CPU numbers count hardware
// threads, and skip the isolated cores.
func (a *Allocation) erf(step Step, found []int) string {
	var sets strings.Builder
	preamble, rank := "cpu_index_using: logical\n", 0
	for i, host := range step.Hosts {
		node := a.Nodes[found[i]]
		threads, share := node.Cores*a.SMT, node.Cores/host.Slots*a.SMT
		if share == 0 || step.Unbound {
			preamble, share = "cpu_index_using: logical\noversubscribe_cpu: allow\n", max(threads/host.Slots, 1)
		}
		if step.Unbound {
			share = threads
		}
		var ranks, cpus []string
		for local := range host.Slots {
			first := local * share % threads
			ranks = append(ranks, strconv.Itoa(rank))
			cpus = append(cpus, fmt.Sprintf("{%d-%d}", first, first+share-1))
			rank++
		}
		gpus := "gpu: * ; "
		if node.GPUs == 0 {
			gpus = ""
		}
		fmt.Fprintf(&sets, "rank: %s : { hostname: %s; cpu: %s ; %smem: * }\n",
			strings.Join(ranks, ","), node.Name, strings.Join(cpus, ","), gpus)
	}
	return preamble + sets.String()
}
