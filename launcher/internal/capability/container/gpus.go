package container

import (
	"errors"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// readGrant is a variable for tests, which cannot make a cgroup.
var readGrant = hostinfo.ReadGrant

// gpuOptions returns those that give a container of Podman or Docker the job's GPUs.
//
// Docker's container is a child of its daemon, outside the job's cgroup. It must be given
// just the job's GPUs, or the numbers in CUDA_VISIBLE_DEVICES would name another job's.
func (s Spec) gpuOptions(kind string, h Host) (options []string, _ error) {
	var grant hostinfo.Grant
	if kind == docker {
		grant = readGrant()
	}
	switch {
	case !h.has(nvidiaDevice) || slices.ContainsFunc([]string{"--gpus", "nvidia.com/", "--runtime"}, s.gives):
	case kind == podman:
		options = []string{"--device=nvidia.com/gpu=all"}
	case grant.NVIDIA == nil:
		options = []string{"--gpus=all"}
	case slices.ContainsFunc(grant.NVIDIA, func(uuid string) bool { return uuid == "" || strings.Contains(uuid, "?") }):
		return nil, errors.New("cannot tell Docker which of this host's GPUs are the job's, as the driver gives no UUIDs; " +
			"use Apptainer or Podman, or name the GPUs with --gpus in --container-args")
	case len(grant.NVIDIA) > 0:
		options = []string{`--gpus="device=` + strings.Join(grant.NVIDIA, ",") + `"`} // Docker reads the value as CSV.
	}
	if h.has(amdDevice) {
		if grant.AMD == nil {
			grant.AMD = []string{"/dev/dri"}
		}
		for _, device := range append([]string{amdDevice}, grant.AMD...) {
			options = append(options, "--device="+device)
		}
	}
	return options, nil
}
