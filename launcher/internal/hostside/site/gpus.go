package site

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

const migPrefix = "MIG-"

// DeviceLists are the variables in which a user or a scheduler chooses GPUs.
func DeviceLists() []string {
	return []string{hostinfo.CUDADevices, hostinfo.HIPDevices, hostinfo.ROCRDevices}
}

// inherited returns a rank's variables before --gpus has changed them.
func (h *Host) inherited() environ.Env {
	env := maps.Clone(h.env)
	h.Slurm.showGPUs(env, h.Set)
	return env
}

// GPUs returns all that the job has on this host.
func (h *Host) GPUs() []string {
	if h.Host.GPUs != nil {
		return h.Host.GPUs
	}
	return hostinfo.GPUs(h.inherited().List())
}

// chosenGPUs is nil if a process keeps those that it inherits.
func (h *Host) chosenGPUs(layout Layout) []string {
	if layout.GPUs != nil {
		return layout.GPUs
	}
	return h.Host.GPUs
}

// checkGPUs compares the GPUs that the job asks for with those that it was given.
func (h *Host) checkGPUs() (problems []hostinfo.Problem, warnings []string) {
	env := h.inherited()
	if h.Host.GPUs == nil {
		for name, value := range environ.From(h.Withheld) {
			if own, set := env[name]; !set || own != value {
				warnings = append(warnings, fmt.Sprintf("%s=%s holds only on the machine where gorun runs; --gpus chooses GPUs on every host", name, value))
			}
		}
		slices.Sort(warnings)
		return nil, warnings
	}
	list := env.List()
	given, limit := h.devices().Visible(list)
	outside := slices.DeleteFunc(slices.Clone(h.Host.GPUs), func(wanted string) bool {
		return slices.ContainsFunc(given, func(id string) bool { return h.devices().Same(list, wanted, id) })
	})
	if limit == "" || len(outside) == 0 {
		return nil, nil
	}
	what := fmt.Sprintf("the job asks for GPU %s, outside %s=%s", strings.Join(outside, ","), limit, env[limit])
	switch {
	case h.Allocation != "":
	case limit == hostinfo.ROCRDevices:
		return nil, []string{what + ", whose GPUs HIP numbers from 0"}
	default:
		return nil, []string{what + "; --gpus and gpus= replace that list, and do not count within it"}
	}
	remedy := "Leave out --gpus and gpus=, or choose from " + strings.Join(given, ",") + "."
	if len(given) == 0 {
		remedy = "Ask the scheduler for GPUs."
	}
	return []hostinfo.Problem{{What: what + ", which is all that " + h.Allocation + " has there", Remedy: remedy}}, nil
}

// showOnly hides all but these GPUs from a rank. AMD's runtime reads CUDA's variable only
// where its own is unset.
func showOnly(env environ.Env, gpus []string) {
	env[hostinfo.CUDADevices] = strings.Join(gpus, ",")
	if _, set := env[hostinfo.HIPDevices]; set {
		env[hostinfo.HIPDevices] = env[hostinfo.CUDADevices]
	}
}

// showChosenGPUs is showOnly for GPUs that the user or gorun has chosen. Nil changes nothing.
func (h *Host) showChosenGPUs(env environ.Env, gpus []string) {
	if gpus == nil {
		return
	}
	showOnly(env, gpus)
	// The numbers are nvidia-smi's, but by default CUDA puts the fastest GPU first.
	if h.devices().NVIDIA() && slices.ContainsFunc(gpus, func(id string) bool { return !strings.Contains(id, "-") }) {
		h.suggest(env, deviceOrder+"="+byBus)
	}
}

// dealGPUs sets the GPUs that a rank sees. It returns the one that each of the
// host's ranks is expected to use, or nil where that is unknown.
func (h *Host) dealGPUs(layout Layout, rank Rank, env environ.Env) (used []string) {
	gpus, ranks := h.chosenGPUs(layout), rank.Slot.LocalSize
	if gpus != nil {
		h.showChosenGPUs(env, gpus)
	} else if h.Bind != "" || h.TFConfig || strings.Contains(env[hostinfo.CUDADevices], migPrefix) {
		gpus, _ = h.devices().Visible(env.List())
		if rank.StandIn != nil && len(gpus) < ranks {
			return nil // its launcher may have dealt them already
		}
	}
	if len(gpus) == 0 || rank.Slot.LocalRank >= ranks || ranks == 1 && len(gpus) > 1 {
		return nil
	}
	// Most programs pick a GPU by local rank. But CUDA shows a process only the
	// first of its MIG instances, and a TensorFlow worker takes all that it sees.
	mig := slices.ContainsFunc(gpus, func(id string) bool { return strings.HasPrefix(id, migPrefix) })
	for local := range ranks {
		first, end := local%len(gpus), local%len(gpus)+1
		if h.TFConfig && !mig && len(gpus) > ranks {
			first, end = local*len(gpus)/ranks, (local+1)*len(gpus)/ranks
		}
		used = append(used, gpus[first])
		if local == rank.Slot.LocalRank && (mig || h.TFConfig) && ranks > 1 {
			showOnly(env, gpus[first:end])
		}
	}
	return used
}
