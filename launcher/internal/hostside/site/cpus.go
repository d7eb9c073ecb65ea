package site

import (
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

const (
	threadsVariable = "OMP_NUM_THREADS"
	deviceOrder     = "CUDA_DEVICE_ORDER"
	byBus           = "PCI_BUS_ID"
)

// dealCPUs sets a rank's CPUs and its number of threads. Gpus has the GPU of each of the
// host's ranks, or is nil.
func (h *Host) dealCPUs(rank Rank, gpus []string, launch *Launch) (err error) {
	sharers := 0
	if h.Bind != "" {
		sharers, err = h.bind(rank, gpus, launch)
		if err != nil {
			return err
		}
	}
	if err := h.asLSFTask(rank, launch); err != nil {
		return err
	}
	if ranks := rank.Slot.LocalSize; ranks > 1 {
		h.suggest(launch.Env, threadsVariable+"="+strconv.Itoa(threads(launch, ranks, sharers)))
	}
	return nil
}

// bind carries out --bind, given the GPU that each of the host's ranks will use.
// It returns the number of ranks that have the same CPUs as this one.
func (h *Host) bind(rank Rank, gpus []string, launch *Launch) (sharers int, err error) {
	slot := rank.Slot
	shares, err := hostinfo.ShareCPUs(h.Bind, max(slot.LocalSize, slot.LocalRank+1), h.nodesOf(gpus, launch))
	if err != nil {
		return 0, err
	}
	launch.CPUs = shares[slot.LocalRank]
	return len(slices.DeleteFunc(shares, func(cpus []int) bool { return !slices.Equal(cpus, launch.CPUs) })), nil
}

// nodesOf returns the NUMA node of each GPU, or nil unless all are known.
func (h *Host) nodesOf(gpus []string, launch *Launch) (nodes []int) {
	env := launch.Env.List()
	for _, id := range gpus {
		nodes = append(nodes, h.devices().Node(env, id))
	}
	if nodes == nil || slices.Contains(nodes, -1) {
		return nil
	}
	// By default CUDA numbers the fastest GPU first, which gorun cannot foresee.
	if h.devices().NVIDIA() && slices.ContainsFunc(gpus, func(id string) bool { return !strings.HasPrefix(id, "GPU-") }) {
		h.suggest(launch.Env, deviceOrder+"="+byBus)
		if launch.Env[deviceOrder] != byBus {
			launch.Warnings = append(launch.Warnings, "--bind cannot put ranks beside their GPUs unless "+deviceOrder+" is "+byBus)
			return nil
		}
	}
	return nodes
}

// threads returns a rank's share of the CPUs. Left to itself, each rank's OpenMP would start a
// thread for every CPU. Sharers is the number of ranks that are bound to the same CPUs, or
// zero.
func threads(launch *Launch, ranks, sharers int) int {
	pool, own := runtime.NumCPU(), len(launch.CPUs)
	// An agent that one of srun's tasks started may be bound to that task's CPUs.
	if granted, err := strconv.Atoi(launch.Env["SLURM_CPUS_ON_NODE"]); err == nil && own > 0 && sharers == 0 {
		pool = granted
	}
	share := pool / ranks
	if sharers > 0 {
		share = own / sharers
	} else if own > 0 {
		share = min(share, own)
	}
	return max(1, min(share, hostinfo.CPUQuota()/ranks))
}
