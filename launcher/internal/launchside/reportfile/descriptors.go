package reportfile

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxLinks is Linux's limit on the links in one path.
const maxLinks = 40

// followLinks stops at a descriptor. Linux shows that as one more link, to the file
// behind it, but the file is not the descriptor's to replace.
func followLinks(path string) (string, error) {
	for range maxLinks {
		dir, name := filepath.Split(path)
		resolved, err := filepath.EvalSymlinks(cmp.Or(dir, "."))
		if err != nil {
			return path, nil // The directory may be made later.
		}
		path = filepath.Join(resolved, name)
		target, err := os.Readlink(path)
		if err != nil || namesDescriptor(path) {
			return path, nil
		}
		path = target
		if !filepath.IsAbs(target) {
			path = resolved + "/" + target // Join would cancel a link against a "..".
		}
	}
	return "", syscall.ELOOP
}

// namesDescriptor reports whether path is a descriptor of any process.
func namesDescriptor(path string) bool { return isIn(path, "*") }

// isIn reports whether path is among the descriptors of a process that the pattern matches.
func isIn(path, process string) bool {
	return slices.ContainsFunc([]string{"/dev/fd/*", "/proc/" + process + "/fd/*", "/proc/" + process + "/task/*/fd/*"}, func(pattern string) bool {
		matched, _ := filepath.Match(pattern, path)
		return matched
	})
}

// OwnDescriptor returns the descriptor of this process that path spells, or -1. It
// follows no link of the user's, and so cannot be held up by a file server.
func OwnDescriptor(path string) int {
	if fd := slices.Index([]string{"/dev/stdin", "/dev/stdout", "/dev/stderr"}, path); fd >= 0 {
		return fd
	}
	// This differs from the process id if /proc is that of another namespace.
	self, _ := os.Readlink("/proc/self")
	fd, err := strconv.ParseUint(filepath.Base(path), 10, 31)
	if err != nil || !isIn(path, "self") && !isIn(path, self) {
		return -1
	}
	return int(fd)
}

// writable is false for the descriptors of Go's runtime, which are no kind of file.
func writable(fd int) bool {
	var stat unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY && unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT != 0
}

// inheritedDescriptor returns the lowest descriptor on which this process was given the
// file to write to, or -1. Go marks every descriptor that it opens itself close-on-exec.
func inheritedDescriptor(file fs.FileInfo) int {
	open := []int{1, 2}
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			open = append(open, fd)
		}
	}
	slices.Sort(open)
	want := file.Sys().(*syscall.Stat_t)
	for _, fd := range open {
		var stat syscall.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if err == nil && flags&unix.FD_CLOEXEC == 0 && writable(fd) && syscall.Fstat(fd, &stat) == nil && stat.Dev == want.Dev && stat.Ino == want.Ino {
			return fd
		}
	}
	return -1
}
