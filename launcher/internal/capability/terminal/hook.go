package terminal

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/common/tty"
)

// screen is the launcher's knowledge of the ranks that have terminals.
type screen struct {
	wanted func(hostfile.Slot) tty.Request
	mu     sync.Mutex
	// ranks are the running ones, by ID.
	ranks map[int]*cluster.Running
}

// Hook returns the launcher's side. Wanted says which of a rank's outputs are terminals, and
// user is nil unless gorun's standard input is one.
func Hook(wanted func(hostfile.Slot) tty.Request, user *tty.User, job cluster.Job) cluster.Hook {
	s := &screen{wanted: wanted, ranks: map[int]*cluster.Running{}}
	who := job.Plan.Stdin
	lasting := job.Fleet.Lasting()
	k := &keyboard{user: user, bus: job.Fleet.Bus}
	s.followSize(lasting)
	hook := cluster.Hook{
		Starting: func(r *cluster.Running) bool {
			request, reads := wanted(r.Source.Slot), r.Source.Slot.Rank == who.Rank
			request.Streams[0] = user != nil && (reads || !who.Only)
			if r.Source.Slot.LocalRank < maxRanks {
				r.Host.Send(open{r.Source.ID, request})
			}
			if request.Streams[0] {
				k.add(r, reads)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.ranks[r.Source.ID] = r
			return request.Streams[0]
		},
		Ended: func(r *cluster.Running) {
			k.remove(func(other *cluster.Running) bool { return other == r })
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.ranks, r.Source.ID)
		},
		Received: func(message any) bool {
			m, ours := message.(asking)
			if ours {
				k.asked(m)
			}
			return ours
		},
		Close: func(map[string]bool) { k.remove(func(*cluster.Running) bool { return true }) },
	}
	if user != nil && who.Rank >= 0 {
		hook.Started = sync.OnceFunc(func() { go k.listen(lasting) })
	}
	return hook
}

// followSize passes on each change of the terminal's size, until ctx ends. A shell's
// stopped or background job is not told of one, so it also looks when it is continued.
func (s *screen) followSize(ctx context.Context) {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGWINCH, syscall.SIGCONT)
	go func() {
		defer signal.Stop(changed)
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			s.mu.Lock()
			for id, r := range s.ranks {
				if size := s.wanted(r.Source.Slot).Size; size != (tty.Size{}) {
					r.Host.Send(resize{id, size})
				}
			}
			s.mu.Unlock()
		}
	}()
}
