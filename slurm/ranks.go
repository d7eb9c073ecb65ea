package slurm

import (
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// JobEnv and RankEnv return the variables that srun would set if each rank were
// one of its tasks. PyTorch Lightning and JAX take their place from these, so a
// rank must not keep those of the batch script or of its host's agent.
func JobEnv(slots []hostfile.Slot) []string {
	var names []string
	var counts []int
	for _, slot := range slots {
		if slot.LocalRank == 0 {
			names = append(names, slot.Host)
			counts = append(counts, slot.LocalSize)
		}
	}
	size, nodes, perNode := strconv.Itoa(len(slots)), strconv.Itoa(len(names)), formatCounts(counts)
	return []string{
		"SLURM_NTASKS=" + size, "SLURM_NPROCS=" + size, "SLURM_STEP_NUM_TASKS=" + size,
		"SLURM_NNODES=" + nodes, "SLURM_STEP_NUM_NODES=" + nodes,
		"SLURM_TASKS_PER_NODE=" + perNode, "SLURM_STEP_TASKS_PER_NODE=" + perNode,
		// JAX looks for rank 0 on the first of these.
		"SLURM_STEP_NODELIST=" + formatNodeList(names),
	}
}

// RankEnv is the part of those variables that differs among ranks, for a job
// that fills its hosts in order.
func RankEnv(slot hostfile.Slot) []string {
	neighbours := make([]string, slot.LocalSize)
	for i := range neighbours {
		neighbours[i] = strconv.Itoa(slot.Rank - slot.LocalRank + i)
	}
	return []string{
		"SLURM_PROCID=" + strconv.Itoa(slot.Rank),
		"SLURM_LOCALID=" + strconv.Itoa(slot.LocalRank),
		"SLURM_NODEID=" + strconv.Itoa(slot.HostIndex),
		"SLURM_NTASKS_PER_NODE=" + strconv.Itoa(slot.LocalSize),
		"SLURM_GTIDS=" + strings.Join(neighbours, ","),
	}
}
