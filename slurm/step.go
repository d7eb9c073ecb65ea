package slurm

import (
	"cmp"
	"context"
	"errors"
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
	// Ordered numbers the tasks host by host. Otherwise each host must have one
	// slot, and the numbers are Slurm's choice.
	Ordered bool
	// MPI is the plugin that the tasks need; empty means none.
	MPI string
	// Options are the user's, and win over ours.
	Options []string
	// Task is the command. It must have no lone ":", at which srun cuts its line.
	Task []string
	// Dir is where a list of nodes goes if it is too long for a command line.
	Dir string
}

// A Command says how to run srun.
type Command struct {
	// Args are srun's arguments.
	Args []string
	// Unset names the variables to take out of its environment, and Env holds
	// those to add.
	Unset, Env []string
	// Files maps the paths that the command reads to their content.
	Files map[string]string
}

// Srun runs srun to its end and returns all that it printed.
type Srun func(context.Context, Command) (string, error)

// Command returns the srun that starts a step. Whatever shape the job asked
// for, the step has all of its nodes' CPUs and GPUs, shares them with other
// steps, and is not ended by a failing task: gorun stops the ranks itself.
func (a *Allocation) Command(step Step) (Command, error) {
	byPart, err := a.split(step)
	if err != nil {
		return Command{}, err
	}
	c := Command{Unset: a.variables(shapeOptions, memoryOptions, streamOptions), Files: map[string]string{}}
	for i, hosts := range byPart {
		if len(hosts) == 0 {
			continue
		}
		if len(c.Args) > 0 {
			c.Args = append(c.Args, ":")
		}
		if a.group != "" {
			option := "--het-group="
			if a.group == "PACK" || a.version.has(packNames) {
				option = "--pack-group="
			}
			c.Args = append(c.Args, option+strconv.Itoa(i))
		}
		if a.withoutGPUs {
			c.Args = append(c.Args, "--gres=none")
		} else if a.parts[i].hasGPUs && a.version.has(gpusPerSocket) {
			// A step that asks for no GPUs inherits the job's request, which with
			// --gpus-per-task hides most of them. As an option rather than a variable
			// this draws a warning.
			c.Env = append(c.Env, "SLURM_GPUS_PER_SOCKET"+a.suffix(i)+"=1")
		}
		c.addLayout(hosts, step.Ordered, a.parts[i].inBlocks(hosts), a.version, fmt.Sprintf("%s/nodes.%d", step.Dir, i))
		c.Args = append(c.Args, "--mpi="+cmp.Or(step.MPI, "none"), "--overcommit", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL")
		c.Args = slices.Concat(c.Args, a.sharing(step.Options), step.Options, step.Task)
	}
	return c, nil
}

// sharing returns the options that give a step all of the job's CPUs and memory,
// and leave them to other steps too.
func (a *Allocation) sharing(users []string) (options []string) {
	given := func(prefixes ...string) bool {
		return slices.ContainsFunc(users, func(option string) bool { return hasPrefix(option, prefixes) })
	}
	// srun refuses each of these beside the user's opposite.
	if a.version.has(needsOverlap) && !given("--exclusive") {
		options = append(options, "--overlap")
	}
	if a.version.has(needsWhole) {
		options = append(options, "--whole")
	}
	if a.version.has(chargesMemory) && !given("--mem-per-") {
		options = append(options, "--mem=0")
	}
	return options
}

func hasPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// split sorts a step's hosts into the job's parts, under Slurm's names for them.
func (a *Allocation) split(step Step) ([][]hostfile.Host, error) {
	find := a.places()
	byPart := make([][]hostfile.Host, len(a.parts))
	var outside []string
	last := 0
	for _, host := range step.Hosts {
		at, ok := find(host.Name)
		if !ok {
			outside = append(outside, host.Name)
			continue
		}
		if at.part < last && step.Ordered {
			return nil, errors.New("srun numbers a heterogeneous job's ranks part by part; list the hosts in that order")
		}
		last = at.part
		byPart[at.part] = append(byPart[at.part], hostfile.Host{Name: at.name, Slots: host.Slots})
	}
	if len(outside) > 0 {
		return nil, fmt.Errorf("srun cannot use %s, outside Slurm job %s", hostfile.Fold(outside), a.JobID)
	}
	return byPart, nil
}

// addLayout spells out where each ordered task goes, unless Slurm's own blocks
// come to the same.
func (c *Command) addLayout(hosts []hostfile.Host, ordered, inBlocks bool, v version, file string) {
	var nodes, names []string
	for _, host := range hosts {
		nodes = append(nodes, host.Name)
		names = append(names, slices.Repeat([]string{host.Name}, host.Slots)...)
	}
	tasks, list, layout := len(names), formatNodeList(nodes), "--ntasks-per-node=1"
	if ordered && inBlocks {
		names, layout = nodes, "--distribution=block,NoPack"
	} else if ordered {
		list, layout = strings.Join(names, ","), "--distribution=arbitrary"
	}
	if len(list) > maxListBytes {
		list, c.Files[file] = file, strings.Join(names, "\n")+"\n"
	}
	if !ordered || inBlocks || !v.has(refusesNodeCount) {
		c.Args = append(c.Args, "--nodes="+strconv.Itoa(len(hosts)))
	}
	c.Args = append(c.Args, "--ntasks="+strconv.Itoa(tasks), "--nodelist="+list, layout)
}

// srun takes the variables that start so as options. They would reshape a step
// or narrow what its tasks see, limit its memory, or redirect its output.
var (
	shapeOptions = []string{
		"SLURM_NTASKS_PER_", "SLURM_CPUS_PER_", "SRUN_CPUS_PER_", "SLURM_THREADS_PER_CORE", "SLURM_HINT",
		"SLURM_GPUS=", "SLURM_GPUS_PER_", "SLURM_GPUS_HET_", "SLURM_GPUS_PACK_",
		"SLURM_TRES_", "SLURMD_TRES_", "SLURM_GRES", "SLURM_GPU_BIND", "SLURM_CPU_BIND", "SLURM_MEM_BIND",
		"SLURM_DIST", "SLURM_HOSTFILE", "SLURM_ARBITRARY_NODELIST", "SLURM_EXACT", "SLURM_EXCLUSIVE",
	}
	memoryOptions = []string{"SLURM_MEM_PER_"}
	streamOptions = []string{
		"SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_INPUT", "SRUN_OUTPUT", "SRUN_ERROR",
		"SLURM_PTY_", "SLURM_SRUN_MULTI",
	}
)

// variables names those of the job's variables whose NAME=value starts with one
// of the prefixes, and those of a heterogeneous job that only submitted this one.
func (a *Allocation) variables(prefixes ...[]string) (names []string) {
	all := slices.Concat(prefixes...)
	if a.group == "" {
		all = append(all, "SLURM_HET_SIZE", "SLURM_PACK_SIZE")
	}
	for name := range a.env.values {
		if hasPrefix(name+"=", all) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// A place is a node's name in Slurm, and the first part that has it.
type place struct {
	name string
	part int
}

// places returns a function that finds a host among the job's nodes.
func (a *Allocation) places() func(host string) (place, bool) {
	var all []place
	var names []string
	for i, p := range a.parts {
		for _, n := range p.nodes {
			all = append(all, place{n.name, i})
			names = append(names, n.name)
		}
	}
	find := hostfile.Finder(names)
	return func(host string) (place, bool) {
		if i := find(host); i >= 0 {
			return all[i], true
		}
		return place{}, false
	}
}

// Nodes returns Slurm's name for each host, or "" for one outside the job.
func (a *Allocation) Nodes(hosts []hostfile.Host) []string {
	find := a.places()
	names := make([]string, len(hosts))
	for i, host := range hosts {
		at, _ := find(host.Name)
		names[i] = at.name
	}
	return names
}

// Harmless reports whether a line of srun's only remarks on gorun's own options, or
// says that a node lacks srun's directory. Gorun's tasks do not need that directory.
func Harmless(line string) bool {
	return strings.HasSuffix(line, "lacks support for cpu binding") || strings.Contains(line, "couldn't chdir to") && strings.HasSuffix(line, "going to /tmp instead")
}

// HasPlugin reports whether this Slurm offers an MPI plugin, "pmix" or "pmi2".
func HasPlugin(ctx context.Context, srun Srun, plugin string) (bool, error) {
	// Before 22.05 each line starts with "srun: ".
	out, err := srun(ctx, Command{Args: []string{"--mpi=list"}})
	for line := range strings.Lines(out) {
		if strings.TrimSpace(strings.TrimPrefix(line, "srun:")) == plugin {
			return true, nil
		}
	}
	return false, err
}
