package nested

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/proctree"
)

// Rank is a running rank, with the variables that it was started with.
type Rank struct {
	ID, PID int
	Env     []string
}

// Found says that a rank has started a launcher which runs a separate job.
type Found struct {
	ID int
	// Why is as from Started.
	Why string
}

// Watch looks at the ranks' processes until ctx ends, and reports each rank at most once.
// Size counts the whole job's ranks. A script usually reaches its launcher at once, so
// Watch looks ever more seldom.
func Watch(ctx context.Context, ranks []Rank, size int, descendants func() []proctree.Process, found func(Found)) {
	const soonest, latest = 25 * time.Millisecond, 5 * time.Second
	w := watcher{size: size}
	for began := time.Now(); len(ranks) > 0; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(time.Since(began)/8, soonest), latest)):
		}
		w.children, w.before, w.judged = map[int][]int{}, w.judged, map[command]bool{}
		for _, p := range descendants() {
			w.children[p.Parent] = append(w.children[p.Parent], p.PID)
		}
		var unreported []Rank
		for _, rank := range ranks {
			if why := w.look(rank.PID, rank.Env); why != "" {
				found(Found{rank.ID, why})
			} else {
				unreported = append(unreported, rank)
			}
		}
		ranks = unreported
	}
}

// command tells a process from what it was before an exec.
type command struct {
	pid  int
	line string
}

type watcher struct {
	size     int
	children map[int][]int
	// judged says of each harmless command of this look whether it answers for its
	// descendants. before is the same for the last look.
	judged, before map[command]bool
}

func (w *watcher) look(pid int, rankEnv []string) (why string) {
	c := command{pid, readProc(pid, "cmdline")}
	settled, known := w.before[c]
	if !known {
		env := readProc(pid, "environ")
		if c.line == "" || env == "" || readProc(pid, "cmdline") != c.line {
			return "" // It has ended, or is in the middle of an exec.
		}
		why, settled = Started(strings.Split(c.line, "\x00"), strings.Split(env, "\x00"), rankEnv, w.size)
	}
	w.judged[c] = settled
	for _, child := range w.children[pid] {
		if why == "" && !settled {
			why = w.look(child, rankEnv)
		}
	}
	return why
}

func readProc(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return strings.TrimSuffix(string(text), "\x00")
}
