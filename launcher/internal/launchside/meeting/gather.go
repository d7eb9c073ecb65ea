package meeting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// This file decides which guests an attempt has, and in what order.

// prepare answers run.Prepare with the places of whoever has come.
func (h *Hall) prepare(a *attempt) run.Input {
	err := h.gather(a)
	a.turn.MasterPort = h.terms.Port
	if err == nil && h.terms.Static {
		h.door.shut() // rank 0 needs the port
	} else if err == nil {
		var picked []int
		picked, err = h.ports.Pick(1)
		if err == nil {
			a.turn.MasterPort = picked[0]
		}
	}
	a.turn.MasterAddr = h.masterAddr(a.ctx)
	var hosts []hostfile.Host
	for _, s := range a.seats {
		hosts = append(hosts, hostfile.Host{Name: s.Name, Slots: s.Ranks})
	}
	var slots []hostfile.Slot
	if err == nil {
		slots, err = hostfile.Assign(hosts, 0)
	}
	if err != nil {
		return run.NotPrepared{Why: err.Error()}
	}
	return run.Prepared{Slots: slots}
}

// masterAddr is empty if the meeting's own address serves the ranks too. One that only
// leads here, as a Kubernetes service's does, may pass on no port but the meeting's.
func (h *Hall) masterAddr(ctx context.Context) string {
	switch t := h.terms; {
	case t.Static:
	case t.LocalAddr != "":
		return t.LocalAddr
	case t.MaxHosts == 1:
		return "localhost"
	case t.Chairs != nil && !isThisMachine(ctx, t.Host):
		name, _ := os.Hostname()
		return name
	}
	return ""
}

// gather returns once enough guests are present, with those as the attempt's seats.
func (h *Hall) gather(a *attempt) error {
	const often = 2 * time.Second
	t := h.terms
	limit, ticks := time.After(t.Patience), time.NewTicker(often)
	defer ticks.Stop()
	var lastCall <-chan time.Time
	// A restart waits for no more than enough, as a latecomer can join after it.
	enough, late := t.MaxHosts, false
	if a.turn.Attempt > 0 {
		enough = t.MinHosts
	}
	reminded, remindAfter := map[*seat]bool{}, 4*often
	for {
		h.mu.Lock()
		present := h.present()
		switch {
		case len(present) == 0 || present[0] != h.own:
			h.mu.Unlock()
			return errors.New(t.Name + " has left the job")
		case len(present) >= enough:
			a.seats = h.inOrder(present[:min(len(present), t.MaxHosts)])
			a.gathering = time.Time{}
			h.mu.Unlock()
			return nil
		case late:
			defer h.mu.Unlock()
			return fmt.Errorf("gave up after %v of waiting for %s%s", t.Patience, h.absent(), h.advice())
		case len(present) >= t.MinHosts && lastCall == nil:
			lastCall = time.After(t.LastCall)
		}
		h.mu.Unlock()
		if opened, err := h.door.open(); err != nil {
			return err
		} else if opened {
			h.door.admit(h)
		}
		select {
		case <-h.changed:
		case <-lastCall:
			enough = t.MinHosts
		case <-limit:
			enough, late = t.MinHosts, true
		case <-a.ctx.Done():
			return a.ctx.Err()
		case <-ticks.C:
			waiting := h.Waiting()
			if time.Since(waiting.Since) >= remindAfter {
				clear(reminded)
				remindAfter *= 4
			}
			for _, s := range present {
				if !reminded[s] {
					reminded[s] = true
					s.agent.Send(wire.Notice{Text: "waiting for " + waiting.What})
				}
			}
		}
	}
}

// present returns the guests that can take ranks. The lock is held, as it is for the
// next three.
func (h *Hall) present() []*seat {
	return slices.DeleteFunc(slices.Clone(h.seats), func(s *seat) bool { return s.agent == nil || s.leaving })
}

// inOrder leaves the chair first, since rank 0 must be where the others can reach it.
func (h *Hall) inOrder(seats []*seat) []*seat {
	slices.SortFunc(seats[1:], func(a, b *seat) int {
		if h.terms.Static {
			return a.NodeRank - b.NodeRank
		}
		return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) // n2 before n10
	})
	return seats
}

// absent names those who are awaited, as well as they can be named.
func (h *Hall) absent() string {
	t, present := h.terms, h.present()
	var here, ranks []string
	taken := map[int]bool{}
	for _, s := range present {
		here, taken[s.NodeRank] = append(here, s.Name), true
	}
	find := hostfile.Finder(here)
	missing := slices.DeleteFunc(slices.Clone(t.Expected), func(name string) bool { return find(name) >= 0 })
	// In containers, hosts may not go by their scheduler's names.
	if len(missing) != t.MaxHosts-len(here) {
		missing = h.departed
	}
	for rank := 0; t.Static && rank < t.MaxHosts; rank++ {
		if !taken[rank] {
			ranks = append(ranks, strconv.Itoa(rank))
		}
	}
	who := "more hosts"
	switch {
	case len(missing) > 0 && ranks != nil:
		who = hostfile.Fold(missing) + ", node rank " + hostfile.Fold(ranks)
	case len(missing) > 0:
		who = hostfile.Fold(missing)
	case ranks != nil:
		who = "node rank " + hostfile.Fold(ranks)
	}
	return fmt.Sprintf("%s (%d of %s hosts are here: %s)", who, len(here), t.nnodes(), hostfile.Fold(here))
}

func (h *Hall) advice() string {
	if h.terms.Static {
		return fmt.Sprintf("\n  Start the command on every host, each with its own --node-rank, and see that they reach %s.", h.terms.endpoint())
	}
	return fmt.Sprintf("\n  Start the command on every host, and see that they reach %s.", h.terms.endpoint())
}

// Waiting names the guests that the attempt lacks, if it does.
func (h *Hall) Waiting() event.Waiting {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a := h.attempt; a != nil && !a.gathering.IsZero() && a.ctx.Err() == nil {
		return event.Waiting{What: h.absent(), Since: a.gathering}
	}
	return event.Waiting{}
}

// welcome deals with a guest that has come too late for the attempt's start.
func (h *Hall) welcome(s *seat) {
	h.telling.Lock()
	defer h.telling.Unlock()
	h.mu.Lock()
	a := h.attempt
	late := a != nil && a.started && !slices.Contains(a.seats, s) && slices.Contains(h.present(), s)
	// Ranks that have begun to finish are not worth starting again.
	grow := late && len(a.seats) < h.terms.MaxHosts && !slices.ContainsFunc(a.ranks, func(r *rank) bool { return r.over })
	h.mu.Unlock()
	if grow {
		h.job.Log.Info().Msgf("%s has joined the job", s.Name)
		h.job.Tell(run.RestartAsked{})
	} else if late {
		s.agent.Send(wire.Notice{Text: "the job runs without " + s.Name + ", which waits as a spare"})
	}
}
