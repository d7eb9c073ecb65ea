package netprobe

import (
	"net/netip"
	"slices"
)

// maxCandidates bounds the addresses dialled on one host. Eight rails and a
// management network, each with both families, fit well within it.
const maxCandidates = 32

// A candidate is an address that a host might be given.
type candidate struct {
	Address
	prefix netip.Prefix
	// term is the place in the Filter that admitted it.
	term int
	// secondary marks all but an interface's first address, which is the one
	// that Gloo and NCCL take when they are given its name.
	secondary bool
	// duplicate marks an address that another machine has too.
	duplicate bool
	// neighbours counts the job's addresses in the same subnet.
	neighbours int
	// outcomes holds each dial's result, by the index of the host that dialled.
	outcomes map[int]Outcome
}

// reachedBy counts the hosts that have reached the address.
func (c *candidate) reachedBy() (hosts int) {
	for _, outcome := range c.outcomes {
		hosts += count(outcome == reached)
	}
	return hosts
}

// ruledOut reports whether some host has failed to reach the address.
func (c *candidate) ruledOut() bool {
	for _, outcome := range c.outcomes {
		if outcome != reached && outcome != untried {
			return true
		}
	}
	return false
}

func candidatesOf(info Info, filter Filter) []*candidate {
	var candidates []*candidate
	seen := map[string]bool{}
	for _, address := range info.Addresses {
		prefix, err := netip.ParsePrefix(address.CIDR)
		if err != nil {
			continue
		}
		if term := filter.admit(address.Interface, prefix.Addr()); term >= 0 {
			candidates = append(candidates, &candidate{Address: address, prefix: prefix, term: term,
				secondary: seen[address.Interface], outcomes: map[int]Outcome{}})
		}
		seen[address.Interface] = true
	}
	return candidates
}

// rankCandidates sorts each node's candidates, best first.
func rankCandidates(nodes []*node) {
	owners := map[netip.Addr]int{}
	members := map[netip.Prefix]int{}
	for _, n := range nodes {
		for _, c := range n.candidates {
			owners[c.prefix.Addr()]++
			members[c.prefix.Masked()]++
		}
	}
	for _, n := range nodes {
		for _, c := range n.candidates {
			c.duplicate, c.neighbours = owners[c.prefix.Addr()] > 1, members[c.prefix.Masked()]
		}
		slices.SortStableFunc(n.candidates, func(a, b *candidate) int {
			return slices.Compare(a.cost(false), b.cost(false))
		})
		n.candidates = n.candidates[:min(len(n.candidates), maxCandidates)]
	}
}

// cost lists an address's drawbacks, gravest first.
func (c *candidate) cost(sharedSubnet bool) []int {
	return []int{count(c.duplicate), count(c.secondary), c.term, count(c.Unwanted),
		int(c.Link), -c.Speed, count(!sharedSubnet), count(c.prefix.Addr().Is6()), -c.neighbours}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// A network is a rule for which addresses go together.
type network struct {
	holds  func(*candidate) bool
	subnet bool
}

// networksOf lists the networks that every host might be on. The first host
// must be on each, so its addresses name them all. Where racks are routed, no
// subnet is shared, and an interface's name is the next best sign of one fabric.
func networksOf(first *node) []network {
	var subnets, names []network
	for _, own := range first.candidates {
		subnets = append(subnets, network{func(c *candidate) bool { return own.prefix.Contains(c.prefix.Addr()) }, true})
		names = append(names, network{holds: func(c *candidate) bool {
			return c.Interface == own.Interface && c.prefix.Addr().Is4() == own.prefix.Addr().Is4()
		}})
	}
	return slices.Concat(subnets, names, []network{
		{holds: func(c *candidate) bool { return c.prefix.Addr().Is4() }},
		{holds: func(c *candidate) bool { return c.prefix.Addr().Is6() }},
	})
}

// bestPlan gives each node an address that is not ruled out, all on one network
// if it can. A network is as good as its worst member. A node with no address
// left gets nil.
func bestPlan(nodes []*node) []*candidate {
	var best []*candidate
	var bestCost []int
	for _, network := range networksOf(nodes[0]) {
		plan := assign(nodes, network.holds)
		if slices.Contains(plan, nil) {
			continue
		}
		worst := plan[0].cost(network.subnet)
		for _, c := range plan {
			for i, drawback := range c.cost(network.subnet) {
				worst[i] = max(worst[i], drawback)
			}
		}
		if best == nil || slices.Compare(worst, bestCost) < 0 {
			best, bestCost = plan, worst
		}
	}
	if best == nil {
		return assign(nodes, func(*candidate) bool { return true })
	}
	return best
}

func assign(nodes []*node, holds func(*candidate) bool) []*candidate {
	plan := make([]*candidate, len(nodes))
	for i, n := range nodes {
		if at := slices.IndexFunc(n.candidates, func(c *candidate) bool { return holds(c) && !c.ruledOut() }); at >= 0 {
			plan[i] = n.candidates[at]
		}
	}
	return plan
}
