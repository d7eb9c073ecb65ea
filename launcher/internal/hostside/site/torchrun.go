package site

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// Torchrun is the part of a Recipe for ranks that are one host's share of a job, and
// that must find what torchrun would have given them.
type Torchrun struct {
	// Ranks are by local rank.
	Ranks []TorchrunRank
	// Temporary are directories, parents first, that are to be removed unless they hold a
	// file. The agent does it, as it outlasts a launcher that is killed.
	Temporary []string
}

// TorchrunRank is one rank's command, and the variables that it gets in any case.
type TorchrunRank struct{ Args, Env []string }

// launchAsTorchrun leaves out all that gorun tells Horovod, MPI and NCCL, since it
// would describe this host's ranks as the whole job.
func (h *Host) launchAsTorchrun(rank Rank) (launch Launch, err error) {
	if rank.Slot.LocalRank >= len(h.Torchrun.Ranks) {
		return launch, fmt.Errorf("there is no local rank %d", rank.Slot.LocalRank)
	}
	given := h.Torchrun.Ranks[rank.Slot.LocalRank]
	launch = Launch{Args: given.Args, Env: maps.Clone(h.env)}
	launch.Env.Default(h.Defaults...)
	launch.Env.Set(slices.DeleteFunc(slices.Clone(rank.Own), func(entry string) bool {
		return strings.HasPrefix(entry, "HOROVOD_") || strings.HasPrefix(entry, "PMI_") || strings.HasPrefix(entry, "MPI_")
	})...)
	if h.Bind != "" {
		gpus := hostinfo.GPUs(h.env.List())
		if len(gpus) < rank.Slot.LocalSize {
			gpus = nil
		}
		_, err = h.bind(rank, gpus[:min(len(gpus), rank.Slot.LocalSize)], &launch)
	}
	launch.Env.Set(given.Env...)
	return launch, err
}

// imitateTorchrun gives a rank of gorun's own command those of torchrun's variables
// that say nothing of Horovod's or gorun's placing.
func (h *Host) imitateTorchrun(env environ.Env, slot hostfile.Slot) {
	env.Set("ROLE_RANK="+strconv.Itoa(slot.Rank), "ROLE_WORLD_SIZE="+strconv.Itoa(slot.Size))
	// Rank 0 must serve PyTorch's store itself. An empty error file has @record log the error.
	h.suggest(env, "ROLE_NAME=default", "TORCHELASTIC_USE_AGENT_STORE=False", "TORCHELASTIC_ERROR_FILE=")
	if _, chosen := env["NCCL_ASYNC_ERROR_HANDLING"]; !chosen { // its name before PyTorch 2.2
		h.suggest(env, "TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
	}
	// Lightning prefers this variable to Slurm's, and then no longer requeues the job.
	// It ignores Slurm in jobs of these two names.
	name := env["SLURM_JOB_NAME"]
	if id := env["GORUN_JOB_ID"]; id != "" && (env["SLURM_NTASKS"] == "" || name == "bash" || name == "interactive") {
		h.suggest(env, "TORCHELASTIC_RUN_ID="+id)
	}
}
