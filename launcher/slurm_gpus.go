package launcher

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// shareGPUs keeps gorun's step from waiting for GPUs that another step holds,
// under a Slurm that cannot give them to both. It reports whether srun is of use.
func (s slurmJob) shareGPUs(ctx context.Context) bool {
	if s.SharesGPUs() || !s.InGPUStep() && firstInJob(s.JobID) {
		_ = s.CheckGPUs(ctx, s.scontrol) // If this fails, gorun relies on Slurm's variables.
		if s.LacksGPUsOnANode() {
			s.spec.Slurm.BorrowedGPUs, _ = s.BorrowGPUs(ctx, s.scontrol) // if this fails, so will srun, which says why
		}
		return true
	}
	var err error
	s.spec.Slurm.BorrowedGPUs, err = s.BorrowGPUs(ctx, s.scontrol)
	if err == nil {
		return true
	}
	hosts, here := s.options.Hosts, environ.From(s.options.Environ)["SLURMD_NODENAME"]
	if len(hosts) == 0 {
		hosts = s.Hosts()
	}
	if s.options.Backend != Srun && !slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return !strings.EqualFold(h.Name, here) }) {
		return false // this process has the GPUs itself
	}
	s.warn("srun will wait until another step lets go of the job's GPUs, since this Slurm cannot share them (%v); "+
		"for a shell, use salloc or srun --gres=none", err)
	return true
}

// slurmMarks has the jobs for which this process holds firstInJob's mark.
var slurmMarks sync.Map

// firstInJob reports whether no other gorun of the job runs on this machine. The
// controller could not tell of one that has yet to start its step. The mark is a
// socket with no file, which goes when this process does.
func firstInJob(id string) bool {
	if mark, err := task.Listen("slurm-" + id); err == nil {
		slurmMarks.Store(id, mark)
	}
	_, first := slurmMarks.Load(id)
	return first
}
