package fleet

import (
	"fmt"
	"sync"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// Claims collects the stand-ins that a tool starts, one for each rank. It is safe
// for concurrent use.
type Claims struct {
	// Tool is set by SetTool.
	Tool *Tool

	size  int
	watch func(*Tool)
	// settled is closed when all stand-ins have come, or at the first problem.
	settled chan struct{}

	mu     sync.Mutex
	byRank map[int]claim
	err    error
}

// claim is a stand-in that waits at a host's agent.
type claim struct {
	host *Host
	id   int
}

// NewClaims expects size stand-ins. It calls watch with their tool before that starts.
func NewClaims(size int, watch func(*Tool)) *Claims {
	return &Claims{size: size, watch: watch, settled: make(chan struct{}), byRank: map[int]claim{}}
}

// SetTool takes the tool that is about to start the stand-ins.
func (cs *Claims) SetTool(t *Tool) {
	cs.Tool = t
	cs.watch(t)
}

// Settled is closed when all stand-ins have come, or at the first problem.
func (cs *Claims) Settled() <-chan struct{} { return cs.settled }

// Take records a stand-in that has come to a host's agent. It suits Host.OnClaim.
func (cs *Claims) Take(h *Host, m wire.Claim) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if _, taken := cs.byRank[m.Rank]; m.Rank < 0 || m.Rank >= cs.size || taken {
		cs.settle(fmt.Errorf("a task numbered %d was started on %s, which does not fit a job of %d ranks; make -np match the layout options",
			m.Rank, h.Name, cs.size))
		return
	}
	cs.byRank[m.Rank] = claim{h, m.ID}
	if len(cs.byRank) == cs.size {
		cs.settle(nil)
	}
}

// Fail settles the claims with a problem.
func (cs *Claims) Fail(err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.settle(err)
}

// settle keeps a problem even if it comes late, as one task too many does.
func (cs *Claims) settle(err error) {
	if cs.err == nil {
		cs.err = err
	}
	if !IsClosed(cs.settled) {
		close(cs.settled)
	}
}

func (cs *Claims) problem() error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.err
}

// Awaited says how many stand-ins have yet to come. It suits Fleet.Await.
func (cs *Claims) Awaited() string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return fmt.Sprintf("%d of %d ranks to be started", cs.size-len(cs.byRank), cs.size)
}

// Absent returns the error for stand-ins that have not come in time.
func (cs *Claims) Absent(p *plan.Job, planned []hostfile.Host) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	arrived := map[string]int{}
	for _, c := range cs.byRank {
		arrived[c.host.Name]++
	}
	var short []string
	for _, target := range planned {
		if arrived[target.Name] < target.Slots {
			short = append(short, target.Name)
		}
	}
	return ToolError{fmt.Errorf("%s started %d of %d ranks within %v (--start-timeout), and too few on %s%s",
		cs.Tool.Name, len(cs.byRank), cs.size, p.StartTimeout, hostfile.Fold(short), cs.Tool.lastWords())}
}

// Placed returns the ranks' places as the tool chose them, which the user's options may
// have changed, and the ids of their stand-ins.
func (cs *Claims) Placed() (slots []hostfile.Slot, ids []int, err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.err != nil {
		return nil, nil, cs.err
	}
	hostOfRank, ids := make([]string, len(cs.byRank)), make([]int, len(cs.byRank))
	for rank, c := range cs.byRank {
		hostOfRank[rank], ids[rank] = c.host.Name, c.id
	}
	return hostfile.Place(hostOfRank), ids, nil
}

// Release lets a rank's stand-in exit as the rank did or, with filesOnly, close its
// descriptors.
func (cs *Claims) Release(rank, status int, filesOnly bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c, ok := cs.byRank[rank]; ok {
		c.host.Send(wire.Release{Claim: c.id, Status: status, FilesOnly: filesOnly})
		if !filesOnly {
			delete(cs.byRank, rank)
		}
	}
}
