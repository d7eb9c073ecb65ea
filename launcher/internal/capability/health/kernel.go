package health

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// This file reads what the kernel knows.

// fullDisks looks where a job is sure to write.
func (h Host) fullDisks() (troubles []outcome.Trouble) {
	// A write that failed leaves a little room, once its file has been removed.
	const room = 16 << 20
	var seen []string
	for _, dir := range []string{h.Dir, cmp.Or(lookup.Value(h.Env, "TMPDIR"), "/tmp"), "/dev/shm"} {
		var disk unix.Statfs_t
		if slices.Contains(seen, dir) || unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 || unix.Access(dir, unix.W_OK) != nil {
			continue
		}
		seen = append(seen, dir)
		if disk.Bavail*uint64(disk.Bsize) < room && disk.Bavail <= disk.Blocks/20 {
			troubles = append(troubles, outcome.Trouble{What: "the file system of " + dir + " is full"})
		} else if disk.Files > 0 && disk.Ffree == 0 {
			troubles = append(troubles, outcome.Trouble{What: "the file system of " + dir + " has no inodes left"})
		}
	}
	return troubles
}

// A port is one of an RDMA card's, as "mlx5_0:1". Its state is as "ACTIVE".
type port struct {
	name, state string
	infiniBand  bool
}

func readPorts(root fs.FS) (ports []port) {
	files, _ := fs.Glob(root, "sys/class/infiniband/*/ports/*/state") // the pattern is valid
	for _, file := range files {
		parts := strings.Split(file, "/")
		_, state, _ := strings.Cut(readText(root, file), ": ")
		ports = append(ports, port{parts[3] + ":" + parts[5], state, readText(root, path.Dir(file)+"/link_layer") != "Ethernet"})
	}
	return ports
}

func activePorts(ports []port) (names []string) {
	for _, p := range ports {
		if p.state == "ACTIVE" {
			names = append(names, p.name)
		}
	}
	return names
}

// portTroubles passes over a port that was never up while another is, as cards
// often have one with no cable.
func portTroubles(ports []port, wereActive []string) (troubles []outcome.Trouble) {
	working := slices.ContainsFunc(ports, func(p port) bool { return p.infiniBand && p.state == "ACTIVE" })
	for _, p := range ports {
		kind := "InfiniBand"
		if !p.infiniBand {
			kind = "RDMA"
		}
		switch {
		case p.state == "ACTIVE":
		case slices.Contains(wereActive, p.name):
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("the %s port %s went down while the ranks ran", kind, p.name), Hardware: true})
		case p.infiniBand && !working:
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("the InfiniBand port %s is down (state %s)", p.name, p.state)})
		}
	}
	return troubles
}

// openKernelLog returns a descriptor that reads only what is logged from now on, or -1.
func openKernelLog() int {
	fd, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	if _, err := unix.Seek(fd, 0, io.SeekEnd); err != nil {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}

// Close may be called on nil.
func (w *Watch) Close() {
	if w != nil && w.log >= 0 {
		_ = unix.Close(w.log)
	}
}

// gpuFaults returns the first of the Xids that NVIDIA's driver has logged, and the
// first that means broken hardware.
func (w *Watch) gpuFaults() (troubles []outcome.Trouble) {
	const maxRecords = 1 << 16
	record := make([]byte, 8192)
	for range maxRecords {
		n, err := unix.Read(w.log, record)
		if errors.Is(err, unix.EPIPE) {
			continue // older records have been overwritten
		} else if n <= 0 {
			break
		}
		_, xid, found := strings.Cut(string(record[:n]), "NVRM: Xid")
		if !found {
			continue
		}
		xid, _, _ = strings.Cut("Xid"+xid, "\n")
		trouble := outcome.Trouble{What: "the GPU driver logged " + strings.TrimSuffix(xid, "."), Hardware: outcome.ReportsHardwareFault(xid)}
		if trouble.Hardware {
			return append(troubles, trouble)
		} else if troubles == nil {
			troubles = append(troubles, trouble)
		}
	}
	return troubles
}
