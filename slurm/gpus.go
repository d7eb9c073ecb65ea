package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// unknown is the GPU count of a node that the variables say nothing of.
const unknown = -1

// readGPUs takes what the variables tell. They count only this node's GPUs, and
// --gres leaves no other trace. here says that this process runs in the part.
func (p *part) readGPUs(env environment, here bool) error {
	total, totalErr := env.gpuRequest("SLURM_GPUS")
	perNode, perNodeErr := env.gpuRequest("SLURM_GPUS_PER_NODE")
	perTask, perTaskErr := env.gpuRequest("SLURM_GPUS_PER_TASK")
	perSocket, perSocketErr := env.gpuRequest("SLURM_GPUS_PER_SOCKET")
	local, localErr := environment{values: env.values}.localGPUs()
	if err := errors.Join(totalErr, perNodeErr, perTaskErr, perSocketErr, localErr); err != nil {
		return err
	}
	p.tasksPerGPU, _ = env.count("SLURM_NTASKS_PER_GPU") // one that cannot be parsed explains no tasks
	nodeName := cmp.Or(env.values["SLURMD_NODENAME"], p.nodes[0].name)
	at := slices.IndexFunc(p.nodes, func(n node) bool { return n.name == nodeName })
	// A step may have left out the GPUs. A node outside the job is where salloc ran.
	if !here || at < 0 || local == 0 && env.inStep() && !env.slicesGPUs() {
		local = unknown
	}
	p.outside = local == unknown
	// The requests may be left over from another job, so this node's count comes first.
	p.totalGPUs, p.hasGPUs = total, local > 0 || local == unknown && max(total, perNode, perTask, perSocket) > 0
	even := total == 0 && !env.bindsGPUs() && perSocket == 0 && !env.inStep()
	for i := range p.nodes {
		switch n := &p.nodes[i]; {
		case local == 0 || local > 0 && (even || i == at):
			n.gpus = local
		case perTask > 0 && p.asked && !p.unsure && (local == unknown || local == perTask*p.nodes[at].tasks):
			n.gpus = perTask * n.tasks
		case perNode > 0 && (local == unknown || local == perNode) && (total == 0 || total == perNode*len(p.nodes)):
			n.gpus = perNode
		case total > 0 && len(p.nodes) == 1:
			n.gpus = total
		default:
			n.gpus = unknown
		}
	}
	return nil
}

// followsGPUs reports whether --ntasks-per-gpu accounts for all of the part's tasks,
// and so was not left over from another job.
func (p *part) followsGPUs() bool {
	unexplained := 0
	for _, n := range p.nodes {
		if n.gpus == unknown {
			return false
		}
		unexplained += n.tasks - n.gpus*p.tasksPerGPU
	}
	return p.tasksPerGPU > 0 && unexplained == 0
}

// gpuRequest adds up a request such as "4", "a100" or "a100:2,v100:1".
func (e environment) gpuRequest(name string) (int, error) {
	sum := 0
	for item := range strings.SplitSeq(cmp.Or(e.first(name), "0"), ",") {
		n, err := parseCount(item[strings.LastIndex(item, ":")+1:])
		// A type that is asked for without a count means one GPU.
		if err != nil && regexp.MustCompile(`^[\w.+-]*[[:alpha:]][\w.+-]*$`).MatchString(item) {
			n = 1
		} else if err != nil {
			return 0, fmt.Errorf("%s: %w", name+e.suffix, err)
		}
		sum += n
	}
	return sum, nil
}

// slicesGPUs says that the job has parts of GPUs, which a step cannot ask for as GPUs.
func (e environment) slicesGPUs() bool {
	return e.first("SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") != ""
}

// gpuList returns the node's own numbers for the GPUs that this process was given.
func (e environment) gpuList() string {
	if e.hasStepID() && !e.inStep() && e.values["ENVIRONMENT"] == "BATCH" {
		return e.first("SLURM_JOB_GPUS")
	}
	return e.first("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
}

// localGPUs counts the job's GPUs on this node. On a login node that is unknown.
func (e environment) localGPUs() (int, error) {
	// Slurm before 21.08 has only the lists.
	list := e.gpuList()
	switch {
	case e.slicesGPUs():
		return 0, nil
	case e.first("SLURM_GPUS_ON_NODE") != "":
		return e.count("SLURM_GPUS_ON_NODE")
	case list != "":
		return strings.Count(list, ",") + 1, nil
	case e.first("SLURMD_NODENAME", "SLURM_PROCID") != "":
		return 0, nil
	}
	return unknown, nil
}

// GPUs returns the number of GPUs on each node where that is known. Those that
// the user has hidden are not counted.
func (a *Allocation) GPUs() map[string]int {
	gpus, usable := map[string]int{}, a.usableGPUs()
	for _, p := range a.parts {
		for _, n := range p.nodes {
			if n.gpus != unknown {
				gpus[n.name] += min(n.gpus, usable)
			}
		}
	}
	return gpus
}

// CountGPUs completes the counts that Hosts depends on, or with all set every
// count, by a short job step where the variables do not have them. If that
// fails, the job's GPUs are taken to be evenly spread.
func (a *Allocation) CountGPUs(ctx context.Context, srun Srun, all bool) error {
	var errs []error
	for i := range a.parts {
		p := &a.parts[i]
		if (all || !p.asked || p.tasksPerGPU > 0) && slices.ContainsFunc(p.nodes, func(n node) bool { return n.gpus == unknown }) {
			if err := a.askNodes(ctx, srun, p); err != nil {
				p.guessGPUs()
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

func (a *Allocation) askNodes(ctx context.Context, srun Srun, p *part) error {
	const script = `echo "gpus $SLURMD_NODENAME $SLURM_GPUS_ON_NODE $SLURM_STEP_GPUS"`
	step := Step{Task: []string{"/bin/sh", "-c", script}}
	for _, n := range p.nodes {
		step.Hosts = append(step.Hosts, hostfile.Host{Name: n.name, Slots: 1})
	}
	command, err := a.Command(step)
	if err != nil {
		return err
	}
	out, err := srun(ctx, command)
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for line := range strings.Lines(out) {
		if words := strings.Split(line, " "); len(words) == 4 && words[0] == "gpus" {
			env := newEnvironment([]string{"SLURMD_NODENAME=" + words[1], "SLURM_GPUS_ON_NODE=" + words[2], "SLURM_STEP_GPUS=" + words[3]})
			counts[words[1]], err = env.localGPUs()
			if err != nil {
				return err
			}
		}
	}
	for i, n := range p.nodes {
		count, ok := counts[n.name]
		if !ok {
			return fmt.Errorf("%s did not answer", n.name)
		}
		p.nodes[i].gpus = count
	}
	return nil
}

func (p *part) guessGPUs() {
	left, nodes, seen := p.totalGPUs, 0, 0
	for _, n := range p.nodes {
		if n.gpus == unknown {
			nodes++
		} else {
			left, seen = left-n.gpus, n.gpus
		}
	}
	for i := range p.nodes {
		if n := &p.nodes[i]; n.gpus == unknown {
			n.gpus = seen
			if p.totalGPUs > 0 {
				n.gpus = max(left+nodes-1, 0) / nodes
			}
			left, nodes = left-n.gpus, nodes-1
		}
	}
}
