package slurm

import (
	"slices"

	"github.com/gorun/gorun/hostfile"
)

// InBlocks reports whether srun's block distribution gives the hosts their slots.
// Any other layout has to be spelt out, and the pmi2 plugin then tells the MPI
// library that every task has a node to itself (seen in Slurm 22.05).
func (a *Allocation) InBlocks(hosts []hostfile.Host) bool {
	byPart, err := a.split(Step{Hosts: hosts, Ordered: true})
	return err == nil && len(a.parts) == 1 && a.parts[0].inBlocks(byPart[0])
}

// inBlocks goes by the nodes' CPUs alone, in the job's order: --ntasks-per-node
// makes no difference to an overcommitted step.
func (p part) inBlocks(hosts []hostfile.Host) bool {
	var cpus, slots []int
	for _, n := range p.nodes {
		if i := len(cpus); i < len(hosts) && hosts[i].Name == n.name && n.cpus > 0 {
			cpus, slots = append(cpus, n.cpus), append(slots, hosts[i].Slots)
		}
	}
	return len(cpus) > 0 && len(cpus) == len(hosts) && slices.Equal(deal(sum(slots), cpus), slots)
}
