package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// MPI libraries remove the files with these prefixes only in MPI_Finalize. Left in
// sharedMemory, they take up memory until the host restarts.
const sharedMemory = "/dev/shm"

var segmentPrefixes = []string{"mpich_shm_", "mpich_shar_tmp", "Intel_MPI_", "vader_segment.", "sm_segment."}

// segments finds the files of that kind that belong to one generation. A name alone
// could be another job's, so a file counts only once one of the generation's own
// processes has been seen to hold it.
type segments struct {
	dir       string
	guard     Guard
	processes func() []proctree.Process

	mu sync.Mutex
	// looks counts the times that each file was not held. Two are enough, as its
	// maker holds it from the start.
	looks map[string]int
	ours  []string
	timer *time.Timer
	over  bool
}

// watch keeps looking, ever more seldom, since MPI_Init usually comes early and the
// ranks may all be killed at once.
func (s *segments) watch() {
	const first, longest = 100 * time.Millisecond, 10 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		return
	}
	pause := first
	s.looks = map[string]int{}
	s.timer = time.AfterFunc(pause, func() {
		s.look()
		s.mu.Lock()
		defer s.mu.Unlock()
		pause = min(pause*3/2, longest)
		if !s.over {
			s.timer.Reset(pause)
		}
	})
}

// look waits only briefly, as reading the map of a process that is stuck in a
// driver can block. It is also called just before ranks are stopped, and at PMI
// barriers: MPI_Init reaches one after it has made its files, and waits there.
func (s *segments) look() {
	const longest = time.Second
	unknown := s.unknown()
	if len(unknown) == 0 {
		return
	}
	interrupt.After(longest, func() {
		held := proctree.Held(unknown, s.processes())
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, path := range held {
			s.guard.Own(path)
		}
		s.ours = append(s.ours, held...)
	})
}

// unknown returns the user's files of that kind whose job has yet to be found out.
func (s *segments) unknown() (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil || s.over {
		return nil
	}
	entries, _ := os.ReadDir(s.dir) // with none there are no segments
	for _, entry := range entries {
		path := filepath.Join(s.dir, entry.Name())
		if slices.ContainsFunc(segmentPrefixes, func(prefix string) bool { return strings.HasPrefix(entry.Name(), prefix) }) &&
			s.looks[path] < 2 && !slices.Contains(s.ours, path) {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && mine(info) {
				s.looks[path]++
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// remove deletes the generation's files. Its ranks must have ended.
func (s *segments) remove() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.over = true
	if s.timer != nil {
		s.timer.Stop()
	}
	removeOwned(s.guard, s.ours)
	s.ours = nil
}
