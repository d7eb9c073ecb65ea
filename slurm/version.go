package slurm

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
)

// A version is a Slurm release as one number: 20.11.3 is 20_11_03. Zero stands
// for a version that is not known, which is taken to be the newest.
type version int

// A trait is a behaviour that only some versions have.
type trait int

const (
	packNames trait = iota
	gpusPerSocket
	needsOverlap
	needsWhole
	chargesMemory
	keepsGPUs
	leavesGPUVariables
	refusesNodeCount
)

// traits is all that gorun does differently from one version to the next, from
// 17.11 to 26.05. A row holds from its first version up to, but not including,
// its second; 0 leaves an end open. Paths are in SchedMD/slurm.
var traits = map[trait]struct{ from, before version }{
	// A heterogeneous job has SLURM_PACK_SIZE, variables that end in _PACK_GROUP_n,
	// and --pack-group (env_array_overwrite_pack_fmt, src/common/env.c).
	packNames: {0, 20_02_00},
	// A step can ask for GPUs per socket, and then gets all that the job has on each
	// node (_step_alloc, src/common/gres.c; later _step_get_gres_needed).
	gpusPerSocket: {19_05_00, 0},
	// Steps share CPUs only with --overlap. Before, they always did, and srun had no
	// such option (NEWS, 20.11.0rc1).
	needsOverlap: {20_11_00, 0},
	// A step has only its tasks' CPUs without --whole (NEWS, 20.11.0rc1 and 20.11.3).
	needsWhole: {20_11_00, 20_11_03},
	// A step's memory is taken from the other steps, and before 20.11 is only its
	// tasks' share of --mem-per-cpu. With --mem=0 it has all of the job's and takes
	// none (step_alloc_lps, src/slurmctld/step_mgr.c).
	chargesMemory: {0, 22_05_00},
	// No two steps can have the same GPU, so the second waits (_step_test,
	// src/common/gres.c; RELEASE_NOTES of 22.05, on --overlap).
	keepsGPUs: {0, 22_05_00},
	// A job with no GPUs keeps SLURM_JOB_GPUS from the job that submitted it
	// (gres_common_gpu_set_env, src/plugins/gres/common, now unsets such variables).
	leavesGPUVariables: {0, 22_05_00},
	// --nodes with --distribution=arbitrary is an error (_validate_arbitrary,
	// src/common/slurm_opt.c).
	refusesNodeCount: {23_11_00, 0},
}

func (v version) has(t trait) bool {
	row := traits[t]
	if v == 0 {
		return row.before == 0
	}
	return row.from <= v && (row.before == 0 || v < row.before)
}

// AskVersion makes later commands suit this Slurm. Until it has succeeded they
// suit the newest, and also every version from 22.05 on.
func (a *Allocation) AskVersion(ctx context.Context, srun Srun) error {
	out, err := srun(ctx, Command{Args: []string{"--version"}})
	if err != nil {
		return err
	}
	// It prints "slurm 19.05.8", or on Debian "slurm-wlm 22.05.8".
	found := regexp.MustCompile(`(?m)^slurm\S* (\d\d)\.(\d\d)\.(\d\d?)`).FindStringSubmatch(out)
	if found == nil {
		return fmt.Errorf("srun --version printed %.60q", out)
	}
	a.version = 0
	for _, digits := range found[1:] {
		n, _ := strconv.Atoi(digits) // the pattern has checked them
		a.version = 100*a.version + version(n)
	}
	return nil
}
