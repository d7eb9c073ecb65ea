package slurm

import "github.com/gorun/gorun/hostfile"

// InBlocks reports whether srun's block distribution gives the hosts their slots.
// Any other layout has to be spelt out, and the pmi2 plugin then tells the MPI
// library that every task has a node to itself (seen in Slurm 22.05).
func (a *Allocation) InBlocks(hosts []hostfile.Host) bool {
	byPart, err := a.split(Step{Hosts: hosts, Ordered: true})
	return err == nil && len(a.parts) == 1 && a.parts[0].inBlocks(byPart[0])
}

// inBlocks deals tasks as _task_layout_block does: one to each node in turn, in
// the job's order, while it has a CPU left, and when none has, to all again.
// --ntasks-per-node makes no difference to an overcommitted step.
func (p part) inBlocks(hosts []hostfile.Host) bool {
	var cpus []int
	left, free := 0, 0
	for _, n := range p.nodes {
		if len(cpus) < len(hosts) && hosts[len(cpus)].Name == n.name && n.cpus > 0 {
			left, free = left+hosts[len(cpus)].Slots, free+n.cpus
			cpus = append(cpus, n.cpus)
		}
	}
	if len(cpus) < len(hosts) {
		return false
	}
	dealt := make([]int, len(hosts))
	for i := 0; left > 0; i = (i + 1) % len(hosts) {
		if dealt[i] < cpus[i] || free <= 0 && (i == 0 || free < 0) {
			if dealt[i]++; dealt[i] > hosts[i].Slots {
				return false
			}
			left, free = left-1, free-1
		}
	}
	return true
}
