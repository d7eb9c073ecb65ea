package inspect

import (
	"slices"
	"sync"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// maxProcesses is how many processes of one rank are looked at, nearest first.
const maxProcesses = 256

// A census knows the parent of every process on the host. It reads that only of
// new ones, as a large host has thousands.
type census struct {
	mu    sync.Mutex
	known map[int]kin
}

type kin struct{ parent, session int }

// family lists each process's children.
type family map[int][]int

// take returns the present family. With afresh it trusts nothing that it knew,
// in case a number has been used again.
func (c *census) take(afresh bool) family {
	c.mu.Lock()
	defer c.mu.Unlock()
	pids := procfs.Root.Numbers("")
	now := make(map[int]kin, len(pids))
	for _, pid := range pids {
		k, known := c.known[pid]
		if !known || afresh {
			s := procfs.Process(pid).Stat()
			k = kin{s.Parent, s.Session}
		}
		now[pid] = k
	}
	c.known = now
	children := family{}
	for _, pid := range pids {
		k := now[pid]
		// A rank leads a session, so a process that has lost its parent still counts as the rank's.
		if k.session != pid && now[k.parent].session != k.session {
			k.parent = k.session
		}
		children[k.parent] = append(children[k.parent], pid)
	}
	return children
}

// tree returns a process and its descendants.
func (f family) tree(pid int) []int {
	found := []int{pid}
	for i := 0; i < len(found) && len(found) < maxProcesses; i++ {
		found = append(found, f[found[i]]...)
	}
	return slices.Clip(found[:min(len(found), maxProcesses)])
}
