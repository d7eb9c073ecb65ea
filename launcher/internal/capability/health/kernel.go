package health

import (
	"cmp"
	"errors"
	"io"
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

// gpuFaults returns the first of the Xids that NVIDIA's driver has logged for the job's
// GPUs, and the first that means broken hardware.
func (w *Watch) gpuFaults(own addresses) (troubles []outcome.Trouble) {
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
		if own.foreign(xid) {
			continue
		}
		trouble := outcome.Trouble{What: "the GPU driver logged " + strings.TrimSuffix(xid, "."), Hardware: outcome.ReportsHardwareFault(xid)}
		if trouble.Hardware {
			return append(troubles, trouble)
		} else if troubles == nil {
			troubles = append(troubles, trouble)
		}
	}
	return troubles
}
