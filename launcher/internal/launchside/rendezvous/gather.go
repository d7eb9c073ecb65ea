package rendezvous

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/run"
)

// This file decides which nodes an attempt has, and in what order.

// prepare answers run.Prepare with the slots of the nodes that have joined.
func (s *Server) prepare(a *attempt) run.Input {
	err := s.gather(a)
	if err == nil {
		s.chooseNetwork(a.ctx, a.members)
		err = s.openMaster(a)
	}
	var hosts []hostfile.Host
	for _, m := range a.members {
		hosts = append(hosts, hostfile.Host{Name: m.Name, Slots: m.Ranks})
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

// openMaster chooses MASTER_ADDR and MASTER_PORT. It serves PyTorch's store there if every node
// can use it, and otherwise leaves the port to rank 0.
func (s *Server) openMaster(a *attempt) (err error) {
	a.assignment.MasterAddr, a.assignment.MasterPort = s.masterAddr(a.ctx), s.config.Port
	if s.config.Static {
		s.listener.close() // The ranks need the port.
	} else {
		picked, err := s.ports.Pick(1)
		if err != nil {
			return err
		}
		a.assignment.MasterPort = picked[0]
	}
	a.assignment.Store = !slices.ContainsFunc(a.members, func(m *member) bool { return !m.TakesStore })
	if a.assignment.Store {
		a.stopStore, err = serveStore(a.assignment.MasterPort, func(text string) { s.job.Log.Warn().Msg(text) })
	}
	return err
}

// gather waits until enough nodes are present, and makes those the attempt's members.
func (s *Server) gather(a *attempt) error {
	const often = 2 * time.Second
	c := s.config
	limit, ticks := time.After(c.JoinTimeout), time.NewTicker(often)
	defer ticks.Stop()
	var lastCall <-chan time.Time
	// A restart waits only for the minimum, as a late node can still join after it.
	enough, late := c.MaxHosts, false
	if a.assignment.Attempt > 0 {
		enough = c.MinHosts
	}
	reminded, remindAfter := map[*member]bool{}, 4*often
	for {
		s.mu.Lock()
		present := s.present()
		switch {
		case len(present) == 0 || present[0] != s.own:
			s.mu.Unlock()
			return errors.New(c.Name + " has left the job")
		case len(present) >= enough:
			a.members = s.inOrder(present[:min(len(present), c.MaxHosts)])
			a.gathering = time.Time{}
			s.mu.Unlock()
			return nil
		case late:
			defer s.mu.Unlock()
			return fmt.Errorf("gave up after %v of waiting for %s%s", c.JoinTimeout, s.absent(), s.advice())
		case len(present) >= c.MinHosts && lastCall == nil:
			lastCall = time.After(c.LastCall)
		}
		s.mu.Unlock()
		if opened, err := s.listener.open(); err != nil {
			return err
		} else if opened {
			s.listener.serve(s)
		}
		select {
		case <-s.changed:
		case <-lastCall:
			enough = c.MinHosts
		case <-limit:
			enough, late = c.MinHosts, true
		case <-a.ctx.Done():
			return a.ctx.Err()
		case <-ticks.C:
			waiting := s.Waiting()
			if time.Since(waiting.Since) >= remindAfter {
				clear(reminded)
				remindAfter *= 4
			}
			for _, m := range present {
				if !reminded[m] {
					reminded[m] = true
					m.agent.Send(Notice{Text: "waiting for " + waiting.What})
				}
			}
		}
	}
}

// present returns the members that can take ranks. The caller holds the lock, as it does for
// the next three functions.
func (s *Server) present() []*member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return m.agent == nil || m.leaving })
}

// inOrder leaves the server's own node first, since rank 0 must be where the others can reach
// it.
func (s *Server) inOrder(members []*member) []*member {
	slices.SortFunc(members[1:], func(a, b *member) int {
		if s.config.Static {
			return a.NodeRank - b.NodeRank
		}
		return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) // n2 before n10
	})
	return members
}

// absent describes the nodes that have yet to join, by name or node rank where those are
// known.
func (s *Server) absent() string {
	c, present := s.config, s.present()
	var here, ranks []string
	taken := map[int]bool{}
	for _, m := range present {
		here, taken[m.NodeRank] = append(here, m.Name), true
	}
	find := hostfile.Finder(here)
	missing := slices.DeleteFunc(slices.Clone(c.Expected), func(name string) bool { return find(name) >= 0 })
	// In containers, hosts may not go by their scheduler's names.
	if len(missing) != c.MaxHosts-len(here) {
		missing = s.departed
	}
	for rank := 0; c.Static && rank < c.MaxHosts; rank++ {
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
	return fmt.Sprintf("%s (%d of %s hosts are here: %s)", who, len(here), c.nnodes(), hostfile.Fold(here))
}

func (s *Server) advice() string {
	if s.config.Static {
		return fmt.Sprintf("\n  Start the command on every host, each with its own --node-rank, and see that they reach %s.", s.config.endpoint())
	}
	return fmt.Sprintf("\n  Start the command on every host, and see that they reach %s.", s.config.endpoint())
}

// Waiting names the nodes for which the attempt is waiting, if there are any.
func (s *Server) Waiting() event.Waiting {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.attempt; a != nil && !a.gathering.IsZero() && a.ctx.Err() == nil {
		return event.Waiting{What: s.absent(), Since: a.gathering}
	}
	return event.Waiting{}
}

// admitLate deals with a node that joined after the attempt's start. It restarts the job to
// include that node, or else keeps it as a spare.
func (s *Server) admitLate(m *member) {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.mu.Lock()
	a := s.attempt
	late := a != nil && a.started && !slices.Contains(a.members, m) && slices.Contains(s.present(), m)
	// Ranks that have begun to finish are not worth starting again.
	grow := late && len(a.members) < s.config.MaxHosts && !slices.ContainsFunc(a.ranks, func(r *rank) bool { return r.over })
	s.mu.Unlock()
	if grow {
		s.job.Log.Info().Msgf("%s has joined the job", m.Name)
		s.job.Tell(run.RestartAsked{})
	} else if late {
		m.agent.Send(Notice{Text: "the job runs without " + m.Name + ", which waits as a spare"})
	}
}
