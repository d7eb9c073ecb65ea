// Package container starts a job's container on a host, with Apptainer, Singularity,
// Podman or Docker, and sees that it is gone afterwards. What runs inside is gorun,
// which is mounted there, and which is spoken to through the runtime's standard streams.
package container

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// Spec is what the user asked for.
type Spec struct {
	// Image is empty for a job with no container. A relative path starts at From, the
	// launcher's directory, or else at the ranks'.
	Image, From string
	// Runtime is a name on PATH or a path. Empty means whichever the host has.
	Runtime string
	Args    []string
}

// Host is where a container is to run.
type Host struct {
	// Env is the runtime's environment, and Dir the ranks' directory.
	Env []string
	Dir string
	// Self is gorun's path there, and Role its arguments inside.
	Self string
	Role []string
	// Name is for the container. No other has it.
	Name string
	// Own is told of a directory that must be removed when the job ends.
	Own func(dir string)
	// root is where tests keep a /dev.
	root string
}

// Command is how to run a container.
type Command struct {
	Run []string
	// Remove, if set, removes the container in whatever state it is.
	Remove []string
	Env    []string
	Dir    string
	// SharesHome says that the container has the user's home directory.
	SharesHome bool
	// Advice explains a refusal of permission, should the runtime report one.
	Advice string
}

// selfInside is where the container has gorun.
const selfInside = "/.gorun/gorun"

// A kind of runtime is told by the start of its program's name.
const (
	apptainer   = "apptainer"
	singularity = "singularity"
	podman      = "podman"
	docker      = "docker"
)

func kindOf(runtime string) string {
	for _, kind := range []string{apptainer, singularity, podman, docker} {
		if strings.HasPrefix(filepath.Base(runtime), kind) {
			return kind
		}
	}
	return ""
}

// Check refuses what no host could run.
func (s Spec) Check() error {
	switch {
	case s.Image == "" && (s.Runtime != "" || len(s.Args) > 0):
		return errors.New("--container-args and --container-runtime need --container, which names the image")
	case strings.HasPrefix(s.Image, "-"):
		return fmt.Errorf(`--container %s: an image's name cannot begin with "-"; options go in --container-args`, s.Image)
	case s.Runtime != "" && kindOf(s.Runtime) == "":
		return fmt.Errorf("--container-runtime %s: use apptainer, singularity, podman or docker, or the path of one", s.Runtime)
	}
	return nil
}

// Command chooses the runtime on this machine, and builds its command line.
func (s Spec) Command(h Host) (Command, error) {
	image, err := s.findImage(h.Dir)
	if err != nil {
		return Command{}, err
	}
	runtime, err := s.findRuntime(h, image)
	if err != nil {
		return Command{}, err
	}
	c := Command{Env: h.Env, Dir: "/"}
	if kindOf(runtime) == docker {
		if closedToRoot(h.Self) != "" {
			h.Self = cmp.Or(copyToLocalDisk(h.Self, h.Own), h.Self)
		}
		if dir := cmp.Or(closedToRoot(h.Dir), closedToRoot(h.Self)); dir != "" {
			c.Advice = fmt.Sprintf("Docker's daemon may not enter %s, which is on a network file system. Run chmod o+x %[1]s, or work on a local disk.", dir)
		}
	}
	mounts := []mount{{h.Self, selfInside, true}}
	// A directory that the host lacks may be the image's.
	if lookup.IsDir(h.Dir) && h.Dir != "/" {
		c.Dir, mounts = h.Dir, append(mounts, mount{h.Dir, h.Dir, false})
	}
	if dir := h.pmixDir(); lookup.IsDir(dir) {
		mounts = append(mounts, mount{dir, dir, false})
	}
	mounts = slices.DeleteFunc(mounts, func(m mount) bool { return s.mountsAt(m.target) })
	if kind := kindOf(runtime); kind == podman || kind == docker {
		gpus, err := s.gpuOptions(kind, h)
		if err != nil {
			return Command{}, err
		}
		c.Run, c.Remove = s.engineCommand(kind, h, mounts, gpus, image), []string{runtime, "rm", "--force", h.Name}
	} else {
		c.Run, c.SharesHome = s.apptainerCommand(h, mounts, image), true
	}
	c.Run = slices.Concat([]string{runtime}, c.Run, h.Role)
	return c, nil
}

// pmixDir is set where srun or jsrun serves PMIx outside the container, and holds that server's files.
func (h Host) pmixDir() string { return lookup.Value(h.Env, "PMIX_SERVER_TMPDIR") }

// apptainerCommand says little, as such a container has the host's network, devices
// and shared memory unless it is told otherwise.
func (s Spec) apptainerCommand(h Host, mounts []mount, image image) []string {
	args := []string{"exec", "--cleanenv"}
	for _, m := range mounts {
		args = append(args, m.options("--bind")...)
	}
	if h.hasNVIDIA() && !s.gives("--nvccli") && !s.gives("--no-nv") {
		args = append(args, "--nv")
	}
	if h.has(amdDevice) && !s.gives("--no-rocm") {
		args = append(args, "--rocm")
	}
	if image.form == inRegistry && !strings.HasPrefix(image.name, registryScheme) {
		image.name = registryScheme + image.name
	}
	return slices.Concat(args, s.Args, []string{image.name, selfInside})
}

// engineCommand serves Podman and Docker.
func (s Spec) engineCommand(kind string, h Host, mounts []mount, gpus []string, image image) []string {
	args := []string{"run",
		"--pids-limit=-1",
		"--security-opt=label=disable", // or SELinux would refuse the mounts
		"--cap-add=IPC_LOCK",           // for RDMA
		"--cap-add=SYS_PTRACE",         // for stacks, and for MPI's copies between ranks
		"--cap-add=SYS_NICE",           // NCCL 2.24 to 2.26 needs it to allocate host memory by NUMA node
	}
	// An engine refuses options that contradict each other, so gorun's yield to the user's.
	unless := func(option string, rivals ...string) {
		if !slices.ContainsFunc(rivals, s.gives) {
			args = append(args, option)
		}
	}
	unless("--network=host", "--net")
	unless("--uts=host", "--uts", "--hostname")
	if kind == podman && !h.has(messageQueues) {
		unless("--volume=/dev/shm:/dev/shm", "--ipc", "--shm-size")
	} else {
		unless("--ipc=host", "--ipc", "--shm-size")
	}
	user := fmt.Sprintf("--user=%d:%d", os.Getuid(), os.Getgid())
	if kind == podman {
		// Its root is the user, and can read all of the image. But a PMIx server ignores a
		// client that gives another user's number, and the ranks would hang.
		if h.pmixDir() == "" || os.Getuid() == 0 {
			unless("--user=0:0", "--user")
		} else {
			unless("--userns=keep-id", "--user")
			unless(user, "--user")
		}
		unless("--group-add=keep-groups", "--group-add")
		args = append(args, "--detach-keys=") // or two bytes of the stream would be a request to detach
	} else {
		args = append(args, "--ulimit=memlock=-1", user)
		groups, _ := os.Getgroups() // they only open devices and shared directories
		for _, group := range groups {
			args = append(args, "--group-add="+strconv.Itoa(group))
		}
	}
	for _, m := range mounts {
		args = append(args, m.options("--volume")...)
	}
	args = slices.Concat(args, gpus, h.fabricOptions())
	// The last of a repeated option wins. The agent needs these, whatever a habit of "-it" says.
	args = slices.Concat(args, s.Args, []string{"--rm", "--interactive", "--tty=false", "--detach=false",
		"--log-driver=none", // the streams carry the job's variables
		"--name=" + h.Name, "--entrypoint=" + selfInside})
	if image.form == inDirectory {
		return append(args, "--rootfs", image.name+":O") // an overlay, so that the directory stays as it is
	}
	return append(args, strings.TrimPrefix(image.name, registryScheme))
}

// The devices that show what a host has.
const (
	nvidiaDevice = "/dev/nvidiactl"
	amdDevice    = "/dev/kfd"
	nvidiaDriver = "/proc/driver/nvidia/gpus"
	// Podman's --ipc=host fails on a host that has not mounted this.
	messageQueues = "/dev/mqueue"
)

func (h Host) has(device string) bool { return lookup.Exists(h.root + device) }

// gives reports whether one of the user's options holds text.
func (s Spec) gives(text string) bool {
	return slices.ContainsFunc(s.Args, func(arg string) bool {
		return strings.HasPrefix(arg, text) || strings.Contains(arg, "="+text)
	})
}

// mountsAt reports whether the user's options mount something at dir. An engine refuses a second mount there.
func (s Spec) mountsAt(dir string) bool {
	return slices.ContainsFunc(s.Args, func(arg string) bool {
		return strings.Contains(arg+":", ":"+dir+":") || slices.ContainsFunc(strings.Split(arg, ","), func(field string) bool {
			return field == "target="+dir || field == "destination="+dir || field == "dst="+dir
		})
	})
}

func (s Spec) findRuntime(h Host, image image) (string, error) {
	able := image.form.runtimes()
	// Apptainer stays in the job's cgroup, but finds only images that a registry has.
	if grant := readGrant(); image.namesRegistry() && (grant.NVIDIA != nil || grant.AMD != nil) {
		able = []string{apptainer, singularity, podman, docker}
	}
	if s.Runtime != "" {
		if !slices.Contains(able, kindOf(s.Runtime)) {
			return "", fmt.Errorf("%s cannot run %s, which is for %s", s.Runtime, image.name, strings.Join(able, " or "))
		}
		able = []string{s.Runtime}
	}
	for _, name := range able {
		if path := lookup.Program(h.Env, "", name); path != "" {
			return path, nil
		}
	}
	return "", fmt.Errorf("found no %s to run %s; put one on PATH, or give its path with --container-runtime",
		strings.Join(able, " or "), image.name)
}

type mount struct {
	source, target string
	readOnly       bool
}

// options uses the short flag, which old versions have too, unless a path holds one of
// its separators.
func (m mount) options(short string) []string {
	if !strings.ContainsAny(m.source+m.target, `:,"\`) {
		if m.readOnly {
			m.target += ":ro"
		}
		return []string{short, m.source + ":" + m.target}
	}
	fields := []string{"type=bind", "source=" + m.source, "destination=" + m.target}
	if m.readOnly {
		fields = append(fields, "readonly")
	}
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{fields}) // a Builder takes every write
	return []string{"--mount", strings.TrimSuffix(line.String(), "\n")}
}
