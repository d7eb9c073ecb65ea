package container

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// readGrant is a variable for tests, which cannot make a cgroup.
var readGrant = hostinfo.ReadGrant

// gpuOptions returns the options that give a container of Podman or Docker the job's GPUs.
//
// Docker's container is a child of its daemon, and rootless Podman's may move to the user's
// own cgroup. Either is then outside the job's, and must be given just the job's GPUs, or the
// numbers in CUDA_VISIBLE_DEVICES would name another job's.
func (s Spec) gpuOptions(kind string, h Host) (options []string, _ error) {
	grant := readGrant()
	switch {
	case !h.hasNVIDIA() || s.choosesGPUs():
	case grant.NVIDIA == nil && kind == podman:
		options = []string{"--device=nvidia.com/gpu=all"}
	case grant.NVIDIA == nil:
		options = []string{"--gpus=all"}
	case slices.ContainsFunc(grant.NVIDIA, func(uuid string) bool { return uuid == "" || strings.Contains(uuid, "?") }):
		return nil, errors.New("cannot tell " + kind + " which of this host's GPUs are the job's, as the driver gives no UUIDs; " +
			"use Apptainer, or name the GPUs in --container-args")
	case kind == podman:
		for _, uuid := range grant.NVIDIA {
			options = append(options, "--device=nvidia.com/gpu="+uuid)
		}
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

// hasNVIDIA also goes by the driver, as its device files are made only on first use.
func (h Host) hasNVIDIA() bool { return h.has(nvidiaDevice) || h.has(nvidiaDriver) }

// choosesGPUs reports whether the user's options say how the container gets NVIDIA's GPUs.
// NVIDIA's own runtime does, by the image's variables, but one such as crun does not.
func (s Spec) choosesGPUs() bool {
	nvidiaRuntime := s.gives("--runtime") && slices.ContainsFunc(s.Args, func(arg string) bool {
		name := filepath.Base(strings.TrimPrefix(arg, "--runtime="))
		return name == "nvidia" || strings.HasPrefix(name, "nvidia-container-runtime")
	})
	return nvidiaRuntime || s.gives("--gpus") || s.gives("nvidia.com/")
}

// fabricOptions passes the devices by which GPUs reach other hosts: InfiniBand, the IMEX
// channels of multi-node NVLink, Slingshot and GDRCopy.
func (h Host) fabricOptions() (options []string) {
	for _, pattern := range []string{"/dev/infiniband", "/dev/nvidia-caps-imex-channels/channel*", "/dev/cxi*", "/dev/gdrdrv"} {
		found, _ := filepath.Glob(h.root + pattern) // the patterns are valid
		for _, device := range found {
			options = append(options, "--device="+strings.TrimPrefix(device, h.root))
		}
	}
	return options
}
