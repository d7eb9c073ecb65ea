package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// A request is what the variables say of one part's tasks. A count is 0 where
// its variable is not set.
//
// Slurm writes SLURM_TASKS_PER_NODE afresh for every job. It writes the others
// only for a job that has such an option, so they may be left over from the job
// that submitted this one.
type request struct {
	total, perNode, cpusEach int
	// layout is SLURM_TASKS_PER_NODE.
	layout []int
}

func readRequest(env environment) (r request, err error) {
	var errs [4]error
	r.total, errs[0] = env.count("SLURM_NTASKS", "SLURM_NPROCS")
	r.perNode, errs[1] = env.count("SLURM_NTASKS_PER_NODE")
	r.cpusEach, errs[2] = env.count("SLURM_CPUS_PER_TASK")
	r.layout, errs[3] = env.counts("SLURM_TASKS_PER_NODE")
	return r, errors.Join(errs[:]...)
}

// readTasks gives each node its tasks, and says whether the job asked for them.
func (p *part) readTasks(env environment) error {
	r, err := readRequest(env)
	if err != nil {
		return err
	}
	nodes, room := len(p.nodes), make([]int, len(p.nodes))
	for i, n := range p.nodes {
		room[i] = max(n.cpus/cmp.Or(r.cpusEach, 1), 1)
	}
	tasks, granted, even := r.layout, sum(r.layout), slices.Repeat([]int{r.perNode}, nodes)
	switch {
	case len(r.layout) != nodes && r.perNode > 0:
		// A step on some of the nodes has overwritten the job's counts with its own.
		tasks, p.asked = even, true
	case len(r.layout) == 0 && r.total >= nodes:
		tasks, p.asked = deal(r.total, room), true
	case len(r.layout) != nodes:
		tasks = room
	case granted == r.perNode*nodes && cmp.Or(r.total, granted) == granted:
		// Under CR_Pack_Nodes the layout ignores --ntasks-per-node, but srun does not.
		tasks, p.asked = even, true
	case granted == r.total:
		p.asked = !r.implied(env, nodes)
		// The layout is in blocks and goes by CPUs alone, where srun's may not.
		inBlocks := strings.HasPrefix(cmp.Or(env.first("SLURM_DISTRIBUTION"), "block"), "block")
		p.unsure = p.asked && nodes > 1 && granted > nodes && (env.bindsGPUs() || !inBlocks) && !env.inStep()
	case (granted == r.perNode*nodes || r.fitsGPUs(env)) && nodes <= r.total && r.total < granted:
		// Slurm grants the tasks for every node or GPU, but srun starts only --ntasks.
		tasks = deal(r.total, room)
		p.asked = true
		p.unsure = nodes > 1 && r.total > nodes
	default:
		p.asked = r.fitsGPUs(env)
	}
	for i := range p.nodes {
		p.nodes[i].tasks = tasks[i]
	}
	return nil
}

// fitsGPUs reports whether --gpus-per-task or --ntasks-per-gpu explains the first
// node's tasks, and so is this job's own request.
func (r request) fitsGPUs(env environment) bool {
	// A value that cannot be parsed counts as 0, which fits nothing.
	gpus, _ := environment{values: env.values}.localGPUs()
	perTask, _ := env.gpuRequest("SLURM_GPUS_PER_TASK")
	perGPU, _ := env.count("SLURM_NTASKS_PER_GPU")
	return gpus > 0 && (perTask*r.layout[0] == gpus || perGPU*gpus == r.layout[0])
}

// implied reports whether SLURM_NTASKS is what Slurm sets for a job that asked
// for no tasks. A job that asked for just that many looks the same.
func (r request) implied(env environment, nodes int) bool {
	// The one task a node of "srun --pty bash" is the shell, whether gorun runs in
	// that shell or in a job that was submitted from it.
	shells, _ := env.count("SLURM_STEP_NUM_TASKS")
	shell := env.first("SLURM_PTY_PORT") != "" && r.total == nodes && cmp.Or(shells, nodes) == nodes
	if env.inStep() {
		return shell
	}
	// sbatch and salloc multiply the nodes by the threads of a core (_opt_verify).
	threads, _ := env.count("SLURM_THREADS_PER_CORE")
	if threads == 0 && strings.Contains(env.first("SLURM_HINT"), "nomultithread") {
		threads = 1
	}
	return (shell || r.total == nodes*threads) && !env.bindsGPUs()
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// deal shares out tasks as srun's block distribution does (_task_layout_block):
// one to each node in turn while it has room, and when none has, to all again.
func deal(tasks int, room []int) []int {
	dealt, roomiest := make([]int, len(room)), slices.Max(room)
	for round := 0; tasks > 0; round++ {
		for i := 0; i < len(room) && tasks > 0; i++ {
			if round < room[i] || round >= roomiest {
				dealt[i]++
				tasks--
			}
		}
	}
	return dealt
}

// CountTasks runs a bare srun to see where it puts the job's tasks, if the
// variables leave that open. If it fails, Hosts keeps to the likeliest layout.
func (a *Allocation) CountTasks(ctx context.Context, srun Srun) error {
	p := &a.parts[0]
	if !p.unsure || len(a.parts) > 1 || a.withoutGPUs {
		return nil
	}
	// Under CR_Pack_Nodes srun would leave nodes out, unless given their number.
	options := []string{"--mpi=none", fmt.Sprint("--nodes=", len(p.nodes)), "--ntasks=" + a.env.first("SLURM_NTASKS", "SLURM_NPROCS")}
	c := Command{
		Args: slices.Concat(options, a.sharing(nil), []string{"/bin/sh", "-c", `echo "task $SLURMD_NODENAME"`}),
		// The step inherits the job's own request for GPUs, where these may be left over.
		Unset: a.variables(streamOptions, memoryOptions, []string{"SLURM_GPUS=", "SLURM_GPUS_PER_"}),
	}
	if cpus := a.env.first("SLURM_CPUS_PER_TASK"); cpus != "" {
		c.Env = []string{"SRUN_CPUS_PER_TASK=" + cpus} // srun 22.05 and 23.02 read only this
	}
	out, err := srun(ctx, c)
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for line := range strings.Lines(out) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "task "); ok {
			counts[name]++
		}
	}
	if i := slices.IndexFunc(p.nodes, func(n node) bool { return counts[n.name] == 0 }); i >= 0 {
		return fmt.Errorf("%s did not answer", p.nodes[i].name)
	}
	for i, n := range p.nodes {
		p.nodes[i].tasks = counts[n.name]
	}
	return nil
}

// InBlocks reports whether srun's block distribution gives the hosts their slots.
// Any other layout has to be spelt out, and the pmi2 plugin then tells the MPI
// library that every task has a node to itself (seen in Slurm 22.05).
func (a *Allocation) InBlocks(hosts []hostfile.Host) bool {
	byPart, err := a.split(Step{Hosts: hosts, Ordered: true})
	return err == nil && len(a.parts) == 1 && a.parts[0].inBlocks(byPart[0])
}

// inBlocks is InBlocks for one part. It goes by the nodes' CPUs alone, in the job's order:
// --ntasks-per-node makes no difference to an overcommitted step.
func (p part) inBlocks(hosts []hostfile.Host) bool {
	var cpus, slots []int
	for _, n := range p.nodes {
		if i := len(cpus); i < len(hosts) && hosts[i].Name == n.name && n.cpus > 0 {
			cpus = append(cpus, n.cpus)
			slots = append(slots, hosts[i].Slots)
		}
	}
	return len(cpus) > 0 && len(cpus) == len(hosts) && slices.Equal(deal(sum(slots), cpus), slots)
}
