package snapshot

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// status is what a survey needs to know of a file. Asking for it is most of the cost
// of an unchanged tree, so this avoids package os and its whole paths.
type status struct {
	mode uint32
	// The times are in Unix nanoseconds.
	size, modified, changed int64
}

func cachedStatAt(dir int, name string) (status, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return status{uint32(stat.Mode), stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}, err
}

// openDir follows no link. Package os would offer each directory to its poller, which
// costs more than opening it.
func openDir(path string) (*os.File, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// fileMode is as in an Entry.
func (s status) fileMode() fs.FileMode {
	mode := fs.FileMode(s.mode) & fs.ModePerm
	if s.mode&unix.S_ISUID != 0 {
		mode |= fs.ModeSetuid
	}
	if s.mode&unix.S_ISGID != 0 {
		mode |= fs.ModeSetgid
	}
	if s.mode&unix.S_ISVTX != 0 {
		mode |= fs.ModeSticky
	}
	switch s.mode & unix.S_IFMT {
	case unix.S_IFREG:
		return mode
	case unix.S_IFDIR:
		return mode | fs.ModeDir
	case unix.S_IFLNK:
		return fs.ModeSymlink
	}
	return mode | fs.ModeIrregular
}
