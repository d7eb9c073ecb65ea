package netprobe

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A node is one machine, speaking through the first of its hosts.
type node struct {
	Host
	// index is the number by which the CheckFunc knows the host.
	index      int
	candidates []*candidate
	// peers are the nodes that it dials.
	peers []int
}

// A search tries the best plan, rules out the addresses that failed, and goes
// on until a plan is proven. Every address is dialled beside the planned one,
// so there is seldom a third round, and usually no second.
type search struct {
	nodes         []*node
	filter        Filter
	check         CheckFunc
	waitForSilent bool
}

func (s *search) run(ctx context.Context) ([]Choice, error) {
	rankCandidates(s.nodes)
	if err := s.unmatched(); err != nil {
		return s.choicesOf(bestPlan(s.nodes)), err
	}
	for {
		plan := bestPlan(s.nodes)
		if slices.Contains(plan, nil) {
			if s.hopeless() {
				return s.choicesOf(s.guess()), s.unreachable()
			}
			s.forgiveSlow()
			continue
		}
		proven, err := s.round(ctx, plan)
		if err != nil {
			return nil, err
		}
		if proven {
			return s.choicesOf(plan), nil
		}
	}
}

// hopeless reports whether some node has no address that waiting longer could save.
func (s *search) hopeless() bool {
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		return !slices.ContainsFunc(n.candidates, func(c *candidate) bool {
			return !slices.ContainsFunc(slices.Collect(maps.Values(c.outcomes)), func(o Outcome) bool {
				return o != reached && o != untried && (o != outrun || s.waitForSilent)
			})
		})
	})
}

// forgiveSlow gives another chance to addresses that were merely outrun.
func (s *search) forgiveSlow() {
	s.waitForSilent = true
	for _, n := range s.nodes {
		for _, c := range n.candidates {
			maps.DeleteFunc(c.outcomes, func(_ int, o Outcome) bool { return o == outrun })
		}
	}
}

// round dials the plan's addresses that are still unproven. It reports whether all had been proven
// before.
func (s *search) round(ctx context.Context, plan []*candidate) (proven bool, err error) {
	timeout := checkTimeout
	if deadline, ok := ctx.Deadline(); ok {
		// It is better to say who did not answer than to run into the caller's time-out.
		timeout = min(timeout, time.Until(deadline)*3/4)
	}
	targets := make([]Target, len(s.nodes))
	dialled := make([][]*candidate, len(s.nodes))
	for i, n := range s.nodes {
		others := slices.DeleteFunc(slices.Clone(n.candidates), func(c *candidate) bool { return c == plan[i] || c.ruledOut() })
		dialled[i] = append([]*candidate{plan[i]}, others...)
		targets[i] = Target{Port: n.Info.Port, Token: n.Info.Token}
		for _, c := range dialled[i] {
			targets[i].Addresses = append(targets[i].Addresses, c.prefix.Addr().String())
		}
	}
	todo := map[int][]int{}
	for from, n := range s.nodes {
		for _, to := range n.peers {
			if plan[to].outcomes[from] != reached {
				todo[from] = append(todo[from], to)
			}
		}
	}

	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for from, peers := range todo {
		request := Request{Timeout: timeout, WaitForSilent: s.waitForSilent, All: s.wantsAll()}
		for _, to := range peers {
			request.Targets = append(request.Targets, targets[to])
		}
		group.Go(func() error {
			result, err := s.check(ctx, s.nodes[from].index, request)
			if err != nil {
				return err
			}
			if !slices.EqualFunc(result.Outcomes, request.Targets, answers) {
				return fmt.Errorf("%s gave a malformed reply to the network probe", s.nodes[from].Name)
			}
			mu.Lock()
			defer mu.Unlock()
			for i, to := range peers {
				for j, c := range dialled[to] {
					if c.outcomes[from] != reached {
						c.outcomes[from] = result.Outcomes[i][j]
					}
				}
			}
			return ctx.Err()
		})
	}
	return len(todo) == 0, group.Wait()
}

// answers reports whether outcomes settle a target's first address, without
// which the search would not advance.
func answers(outcomes []Outcome, target Target) bool {
	return len(outcomes) == len(target.Addresses) && outcomes[0] != untried
}

// guess gives each node the address that most of its peers reached.
func (s *search) guess() []*candidate {
	plan := make([]*candidate, len(s.nodes))
	for i, n := range s.nodes {
		most := -1
		for _, c := range n.candidates {
			if votes := c.reachedBy(); votes > most {
				plan[i], most = c, votes
			}
		}
	}
	return plan
}

func (s *search) choicesOf(plan []*candidate) []Choice {
	choices := make([]Choice, len(plan))
	for i, chosen := range plan {
		if chosen == nil {
			continue
		}
		var also []string
		for _, c := range s.nodes[i].candidates {
			if s.wantsAll() && c.Interface != chosen.Interface && !c.secondary && !c.ruledOut() && c.reachedBy() == chosen.reachedBy() {
				also = append(also, c.Interface)
			}
		}
		choices[i] = Choice{Interface: chosen.Interface, Address: chosen.prefix.Addr().String(), Also: strings.Join(also, ",")}
	}
	return choices
}

// wantsAll reports whether the user named the interfaces, and so means each to be used.
func (s *search) wantsAll() bool { return len(s.filter.terms) > 0 }
