package site

import (
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/slurm"
)

// Slurm is the part of a Recipe that concerns a Slurm job.
type Slurm struct {
	// InJob says that gorun runs in one.
	InJob bool
}

func (s Slurm) jobEnv(slots []hostfile.Slot) []string {
	if !s.InJob {
		return nil
	}
	return slurm.JobEnv(slots)
}

func (s Slurm) rankEnv(slot hostfile.Slot) []string {
	if !s.InJob {
		return nil
	}
	return slurm.RankEnv(slot)
}
