// Package filelock lets jobs take turns at changing the names in a directory, also from
// several hosts.
//
// The lock is a file that exists only while somebody holds it. The system's own locks
// will not do, as some mounts of NFS, Lustre and GPFS keep them to one host in silence.
// A holder keeps changing its file's date. A waiter that sees no change for a while takes
// the holder for dead. It compares a date only with the one that it saw before, so no two
// clocks need to agree.
package filelock

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
)

const (
	renewEvery = 250 * time.Millisecond
	// A lock is stale once staleAfter checks have seen no change, which takes 3 s. The checks are
	// counted, and not timed, so that a file server's pause does not count against the holder.
	lookEvery  = 10 * time.Millisecond
	staleAfter = 300
)

// Hold waits until it has made the file at path, and returns the function that removes
// it. Where that file cannot be made, it returns at once. The caller's own changes to
// the directory will then fail too, with a better error.
func Hold(path string) (release func()) {
	var last fs.FileInfo
	for unchanged := 0; ; time.Sleep(lookEvery) {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			return keep(file)
		} else if !errors.Is(err, fs.ErrExist) {
			return func() {}
		}
		now := look(path)
		if !Same(now, last) {
			last, unchanged = now, 0
			continue
		}
		unchanged++
		if unchanged >= staleAfter && !removeStale(path, last) {
			return func() {}
		}
	}
}

// look opens the file, because only that makes an NFS client ask its server.
func look(path string) fs.FileInfo {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		info, _ := os.Lstat(path)
		return info
	}
	defer func() { _ = file.Close() }()
	info, _ := file.Stat()
	return info
}

// Same reports whether two results of Stat describe one file, which nobody wrote in between.
// Nil stands for no file.
func Same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// removeStale reports whether the stale lock has gone. Waiters take turns at this too, or
// a slow one would remove the new lock of a quick one.
func removeStale(path string, stale fs.FileInfo) bool {
	defer Hold(path + "-stale")()
	return !Same(look(path), stale) || os.Remove(path) == nil
}

// keep renews a lock until the function that it returns is called.
func keep(file *os.File) (release func()) {
	released := make(chan struct{})
	go func() {
		for !interrupt.Await(released, renewEvery) {
			now := time.Now()
			_ = os.Chtimes(file.Name(), now, now)
		}
	}()
	return func() {
		close(released)
		// A holder that was suspended may have lost the lock to another.
		own, err := file.Stat()
		current, _ := os.Lstat(file.Name())
		_ = file.Close() // NFS keeps a removed file under another name while it is open.
		if err == nil && os.SameFile(own, current) {
			_ = os.Remove(file.Name())
		}
	}
}
