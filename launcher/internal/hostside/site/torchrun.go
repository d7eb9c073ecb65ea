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
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// This file lays down torchrun's variables, both under that name and for gorun's own command.

// TorchrunJob is what torchrun's variables tell every rank of an attempt.
type TorchrunJob struct {
	MasterAddr                               string
	MasterPort, Hosts, Restarts, MaxRestarts int
}

func (j TorchrunJob) env() []string {
	return []string{
		"MASTER_ADDR=" + j.MasterAddr, "MASTER_PORT=" + strconv.Itoa(j.MasterPort),
		"GROUP_WORLD_SIZE=" + strconv.Itoa(j.Hosts), "TORCHELASTIC_MAX_RESTARTS=" + strconv.Itoa(j.MaxRestarts),
		"GORUN_RESTART_COUNT=" + strconv.Itoa(j.Restarts), "TORCHELASTIC_RESTART_COUNT=" + strconv.Itoa(j.Restarts),
	}
}

// Torchrun is the part of a Recipe for ranks that are one host's share of a job, and
// that must find what torchrun would have given them.
type Torchrun struct {
	TorchrunJob
	JobID, RunID, Role, Signals string
	// RoleSize counts the job's ranks that have this host's Role.
	RoleSize int
	// VirtualLocalRank shows each rank one GPU, and a LOCAL_RANK of 0.
	VirtualLocalRank bool
	// Store says that the launcher serves PyTorch's store.
	Store bool
	// Link is empty unless the ranks have a tested network to other machines.
	Link netprobe.Choice
	// Ranks are by local rank.
	Ranks []TorchrunRank
	// Temporary are directories, parents first, that are to be removed unless they hold a
	// file. The agent does it, as it outlasts a launcher that is killed.
	Temporary []string
}

// TorchrunRank is one rank's command, and its place in the whole job.
type TorchrunRank struct {
	Args      []string
	Slot      hostfile.Slot
	RoleRank  int
	ErrorFile string
}

// Env returns the variables that a rank gets, given those that torchrun was started with.
func (t *Torchrun) Env(local int, inherited environ.Env) []string {
	rank := t.Ranks[local]
	env := environ.Env{"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
	if len(t.Ranks) > 1 {
		env[threadsVariable] = "1"
	}
	env.Remove(inherited.Names()...) // The user's values win over those two.
	env.Set(t.env()...)
	env.Set(environ.ForTorchrunSlot(rank.Slot)...)
	env.Set("ROLE_NAME="+t.Role, "ROLE_RANK="+strconv.Itoa(rank.RoleRank), "ROLE_WORLD_SIZE="+strconv.Itoa(t.RoleSize))
	env.Set("TORCHELASTIC_RUN_ID="+t.RunID, "TORCHELASTIC_ERROR_FILE="+rank.ErrorFile, "TORCHELASTIC_SIGNALS_TO_HANDLE="+t.Signals)
	env.Set("GORUN_JOB_ID="+t.JobID, noAgentStore)
	if t.Store {
		env.Set("TORCHELASTIC_USE_AGENT_STORE=True")
	}
	if t.VirtualLocalRank {
		gpu := strconv.Itoa(local)
		if list, set := inherited[hostinfo.CUDADevices]; set {
			gpu = strings.TrimSpace(strings.Split(list, ",")[local]) // The command line's parser has counted them.
		}
		env.Set("LOCAL_RANK=0", hostinfo.CUDADevices+"="+gpu)
	}
	return env.List()
}

// noAgentStore has rank 0 serve PyTorch's store.
const noAgentStore = "TORCHELASTIC_USE_AGENT_STORE=False"

// ForNCCL marks those of a host's addresses that the settings in env keep NCCL off.
func ForNCCL(info netprobe.Info, env []string) netprobe.Info {
	report := Report{Network: info}
	(&Host{env: environ.From(env)}).checkInterfaces(&report)
	return report.Network
}

// launchAsTorchrun leaves out all that gorun tells Horovod and MPI, since it
// would describe this host's ranks as the whole job.
func (h *Host) launchAsTorchrun(rank Rank) (launch Launch, err error) {
	if rank.Slot.LocalRank >= len(h.Torchrun.Ranks) {
		return launch, fmt.Errorf("there is no local rank %d", rank.Slot.LocalRank)
	}
	launch = Launch{Args: h.Torchrun.Ranks[rank.Slot.LocalRank].Args, Env: maps.Clone(h.env)}
	launch.Env.Default(h.Defaults...)
	forHorovodOrMPI := func(entry string) bool {
		return strings.HasPrefix(entry, "HOROVOD_") || strings.HasPrefix(entry, "PMI_") || strings.HasPrefix(entry, "MPI_")
	}
	launch.Env.Default(slices.DeleteFunc(h.networkDefaults(h.Torchrun.Link, &launch), forHorovodOrMPI)...)
	launch.Env.Set(slices.DeleteFunc(slices.Clone(rank.Own), forHorovodOrMPI)...)
	if h.Bind != "" {
		gpus := hostinfo.GPUs(h.env.List())
		if len(gpus) < rank.Slot.LocalSize {
			gpus = nil
		}
		_, err = h.bind(rank, gpus[:min(len(gpus), rank.Slot.LocalSize)], &launch)
	}
	launch.Env.Set(h.Torchrun.Env(rank.Slot.LocalRank, h.env)...)
	if rank.Terminal {
		h.suitTerminal(launch.Env)
	}
	return launch, err
}

// imitateTorchrun gives a rank of gorun's own command those of torchrun's variables
// that say nothing of Horovod's or gorun's placing.
func (h *Host) imitateTorchrun(env environ.Env, slot hostfile.Slot) {
	env.Set("ROLE_RANK="+strconv.Itoa(slot.Rank), "ROLE_WORLD_SIZE="+strconv.Itoa(slot.Size))
	// An empty error file has @record log the error.
	h.suggest(env, "ROLE_NAME=default", noAgentStore, "TORCHELASTIC_ERROR_FILE=")
	if _, chosen := env["NCCL_ASYNC_ERROR_HANDLING"]; !chosen { // its name before PyTorch 2.2
		h.suggest(env, "TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
	}
	// Lightning prefers this variable to Slurm's, and then no longer requeues the job.
	// It ignores Slurm in jobs of these two names.
	name := env["SLURM_JOB_NAME"]
	if id := env["GORUN_JOB_ID"]; id != "" && (!h.Slurm.Lightning || env["SLURM_NTASKS"] == "" || name == "bash" || name == "interactive") {
		h.suggest(env, "TORCHELASTIC_RUN_ID="+id)
	}
}
