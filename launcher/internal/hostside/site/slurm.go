package site

import (
	"maps"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/slurm"
)

// Slurm is the part of a Recipe that concerns a Slurm job.
type Slurm struct {
	// InJob says that gorun runs in one.
	InJob bool
	// Lightning says that the program uses it, and so expects Slurm's variables to count.
	Lightning bool
	// ChosenGPUs narrow each node's GPUs as the user narrowed the launcher's.
	ChosenGPUs []slurm.GPUChoice
	// BorrowedGPUs, if set, are the job's GPUs on each node. gorun's step could
	// not ask for them, so Slurm does not name them to it.
	BorrowedGPUs map[string][]string
}

// inStep reports whether a host's variables are those of a task of srun's.
func (s Slurm) inStep(env environ.Env) bool { return s.InJob && env["SLURM_STEP_ID"] != "" }

// yieldToStep takes out of forward what srun has already brought to this host. A
// value that differs here was meant to: it is a container image's, a task
// prolog's or the node's own. Slurm's variables still describe the job as the
// user knows it, and not gorun's step.
func (s Slurm) yieldToStep(login, forward environ.Env) {
	if s.inStep(login) {
		maps.DeleteFunc(forward, func(name, _ string) bool {
			_, brought := login[name]
			return brought && !strings.HasPrefix(name, "SLURM_")
		})
	}
}

// showGPUs corrects the variables in which Slurm has named a rank's GPUs. It
// leaves alone those that the user set by name.
func (s Slurm) showGPUs(env environ.Env, set []string) {
	if !s.inStep(env) {
		return
	}
	node, named := env["SLURMD_NODENAME"], environ.From(set)
	show := func(name, gpus string) {
		if _, ok := named[name]; !ok {
			env[name] = gpus
		}
	}
	if gpus, ok := s.BorrowedGPUs[node]; ok {
		for _, name := range []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"} {
			show(name, strings.Join(gpus, ","))
		}
	}
	for _, choice := range s.ChosenGPUs {
		show(choice.Variable, choice.On(node, env[choice.Variable]))
	}
}
