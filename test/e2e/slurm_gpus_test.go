package e2e

import (
	"slices"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestSlurmTasksPerGPUFollowUnevenGPUs(t *testing.T) {
	if release := cluster.SlurmRelease(t); release < "20.11" || release >= "25.11" {
		t.Skip("this Slurm lacks --ntasks-per-gpu, or waits for an even share of GPUs")
	}
	c := newSlurm(t, "a", "b")
	sbatch(c, "-wb --gres=gpu:3", "echo up; sleep 600").Await("up")
	for _, row := range []struct {
		options string
		perGPU  int
	}{
		{"-N2 --gpus=4 --ntasks-per-gpu=1", 1},
		{"-N2 --gpus=4 --ntasks-per-gpu=2", 2},
	} {
		for _, way := range slurmWays {
			r := sbatch(c, row.options, "gorun "+way+showPlace).Wait().Want(0)
			wantRanks(t, r.WantNo("warning", "idle"), slices.Concat(places("a", 3*row.perGPU, "0,1,2"), places("b", row.perGPU, "3"))...)
		}
	}
}
