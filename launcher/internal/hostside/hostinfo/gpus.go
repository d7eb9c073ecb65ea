package hostinfo

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// The variables that choose GPUs.
const (
	CUDADevices = "CUDA_VISIBLE_DEVICES"
	HIPDevices  = "HIP_VISIBLE_DEVICES"
	ROCRDevices = "ROCR_VISIBLE_DEVICES"
)

// A gpu is a device that this process may open. Its NUMA node is -1 if unknown.
type gpu struct {
	uuid string
	node int
	// address is its place on the PCI bus, as "0000:3b:00.0", or empty if unknown.
	address string
}

// Devices are a host's GPUs, in the order of their numbers. For NVIDIA's that is
// the order of the PCI bus, which nvidia-smi and Slurm use too.
type Devices struct {
	gpus   []gpu
	nvidia bool
}

// ReadDevices lists this host's GPUs. It runs no program.
func ReadDevices() Devices { return readDevices(ownFiles{os.DirFS("/")}) }

// ownFiles hides from Stat what this process may not read. A job's cgroup
// leaves other jobs' device files in sight, but CUDA does not count them.
type ownFiles struct{ fs.FS }

func (f ownFiles) Stat(name string) (fs.FileInfo, error) {
	if err := unix.Access("/"+name, unix.R_OK); err != nil {
		return nil, err
	}
	return fs.Stat(f.FS, name)
}

func readDevices(root fs.FS) Devices {
	if gpus := readNVIDIA(root); len(gpus) > 0 {
		return Devices{gpus, true}
	}
	return Devices{gpus: readAMD(root)}
}

// GPUs returns the devices that a process with this environment could use, as
// entries for CUDA_VISIBLE_DEVICES, which AMD's runtime obeys too. Where it finds
// none it asks nvidia-smi, since WSL has no device files.
func GPUs(env []string) []string { return ReadDevices().all(env) }

func (d Devices) all(env []string) []string {
	devices, limit := d.Visible(env)
	if len(d.gpus) == 0 && limit == "" {
		models, _ := askSMI(context.Background(), env)
		return Numbers(len(models))
	}
	return devices
}

// Visible is like GPUs, but never runs nvidia-smi. It also names the variable that limits
// them, if one does.
func (d Devices) Visible(env []string) (devices []string, limit string) {
	installed := len(d.gpus)
	if d.behindROCr(env) {
		limit, installed = ROCRDevices, len(d.numbered(env))
		if installed == 0 {
			return nil, limit
		}
	}
	for _, name := range []string{HIPDevices, CUDADevices} {
		if list, set := lookup.Variable(env, name); set && (name == CUDADevices || !d.nvidia) {
			return visible(list, installed), name
		}
	}
	return Numbers(installed), limit
}

func (d Devices) behindROCr(env []string) bool {
	_, set := lookup.Variable(env, ROCRDevices)
	return set && !d.nvidia && len(d.gpus) > 0
}

// numbered returns the GPUs that the numbers in a device list stand for. HIP
// counts from zero those that ROCr leaves it.
func (d Devices) numbered(env []string) []gpu {
	if !d.behindROCr(env) {
		return d.gpus
	}
	var left []gpu
	for _, id := range visible(lookup.Value(env, ROCRDevices), len(d.gpus)) {
		if i := find(d.gpus, id); i >= 0 {
			left = append(left, d.gpus[i])
		} else {
			left = append(left, gpu{node: -1})
		}
	}
	return left
}

// find returns the index of the GPU with that number, or whose UUID starts so, or -1.
func find(gpus []gpu, id string) int {
	if i, err := strconv.Atoi(id); err == nil && i >= 0 && i < len(gpus) {
		return i
	}
	return slices.IndexFunc(gpus, func(g gpu) bool { return strings.HasPrefix(g.uuid, id) })
}

// Same reports whether two entries of device lists mean one GPU.
func (d Devices) Same(env []string, a, b string) bool {
	gpus := d.numbered(env)
	return a == b || find(gpus, a) >= 0 && find(gpus, a) == find(gpus, b)
}

// Node returns the NUMA node of an entry of a device list, or -1.
func (d Devices) Node(env []string, id string) int {
	gpus := d.numbered(env)
	if i := find(gpus, id); i >= 0 {
		return gpus[i].node
	}
	return -1
}

// Addresses returns the places on the PCI bus of the GPUs that a process with this
// environment could use. It is nil if one is unknown, as that of a MIG instance is.
func (d Devices) Addresses(env []string) []string {
	if !d.nvidia {
		return nil
	}
	addresses := []string{}
	ids, _ := d.Visible(env)
	for _, id := range ids {
		i := find(d.gpus, id)
		if i < 0 || d.gpus[i].address == "" {
			return nil
		}
		addresses = append(addresses, d.gpus[i].address)
	}
	return addresses
}

// NVIDIA reports whether the GPUs are NVIDIA's.
func (d Devices) NVIDIA() bool { return d.nvidia }

// Numbers returns a device list of the first n GPUs.
func Numbers(n int) (ids []string) {
	for i := range n {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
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

// readNVIDIA goes by the device files, of which a container has only its own.
// Some systems make more files than they have GPUs, which the driver's list shows.
func readNVIDIA(root fs.FS) (gpus []gpu) {
	files, _ := fs.Glob(root, "dev/nvidia[0-9]*")
	files = slices.DeleteFunc(files, func(name string) bool { return !exists(root, name) })
	const driver = "proc/driver/nvidia/gpus"
	known, _ := fs.ReadDir(root, driver) // by address on the bus
	usable := len(known)
	for _, bus := range known {
		text := procfs.Text(root, driver+"/"+bus.Name()+"/information")
		if procfs.After(text, "GPU Excluded:") == "Yes" { // by the driver's NVreg_ExcludedGpus
			usable--
		} else if slices.Contains(files, "dev/nvidia"+procfs.After(text, "Device Minor:")) {
			gpus = append(gpus, gpu{procfs.After(text, "GPU UUID:"), readNode(root, "sys/bus/pci/devices/"+bus.Name()), bus.Name()})
		}
	}
	count := len(files)
	if len(known) > 0 {
		count = min(count, usable)
	}
	if len(gpus) == 0 { // the driver does not say which file is whose
		return slices.Repeat([]gpu{{node: -1}}, count)
	}
	return gpus
}

// readAMD lists the compute nodes whose render device is here. The CPUs are
// nodes too, and have none.
func readAMD(root fs.FS) (gpus []gpu) {
	nodes, _ := fs.Glob(root, "sys/class/kfd/kfd/topology/nodes/*/properties")
	slices.SortStableFunc(nodes, func(a, b string) int { return len(a) - len(b) }) // 2 before 10
	for _, node := range nodes {
		if device := "renderD" + procfs.After(procfs.Text(root, node), "drm_render_minor "); exists(root, "dev/dri/"+device) {
			gpus = append(gpus, gpu{node: readNode(root, "sys/class/drm/"+device+"/device")})
		}
	}
	return gpus
}

func readNode(root fs.FS, device string) int {
	node, err := strconv.Atoi(procfs.Text(root, device+"/numa_node"))
	if err != nil {
		return -1
	}
	return node
}

func exists(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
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
