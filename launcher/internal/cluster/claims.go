package cluster

import (
	"fmt"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// claims collects the stand-ins that a tool starts, one for each rank. It is safe
// for concurrent use.
type claims struct {
	g    *generation
	tool *tool
	// settled is closed when all have come, or the first problem has.
	settled chan struct{}

	mu     sync.Mutex
	byRank map[int]claim
	err    error
}

// claim is a stand-in that waits at a host's agent.
type claim struct {
	host *host
	id   int
}

func newClaims(g *generation) *claims {
	return &claims{g: g, settled: make(chan struct{}), byRank: map[int]claim{}}
}

// watch has the run hear of the exit of the tool, which is about to start, and
// credits ranks with the lines that it prints for them.
func (cs *claims) watch(t *tool) {
	cs.tool = t
	t.onExit = func(exit wire.Exit, at time.Time) {
		// One that gorun ended, or that went with its agent, has no status of its own.
		if !exit.Stopped && exit.Error == "" && !cs.g.toolsEnded.Load() {
			cs.g.cluster.Tell(run.ToolExited{At: at, Exit: outcome.ToolExit{Name: t.name, Host: t.host.name, Status: exit.Status, Signal: exit.Signal}})
		}
	}
	if relayed := t.command.Relayed; relayed != nil {
		onLine, previous := t.onLine, ""
		t.onLine = func(line string) {
			if number, words := relayed(previous, line); words != nil {
				if r := cs.g.rankNumbered(number); r != nil {
					r.tail.AddRelayed(words)
				}
			}
			if previous = line; onLine != nil {
				onLine(line)
			}
		}
	}
}

func (cs *claims) take(h *host, m wire.Claim) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	size := cs.g.size
	if _, taken := cs.byRank[m.Rank]; m.Rank < 0 || m.Rank >= size || taken {
		cs.settle(fmt.Errorf("a task numbered %d was started on %s, which does not fit a job of %d ranks; make -np match the layout options",
			m.Rank, h.name, size))
	} else if cs.byRank[m.Rank] = (claim{h, m.ID}); len(cs.byRank) == size {
		cs.settle(nil)
	}
}

func (cs *claims) fail(err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.settle(err)
}

// settle keeps a problem even if it comes late, as one task too many does.
func (cs *claims) settle(err error) {
	if cs.err == nil {
		cs.err = err
	}
	if !isClosed(cs.settled) {
		close(cs.settled)
	}
}

func (cs *claims) problem() error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.err
}

func (cs *claims) awaited() string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return fmt.Sprintf("%d of %d ranks to be started", cs.g.size-len(cs.byRank), cs.g.size)
}

// absent is the error when time has run out.
func (cs *claims) absent(planned []hostfile.Host) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	arrived := map[string]int{}
	for _, c := range cs.byRank {
		arrived[c.host.name]++
	}
	var short []string
	for _, target := range planned {
		if arrived[target.Name] < target.Slots {
			short = append(short, target.Name)
		}
	}
	return toolError{fmt.Errorf("%s started %d of %d ranks within %v (--start-timeout), and too few on %s%s",
		cs.tool.name, len(cs.byRank), cs.g.size, cs.g.plan.StartTimeout, hostfile.Fold(short), cs.tool.lastWords())}
}

// placement returns the ranks' places as the tool chose them, which the user's
// options may have changed.
func (cs *claims) placement() (placement, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.err != nil {
		return placement{}, cs.err
	}
	hostOfRank, ids := make([]string, len(cs.byRank)), make([]int, len(cs.byRank))
	for rank, c := range cs.byRank {
		hostOfRank[rank], ids[rank] = c.host.name, c.id
	}
	return placement{slots: hostfile.Place(hostOfRank), claims: ids, servePMI: cs.tool.command.AgentsServePMI}, nil
}

// release lets a rank's stand-in exit as the rank did or, with filesOnly, close its
// descriptors.
func (cs *claims) release(rank, status int, filesOnly bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c, ok := cs.byRank[rank]; ok {
		c.host.Send(wire.Release{Claim: c.id, Status: status, FilesOnly: filesOnly})
		if !filesOnly {
			delete(cs.byRank, rank)
		}
	}
}

func (cs *claims) releaseAll() {
	for _, r := range cs.g.allRanks() {
		cs.release(r.source.Slot.Rank, int(r.status.Load()), false)
	}
}
