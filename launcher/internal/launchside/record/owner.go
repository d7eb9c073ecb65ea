package record

import (
	"io/fs"
	"os"
	"sync"
	"syscall"
)

// nobody is the user to whom a file server gives root's files, unless told otherwise.
const nobody = 65534

// rootsOwners holds, for each device, the user who owns the files that root makes there.
var rootsOwners sync.Map

// Owns reports whether a file belongs to this process's user. A file server that
// squashes root gives root's files to another user. So root finds out who that is, by
// making a file in dir, which must be on the same file system.
func Owns(dir string, info fs.FileInfo) bool {
	if ownerOf(info) == os.Geteuid() {
		return true
	}
	return os.Geteuid() == 0 && ownerOf(info) == rootsOwner(dir, info)
}

// isAnothersHome reports whether this is root in the home of a user, as under sudo. The
// directories that root made there would be in that user's way.
func isAnothersHome(home string, info fs.FileInfo) bool {
	owner := ownerOf(info)
	return os.Geteuid() == 0 && owner != 0 && owner != nobody && rootsOwner(home, info) == 0
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// rootsOwner returns 0 if root is not squashed, or cannot write in dir.
func rootsOwner(dir string, onDevice fs.FileInfo) int {
	device := onDevice.Sys().(*syscall.Stat_t).Dev
	if owner, ok := rootsOwners.Load(device); ok {
		return owner.(int)
	}
	probe, err := os.CreateTemp(dir, ".gorun-owner-")
	if err != nil {
		return 0
	}
	info, err := probe.Stat()
	_ = probe.Close()
	_ = os.Remove(probe.Name())
	if err != nil {
		return 0
	}
	rootsOwners.Store(device, ownerOf(info))
	return ownerOf(info)
}
