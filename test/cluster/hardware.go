package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// realSys is where a host with faked hardware keeps its true /sys.
const realSys = "/run/fake/sys"

// coverScript makes /sys, /dev and /proc/driver writable, for one host alone.
// The kernel takes no overlay on sysfs, so /sys becomes links to the true one.
const coverScript = `test ! -d /run/fake || exit 0
mkdir /run/fake
mount -t tmpfs tmpfs /run/fake
cd /run/fake
mkdir sys dev work pts shm
mount --bind /sys sys
mount -t tmpfs -o mode=755 tmpfs /sys
ln -s /run/fake/sys/* /sys
mount --bind /dev/pts pts
mount --bind /dev/shm shm
mount -t overlay -o lowerdir=/dev,upperdir=dev,workdir=work overlay /dev
mount --bind pts /dev/pts
mount --bind shm /dev/shm
mount -t tmpfs -o mode=755 tmpfs /proc/driver`

// Fake makes or replaces files under /sys, /dev or /proc/driver, each with one
// line of text, for this host alone. An empty text removes the file. An
// interface that is added later shows in /sys only once a file of it is faked.
func (h *Host) Fake(files map[string]string) {
	h.c.t.Helper()
	h.c.check(h.Do(func() error {
		errs := []error{runTool("", "sh", "-ec", coverScript)}
		for name, text := range files {
			// UCX passes over an interface whose entry is not a link.
			if rest, ok := strings.CutPrefix(name, "/sys/class/net/"); ok {
				iface, _, _ := strings.Cut(rest, "/")
				link, devices := "/sys/class/net/"+iface, "/sys/devices/virtual/net/"
				errs = append(errs, ownDir("/sys/class/net"), os.RemoveAll(link), os.Symlink(devices+iface, link))
				name = devices + rest
			}
			errs = append(errs, ownDir(filepath.Dir(name)), os.RemoveAll(name))
			if text != "" {
				errs = append(errs, os.WriteFile(name, []byte(text+"\n"), 0o644))
			}
		}
		return errors.Join(errs...)
	}))
}

// ownDir makes dir a directory that can be written. If it is in the true /sys,
// it gets a link to each entry there.
func ownDir(dir string) error {
	if dir == "/" {
		return nil
	}
	if err := ownDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		return nil
	}
	errs := []error{os.RemoveAll(dir), os.Mkdir(dir, 0o755)}
	if rest, ok := strings.CutPrefix(dir, "/sys/"); ok {
		entries, _ := os.ReadDir(filepath.Join(realSys, rest))
		for _, entry := range entries {
			errs = append(errs, os.Symlink(filepath.Join(realSys, rest, entry.Name()), filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

// FakeEthernet makes an interface look like a card of that speed, in Mbit/s.
func (h *Host) FakeEthernet(iface string, speed int) {
	h.c.t.Helper()
	dir := "/sys/class/net/" + iface
	h.Fake(map[string]string{dir + "/speed": fmt.Sprint(speed), dir + "/device/numa_node": "0"})
}

// FakeInfiniBand makes an interface look like IP over an HDR InfiniBand card,
// whose driver is too old to give the interface a speed.
func (h *Host) FakeInfiniBand(iface string) {
	h.c.t.Helper()
	dir, port := "/sys/class/net/"+iface, "/sys/class/infiniband/mlx5_0/ports/1"
	h.Fake(map[string]string{
		dir + "/speed": "-1", dir + "/type": "32", dir + "/device/numa_node": "0",
		port + "/state": "4: ACTIVE", port + "/link_layer": "InfiniBand", port + "/rate": "200 Gb/sec (4X HDR)",
		"/dev/infiniband/uverbs0": "fake",
	})
}

// FakeNUMA puts the first half of the machine's CPUs on node 0, and the rest on
// node 1.
func (h *Host) FakeNUMA() {
	h.c.t.Helper()
	files := map[string]string{}
	for cpu := range runtime.NumCPU() {
		dir := fmt.Sprint("/sys/devices/system/cpu/cpu", cpu)
		links, _ := filepath.Glob(dir + "/node[0-9]*")
		for _, link := range links {
			files[link] = ""
		}
		files[fmt.Sprint(dir, "/node", 2*cpu/runtime.NumCPU())] = "fake"
	}
	h.Fake(files)
}

// FakeNVIDIA gives the host one GPU for each of these NUMA nodes, in the order
// of the PCI bus. GPU i has the UUID "GPU-i0000000-0000-0000-0000-000000000000".
func (h *Host) FakeNVIDIA(nodes ...int) {
	h.c.t.Helper()
	files := map[string]string{}
	for i, node := range nodes {
		bus := fmt.Sprintf("0000:%02x:00.0", 0xa0+i)
		files[fmt.Sprint("/dev/nvidia", i)] = "fake"
		files["/sys/bus/pci/devices/"+bus+"/numa_node"] = fmt.Sprint(node)
		files["/sys/bus/pci/devices/"+bus+"/class"] = "0x030200" // Gloo insists on it
		files["/proc/driver/nvidia/gpus/"+bus+"/information"] = fmt.Sprintf(
			"Model: \t\t NVIDIA A100\nGPU UUID: \t GPU-%x0000000-0000-0000-0000-000000000000\nDevice Minor: \t %[1]d", i)
	}
	h.Fake(files)
}

// FakeAMD is [Host.FakeNVIDIA] for AMD's GPUs.
func (h *Host) FakeAMD(nodes ...int) {
	h.c.t.Helper()
	files := map[string]string{}
	for i, node := range nodes {
		minor := 128 + i
		files[fmt.Sprint("/dev/dri/renderD", minor)] = "fake"
		files[fmt.Sprint("/sys/class/drm/renderD", minor, "/device/numa_node")] = fmt.Sprint(node)
		files[fmt.Sprint("/sys/class/kfd/kfd/topology/nodes/", i+2, "/properties")] = fmt.Sprint("drm_render_minor ", minor)
	}
	h.Fake(files)
}
