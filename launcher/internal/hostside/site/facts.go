package site

import (
	"context"
	"fmt"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// Facts examines the host for the doctor, in the environment that Launch gives
// its first rank. Mpirun is the job's, if it has one. The layout is zero if the
// hosts' network could not be chosen.
func (h *Host) Facts(ctx context.Context, layout Layout, mpirun string) hostinfo.Facts {
	ranks := max(1, h.Host.Slots)
	launch, err := h.Launch(layout, Rank{Slot: hostfile.Slot{Host: h.Host.Name, Size: ranks, LocalSize: ranks, CrossSize: 1}})
	rank := hostinfo.Rank{NCCL: launch.Env[ncclInterfaces], Threads: launch.Env[threadsVariable], CPUs: launch.CPUs, Warnings: launch.Warnings}
	if h.nccl.file != "" {
		rank.NCCL, rank.NCCLFile = h.nccl.value, h.nccl.file
	}
	if err != nil {
		rank.Problems = []hostinfo.Problem{{What: fmt.Sprint("a rank cannot start: ", err)}}
	}
	// The doctor counts the GPUs that all the host's ranks choose from.
	launch.Env.Take(h.inherited(), DeviceLists()...)
	var facts hostinfo.Facts
	proctree.WithoutReaping(func() { facts = hostinfo.Gather(ctx, h.Dir, mpirun, h.Command, launch.Env.List()) })
	facts.Rank = rank
	facts.GPUProblems, _ = h.checkGPUs()
	return facts
}
