package container

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// Docker's daemon makes the mounts, as root. A network file system usually takes root for
// nobody, so there the daemon reaches only what every user can.

// onNetwork is a variable for tests, which cannot mount NFS.
var onNetwork = func(path string) bool {
	const fuse = 0x65735546
	return hostinfo.IsOn(path, hostinfo.NetworkFileSystems...) || hostinfo.IsOn(path, fuse)
}

// localDirs may take a copy of gorun. A scheduler often gives a job a /tmp of its own, which
// the daemon does not see, so that comes last.
var localDirs = []string{"/var/tmp", "/tmp"}

// closedToRoot returns the directory that keeps a squashed root from path, or "".
func closedToRoot(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o001 == 0 && onNetwork(dir) {
			return dir
		}
	}
	return ""
}

// copyToLocalDisk returns a copy of a program, alone in a new directory. Own is told of each
// directory before it is filled. If no disk takes the copy, the result is "".
func copyToLocalDisk(program string, own func(dir string)) string {
	for _, parent := range slices.DeleteFunc(slices.Clone(localDirs), onNetwork) {
		dir, err := os.MkdirTemp(parent, "gorun-docker-")
		if err != nil {
			continue
		}
		own(dir)
		// A mount keeps its source's noexec.
		local := filepath.Join(dir, "gorun")
		if copyProgram(program, local) == nil && unix.Access(local, unix.X_OK) == nil {
			return local
		}
		_ = os.RemoveAll(dir) // The guard tries again.
	}
	return ""
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
