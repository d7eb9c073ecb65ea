// Package slurm owns what gorun knows of Slurm: an allocation's variables
// become hosts, and a job becomes an srun command line.
package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun/gorun/hostfile"
)

// maxParts is Slurm's own limit on the components of a heterogeneous job.
const maxParts = 128

// An Allocation is the Slurm job that this process runs in.
type Allocation struct {
	JobID string
	// Task is this process's number among the Tasks of its job step. Outside a
	// step it is task 0 of 1.
	Task, Tasks int

	env   environment
	parts []part
}

// A part is one component of a heterogeneous job, or all of a plain one.
type part struct {
	nodes []node
	// asked says that the job chose its task count, and Slurm did not derive it.
	asked bool
	// hasGPUs says that the variables show GPUs, if not how many are where.
	hasGPUs bool
	// totalGPUs is the job's --gpus, or 0.
	totalGPUs int
}

type node struct {
	name        string
	tasks, gpus int
	// cpus is 0 where it is not known.
	cpus int
}

// Read returns the allocation that an environment describes, or nil outside a
// Slurm job. It runs no program.
func Read(environ []string) (*Allocation, error) {
	env := newEnvironment(environ)
	a := &Allocation{JobID: env.first("SLURM_JOB_ID", "SLURM_JOBID"), env: env}
	if a.JobID == "" {
		return nil, nil
	}
	if err := a.read(); err != nil {
		return nil, fmt.Errorf("cannot read Slurm job %s: %w", a.JobID, err)
	}
	return a, nil
}

func (a *Allocation) read() (err error) {
	if a.Task, a.Tasks, err = a.env.task(); err != nil {
		return err
	}
	count, err := a.env.count("SLURM_HET_SIZE")
	if err != nil {
		return err
	}
	if count > maxParts {
		return fmt.Errorf("SLURM_HET_SIZE is %d, and the limit is %d", count, maxParts)
	}
	for i := range max(count, 1) {
		env := a.env
		if count > 0 {
			env.suffix = "_HET_GROUP_" + strconv.Itoa(i)
		}
		p, err := readPart(env)
		if err == nil {
			err = p.readGPUs(env, i == 0)
		}
		if err != nil {
			return err
		}
		a.parts = append(a.parts, p)
	}
	return nil
}

func readPart(env environment) (part, error) {
	const listName = "SLURM_JOB_NODELIST"
	list := env.first(listName, "SLURM_NODELIST")
	if list == "" {
		return part{}, fmt.Errorf("%s is not set", listName+env.suffix)
	}
	names, err := expandNodeList(list)
	if err != nil {
		return part{}, fmt.Errorf("%s: %w", listName+env.suffix, err)
	}
	nodes, err := env.count("SLURM_JOB_NUM_NODES")
	if err != nil {
		return part{}, err
	}
	if nodes != 0 && nodes != len(names) && !env.inStep() {
		return part{}, fmt.Errorf("SLURM_JOB_NUM_NODES%s is %d, but %s names %d", env.suffix, nodes, listName+env.suffix, len(names))
	}
	tasks, asked, err := readTasks(env, len(names))
	if err != nil {
		return part{}, err
	}
	p := part{asked: asked}
	for i, name := range names {
		p.nodes = append(p.nodes, node{name: name, tasks: tasks[i]})
	}
	if cpus, _ := env.counts("SLURM_JOB_CPUS_PER_NODE"); len(cpus) == len(names) {
		for i := range cpus {
			p.nodes[i].cpus = cpus[i]
		}
	}
	return p, nil
}

// readTasks returns each node's tasks, and whether the job asked for them.
func readTasks(env environment, nodes int) (tasks []int, asked bool, err error) {
	total, totalErr := env.count("SLURM_NTASKS")
	perNode, perNodeErr := env.count("SLURM_NTASKS_PER_NODE")
	tasks, tasksErr := env.counts("SLURM_TASKS_PER_NODE")
	if err := errors.Join(totalErr, perNodeErr, tasksErr); err != nil {
		return nil, false, err
	}
	switch {
	case len(tasks) > 0 && len(tasks) < nodes && env.inStep():
		// A step on some of the nodes has overwritten the job's counts with its own.
		if perNode > 0 {
			return slices.Repeat([]int{perNode}, nodes), true, nil
		}
		tasks, err = tasksFromCPUs(env, nodes)
		return tasks, false, err
	case len(tasks) == 0 && perNode > 0:
		tasks = slices.Repeat([]int{perNode}, nodes)
	case len(tasks) == 0:
		return nil, false, fmt.Errorf("SLURM_TASKS_PER_NODE%s is not set", env.suffix)
	case len(tasks) != nodes:
		return nil, false, fmt.Errorf("SLURM_TASKS_PER_NODE%s has counts for %d nodes, but the job has %d", env.suffix, len(tasks), nodes)
	}
	sum := 0
	for _, n := range tasks {
		sum += n
	}
	if total != 0 && total != sum {
		return nil, false, fmt.Errorf("SLURM_NTASKS%s is %d, but SLURM_TASKS_PER_NODE%[1]s adds up to %[3]d", env.suffix, total, sum)
	}
	// The one task a node of "srun --pty bash" is the shell, and no request for ranks.
	shell := env.first("SLURM_PTY_PORT") != "" && env.inStep() && sum == nodes
	others := env.first("SLURM_NPROCS", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_SOCKET", "SLURM_NTASKS_PER_CORE")
	return tasks, perNode > 0 || !shell && (total > 0 || others != ""), nil
}

// tasksFromCPUs derives task counts as Slurm does for a job that asked for none.
func tasksFromCPUs(env environment, nodes int) ([]int, error) {
	cpus, cpusErr := env.counts("SLURM_JOB_CPUS_PER_NODE")
	each, eachErr := env.count("SLURM_CPUS_PER_TASK")
	if err := errors.Join(cpusErr, eachErr); err != nil {
		return nil, err
	}
	if len(cpus) != nodes {
		return nil, fmt.Errorf("SLURM_JOB_CPUS_PER_NODE%s has counts for %d nodes, but the job has %d", env.suffix, len(cpus), nodes)
	}
	for i := range cpus {
		cpus[i] = max(cpus[i]/cmp.Or(each, 1), 1)
	}
	return cpus, nil
}

// Hosts returns the job's nodes. Their slots are the tasks that the job asked
// for; if it asked for none, one per GPU; else the tasks that Slurm reports.
func (a *Allocation) Hosts() []hostfile.Host {
	var hosts []hostfile.Host
	index := map[string]int{}
	for _, p := range a.parts {
		for _, n := range p.nodes {
			i, seen := index[n.name]
			if !seen {
				i = len(hosts)
				index[n.name], hosts = i, append(hosts, hostfile.Host{Name: n.name})
			}
			if !p.asked && n.gpus > 0 {
				hosts[i].Slots += n.gpus
			} else {
				hosts[i].Slots += n.tasks
			}
		}
	}
	return hosts
}

// ExtraTask reports whether this process is a task of a job step other than the
// first. It holds even where Read fails.
func ExtraTask(environ []string) bool {
	task, _, err := newEnvironment(environ).task()
	return err == nil && task > 0
}
