package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/proctree"
)

// MPI libraries remove the files with these prefixes only in MPI_Finalize. Left in
// sharedMemory, they take up memory until the host restarts.
const sharedMemory = "/dev/shm"

var litterPrefixes = []string{"mpich_shm_", "mpich_shar_tmp", "Intel_MPI_", "vader_segment.", "sm_segment."}

// litter finds the files of that kind that belong to one generation. A name alone
// could be another job's, so a file counts only once one of the generation's own
// processes has been seen to hold it.
type litter struct {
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
func (l *litter) watch() {
	const first, longest = 100 * time.Millisecond, 10 * time.Second
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		return
	}
	pause := first
	l.looks = map[string]int{}
	l.timer = time.AfterFunc(pause, func() {
		l.look()
		l.mu.Lock()
		defer l.mu.Unlock()
		if pause = min(pause*3/2, longest); !l.over {
			l.timer.Reset(pause)
		}
	})
}

// look waits only briefly, as reading the map of a process that is stuck in a
// driver can block. It is also called just before ranks are stopped, and at PMI
// barriers: MPI_Init reaches one after it has made its files, and waits there.
func (l *litter) look() {
	const longest = time.Second
	unknown, looked := l.unknown(), make(chan struct{})
	if len(unknown) == 0 {
		return
	}
	go func() {
		defer close(looked)
		held := proctree.Held(unknown, l.processes())
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, path := range held {
			l.guard.Own(path)
		}
		l.ours = append(l.ours, held...)
	}()
	select {
	case <-looked:
	case <-time.After(longest):
	}
}

// unknown returns the user's files of that kind whose job has yet to be found out.
func (l *litter) unknown() (paths []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer == nil || l.over {
		return nil
	}
	entries, _ := os.ReadDir(l.dir) // with none there is no litter
	for _, entry := range entries {
		path := filepath.Join(l.dir, entry.Name())
		if slices.ContainsFunc(litterPrefixes, func(prefix string) bool { return strings.HasPrefix(entry.Name(), prefix) }) &&
			l.looks[path] < 2 && !slices.Contains(l.ours, path) {
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && mine(info) {
				l.looks[path]++
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// remove is for when the generation's ranks have ended.
func (l *litter) remove() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over = true; l.timer != nil {
		l.timer.Stop()
	}
	removeOwned(l.guard, l.ours)
	l.ours = nil
}
