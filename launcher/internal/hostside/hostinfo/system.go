package hostinfo

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// System is the host's processor and operating system.
type System struct {
	// Arch is as uname -m prints it.
	Arch     string `json:"arch"`
	CPUModel string `json:"cpu_model"`
	// CPUs counts those that the job may use.
	CPUs   int    `json:"cpus"`
	Kernel string `json:"kernel"`
	Libc   string `json:"libc"`
}

// Unlimited stands for no limit.
const Unlimited = -1

// Limits are those that a rank would start with. Sizes are in bytes.
type Limits struct {
	OpenFiles    int64 `json:"open_files"`
	LockedMemory int64 `json:"locked_memory"`
	ShmSize      int64 `json:"shm_size"`
	ShmFree      int64 `json:"shm_free"`
	// RDMA says that the host has an RDMA device, which needs locked memory.
	RDMA bool `json:"rdma"`
}

// GPUSet is the GPUs that a rank could use.
type GPUSet struct {
	Devices []string `json:"devices"`
	Model   string   `json:"model"`
	Driver  string   `json:"driver"`
	// Fault is nvidia-smi's complaint, on a host that has NVIDIA's devices.
	Fault string `json:"fault,omitempty"`
}

func readSystem(ctx context.Context) System {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	system := System{
		Arch: unix.ByteSliceToString(name.Machine[:]), CPUs: runtime.NumCPU(),
		Kernel: unix.ByteSliceToString(name.Sysname[:]) + " " + unix.ByteSliceToString(name.Release[:]),
	}
	for line := range strings.Lines(procfs.Root.ReadAll("cpuinfo")) {
		// The key is "cpu" on POWER. ARM has none.
		if key, value, _ := strings.Cut(line, ":"); slices.Contains([]string{"model name", "cpu"}, strings.TrimSpace(key)) {
			system.CPUModel = strings.Join(strings.Fields(value), " ")
			break
		}
	}
	if out, err := (command{}).ask(ctx, nil, "/usr/bin/getconf", "GNU_LIBC_VERSION"); err == nil {
		system.Libc = lastLine(out)
	} else if loaders, _ := filepath.Glob("/lib/ld-musl-*"); len(loaders) > 0 {
		system.Libc = "musl"
	}
	return system
}

func readLimits(ctx context.Context) Limits {
	devices, _ := filepath.Glob("/dev/infiniband/uverbs*")
	limits := Limits{OpenFiles: Unlimited, LockedMemory: Unlimited, RDMA: len(devices) > 0}
	// Go raises this limit for itself, and puts it back only for its children.
	out, _ := command{}.ask(ctx, nil, "/bin/sh", "-c", "ulimit -n")
	if n, err := strconv.ParseInt(lastLine(out), 10, 64); err == nil {
		limits.OpenFiles = n
	}
	var locked unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &locked) == nil && locked.Cur < math.MaxInt64 {
		limits.LockedMemory = int64(locked.Cur)
	}
	var shm unix.Statfs_t
	if unix.Statfs("/dev/shm", &shm) == nil {
		limits.ShmSize, limits.ShmFree = int64(shm.Blocks)*int64(shm.Bsize), int64(shm.Bavail)*int64(shm.Bsize)
		if shm.Blocks == 0 { // a tmpfs mounted with size=0
			limits.ShmSize, limits.ShmFree = Unlimited, Unlimited
		}
	}
	return limits
}

func readGPUs(ctx context.Context, env []string) GPUSet {
	devices := ReadDevices()
	set := GPUSet{Devices: devices.all(env), Driver: procfs.Text(os.DirFS("/"), "sys/module/nvidia/version")}
	models, complaint := askSMI(ctx, env)
	slices.Sort(models)
	set.Model = strings.Join(slices.Compact(models), " and ")
	if devices.nvidia {
		set.Fault = complaint
	}
	return set
}

// lastLine skips whatever warnings came before a tool's answer.
func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// NetworkFileSystems has statfs's numbers for NFS, Lustre, GPFS, BeeGFS, CephFS, PanFS, WekaFS,
// AFS, and two kinds of SMB.
var NetworkFileSystems = []uint32{0x6969, 0x0bd00bd0, 0x47504653, 0x19830326, 0x00c36400, 0xaad7aaea, 0x18031977, 0x5346414f, 0xff534d42, 0xfe534d42}

// IsOn reports whether path lies on a file system that has one of these numbers.
func IsOn(path string, kinds ...uint32) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && slices.Contains(kinds, uint32(stat.Type))
}
