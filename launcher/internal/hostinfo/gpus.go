package hostinfo

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/lookup"
)

// GPUs returns the devices that a process with this environment could use, as
// entries for CUDA_VISIBLE_DEVICES, which AMD's runtime obeys too.
func GPUs(env []string) []string { return gpus(os.DirFS("/"), env) }

func gpus(root fs.FS, env []string) []string {
	installed := countNVIDIA(root)
	variables := []string{"CUDA_VISIBLE_DEVICES"}
	if installed == 0 {
		installed = countAMD(root)
		// HIP numbers the devices that ROCr leaves it from zero.
		if list, ok := lookup.Variable(env, "ROCR_VISIBLE_DEVICES"); ok && installed > 0 {
			if installed = len(visible(list, installed)); installed == 0 {
				return nil
			}
		}
		variables = []string{"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}
	}
	for _, name := range variables {
		if list, ok := lookup.Variable(env, name); ok {
			return visible(list, installed)
		}
	}
	if installed == 0 {
		models, _ := askSMI(context.Background(), env) // WSL has no device files
		installed = len(models)
	}
	var devices []string
	for i := range installed {
		devices = append(devices, strconv.Itoa(i))
	}
	return devices
}

// visible reads a device list as CUDA does: up to the first entry that is no
// device. Where no device was found, the list is believed.
func visible(list string, installed int) []string {
	var devices []string
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		index, err := strconv.Atoi(entry)
		numbered := err == nil && index >= 0 && (index < installed || installed == 0)
		named := strings.HasPrefix(entry, "GPU-") || strings.HasPrefix(entry, "MIG-")
		if !numbered && !named || slices.Contains(devices, entry) {
			break
		}
		devices = append(devices, entry)
	}
	return devices
}

// countNVIDIA counts device files, of which a container has only its own. Some
// systems make more files than they have GPUs, which the driver's list shows.
func countNVIDIA(root fs.FS) int {
	files, _ := fs.Glob(root, "dev/nvidia[0-9]*")
	if known, _ := fs.ReadDir(root, "proc/driver/nvidia/gpus"); len(known) > 0 {
		return min(len(files), len(known))
	}
	return len(files)
}

// countAMD counts the compute nodes whose render device is here. The CPUs are
// nodes too, and have none.
func countAMD(root fs.FS) int {
	nodes, _ := fs.Glob(root, "sys/class/kfd/kfd/topology/nodes/*/properties")
	count := 0
	for _, node := range nodes {
		for line := range strings.Lines(readText(root, node)) {
			if minor, ok := strings.CutPrefix(strings.TrimSpace(line), "drm_render_minor "); ok {
				if _, err := fs.Stat(root, "dev/dri/renderD"+minor); err == nil {
					count++
				}
			}
		}
	}
	return count
}

// askSMI returns the model of each GPU that nvidia-smi lists, and what else it
// said if it failed. One GPU that has failed does not hide the others.
func askSMI(ctx context.Context, env []string) (models []string, complaint string) {
	smi := lookup.Program(env, "/", "nvidia-smi")
	if smi == "" {
		return nil, ""
	}
	out, err := command{env: env}.ask(ctx, nil, smi, "-L")
	for line := range strings.Lines(out) {
		if _, model, ok := strings.Cut(line, ": "); ok && strings.HasPrefix(line, "GPU ") {
			model, _, _ = strings.Cut(model, " (UUID")
			models = append(models, strings.TrimSpace(model))
		} else if err != nil && complaint == "" {
			complaint = strings.TrimSpace(line)
		}
	}
	if err != nil && complaint == "" {
		complaint = err.Error()
	}
	return models, complaint
}

func readText(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}
