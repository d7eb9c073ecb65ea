package snapshot

import (
	"context"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// skipPatience is how long a scan waits to learn where the skipped paths lead. They may
// be outside the tree, on a file server that hangs. An answer that comes later still
// counts for the rest of the scan.
const skipPatience = 2 * time.Second

// transientName matches the files that any running gorun may have beside the user's: a
// scheduler's task with its ticket, a report that is being written, and locks.
var transientName = lazy.Regexp(`^\.gorun-(task-)?[A-Z2-7]{26,}$|\.gorun-lock(-stale)*$`)

// A skipSet knows files by their inodes, so that no link or second mount disguises one.
type skipSet struct{ inodes sync.Map }

type inode struct{ device, number uint64 }

func inodeOf(info fs.FileInfo) inode {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{uint64(stat.Dev), stat.Ino}
}

// findSkipped returns the files at the paths and, for links, also those that they lead to.
func findSkipped(ctx context.Context, paths []string) *skipSet {
	s := &skipSet{}
	done := make(chan struct{}, len(paths))
	for _, path := range paths {
		go func() {
			for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
				if info, err := stat(path); err == nil {
					s.inodes.Store(inodeOf(info), true)
				}
			}
			done <- struct{}{}
		}()
	}
	ctx, cancel := context.WithTimeout(ctx, skipPatience)
	defer cancel()
	for range paths {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	return s
}

func (s *skipSet) has(info fs.FileInfo) bool {
	_, found := s.inodes.Load(inodeOf(info))
	return found || strings.HasPrefix(info.Name(), ".") && transientName().MatchString(info.Name())
}
