package nested

import (
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// found says that a rank has started a launcher which runs a separate job. Why is as from Started.
type found struct {
	Slot hostfile.Slot
	Why  string
}

// watch looks at the ranks' processes while their generation lasts, and reports each rank at
// most once. A script usually reaches its launcher at once, so it looks ever more seldom.
func watch(s agent.Started, descendants func() []proctree.Process) {
	const soonest, latest = 25 * time.Millisecond, 5 * time.Second
	w, ranks := watcher{size: s.Ranks[0].Slot.Size}, s.Ranks
	for began := time.Now(); len(ranks) > 0; {
		if !interrupt.Sleep(s.Lasting, min(max(time.Since(began)/8, soonest), latest)) {
			return
		}
		w.children, w.before, w.judged = map[int][]int{}, w.judged, map[command]bool{}
		for _, p := range descendants() {
			w.children[p.Parent] = append(w.children[p.Parent], p.PID)
		}
		var unreported []agent.Rank
		for _, rank := range ranks {
			if fleet.IsClosed(rank.Gone) {
				continue
			}
			if why := w.look(rank.PID, rank.Env); why != "" {
				s.Send(found{rank.Slot, why})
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
	dir := procfs.Process(pid)
	c := command{pid, dir.ReadAll("cmdline")}
	settled, known := w.before[c]
	if !known {
		env := dir.Environ()
		if c.line == "" || len(env) == 0 || dir.ReadAll("cmdline") != c.line {
			return "" // It has ended, or is in the middle of an exec.
		}
		why, settled = Started(strings.Split(strings.TrimSuffix(c.line, "\x00"), "\x00"), env, rankEnv, w.size)
	}
	w.judged[c] = settled
	for _, child := range w.children[pid] {
		if why == "" && !settled {
			why = w.look(child, rankEnv)
		}
	}
	return why
}
