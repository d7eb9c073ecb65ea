// Package slurm owns what gorun knows of Slurm: an allocation's variables
// become hosts, and a job becomes an srun command line.
package slurm

import (
	"errors"
	"fmt"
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

	env     environment
	parts   []part
	version version
	// group is "HET" or "PACK", as a heterogeneous job's variables have it, or "".
	group string
	// withoutGPUs says that steps ask for no GPUs, since another step has them.
	withoutGPUs bool
}

// A part is one component of a heterogeneous job, or all of a plain one.
type part struct {
	nodes []node
	// asked says that the job chose its task count, and Slurm did not derive it.
	asked bool
	// unsure says that only srun can tell which nodes get how many of those tasks.
	unsure bool
	// hasGPUs says that the variables show GPUs, though perhaps not how many each node has.
	hasGPUs bool
	// outside says that the variables have no count for any node, as on a login node.
	outside bool
	// totalGPUs is the job's --gpus, or 0.
	totalGPUs int
	// tasksPerGPU is the job's --ntasks-per-gpu, or 0.
	tasksPerGPU int
}

type node struct {
	name        string
	tasks, gpus int
	// cpus is 0 where it is not known.
	cpus int
}

// Read returns the allocation that an environment describes, or nil if it names
// no job or none of its nodes. Variables may disagree: only one that cannot be
// parsed is an error. It runs no program.
func Read(environ []string) (*Allocation, error) {
	env := newEnvironment(environ)
	a := &Allocation{JobID: env.first("SLURM_JOB_ID", "SLURM_JOBID"), env: env}
	if a.JobID == "" {
		return nil, nil
	}
	if err := a.read(); err != nil {
		return nil, fmt.Errorf("cannot read Slurm job %s: %w", a.JobID, err)
	}
	if len(a.parts) == 0 {
		return nil, nil
	}
	return a, nil
}

func (a *Allocation) read() (err error) {
	a.Task, a.Tasks, err = a.env.task()
	if err != nil {
		return err
	}
	envs, err := a.partEnvironments()
	if err != nil {
		return err
	}
	for i, env := range envs {
		p, err := readNodes(env)
		if err != nil || p.nodes == nil {
			return err
		}
		if err := p.readTasks(env); err != nil {
			return err
		}
		if err := p.readGPUs(env, i == 0); err != nil {
			return err
		}
		a.parts = append(a.parts, p)
	}
	return nil
}

// partEnvironments returns the variables of each part. Those of a heterogeneous
// job that only submitted this one are passed over.
func (a *Allocation) partEnvironments() ([]environment, error) {
	for _, a.group = range []string{"HET", "PACK"} {
		size := "SLURM_" + a.group + "_SIZE"
		count, err := a.env.count(size)
		if err != nil {
			return nil, err
		}
		if count > maxParts {
			return nil, fmt.Errorf("%s is %d, and the limit is %d", size, count, maxParts)
		}
		var envs []environment
		ours, whole := false, true
		for i := range count {
			env := environment{values: a.env.values, suffix: a.suffix(i)}
			id := env.first("SLURM_JOB_ID")
			envs = append(envs, env)
			ours = ours || id == "" || id == a.JobID
			whole = whole && env.nodeList() != ""
		}
		if ours && whole {
			return envs, nil
		}
	}
	a.group = ""
	return []environment{a.env}, nil
}

// suffix ends the names of a part's variables.
func (a *Allocation) suffix(part int) string {
	if a.group == "" {
		return ""
	}
	return "_" + a.group + "_GROUP_" + strconv.Itoa(part)
}

func readNodes(env environment) (p part, err error) {
	if env.nodeList() == "" {
		return p, nil
	}
	names, err := expandNodeList(env.nodeList())
	if err != nil {
		err = fmt.Errorf("SLURM_JOB_NODELIST%s: %w", env.suffix, err)
	}
	cpus, cpusErr := env.counts("SLURM_JOB_CPUS_PER_NODE")
	for i, name := range names {
		p.nodes = append(p.nodes, node{name: name})
		if len(cpus) == len(names) {
			p.nodes[i].cpus = cpus[i]
		}
	}
	return p, errors.Join(err, cpusErr)
}

// Hosts returns the job's nodes. Their slots are the tasks that the job asked for. If it asked for
// none, a node has one slot per GPU, or without GPUs as many as Slurm reports tasks. Tasks that it
// asked for per GPU go where the GPUs are, even if srun's would not.
func (a *Allocation) Hosts() []hostfile.Host {
	var hosts []hostfile.Host
	index, usable := map[string]int{}, a.usableGPUs()
	for _, p := range a.parts {
		followsGPUs := p.followsGPUs()
		for _, n := range p.nodes {
			i, seen := index[n.name]
			if !seen {
				i = len(hosts)
				index[n.name] = i
				hosts = append(hosts, hostfile.Host{Name: n.name})
			}
			switch gpus := min(n.gpus, usable); {
			case !p.asked && gpus > 0:
				hosts[i].Slots += gpus
			case followsGPUs:
				hosts[i].Slots += n.gpus * p.tasksPerGPU
			default:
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

// StepTask returns this process's number among the tasks of its job step, and a text
// that tells the step from all others. Outside a step it is task 0 of 1.
func StepTask(environ []string) (step string, task, tasks int) {
	env := newEnvironment(environ)
	task, tasks, err := env.task()
	if err != nil {
		return "", 0, 1
	}
	return fmt.Sprintf("%s %s.%s %s", env.first("SLURM_CLUSTER_NAME"), env.first("SLURM_JOB_ID", "SLURM_JOBID"),
		env.first("SLURM_STEP_ID", "SLURM_STEPID"), env.first("SLURM_RESTART_COUNT")), task, tasks
}
