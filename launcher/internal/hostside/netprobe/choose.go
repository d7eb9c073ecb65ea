package netprobe

import (
	"context"
	"net/netip"
)

const (
	// allPairs is the most machines that each dial all the others. In a larger
	// job each dials, and is dialled by, fanOut of them.
	allPairs = 16
	fanOut   = 8
)

// Host is one of the job's hosts, under the name that messages call it by.
type Host struct {
	Name string
	Info Info
}

// Choice is the interface that a host's ranks use, and its address there.
type Choice struct {
	Interface, Address string
	// Also lists, with commas, the filter's other interfaces that were reached.
	Also string
	// Name may stand for an IPv6 Address on every host. Only the first host gets one.
	Name string
}

// A CheckFunc runs Check on the host whose index is from. Calls are concurrent.
type CheckFunc = func(ctx context.Context, from int, request Request) (Result, error)

// Choose returns a Choice for each host that the others have reached. Hosts
// that are all one machine get loopback, unless the filter names something
// else. With an *Error it still returns its best guesses, for diagnosis.
func Choose(ctx context.Context, hosts []Host, filter Filter, check CheckFunc) ([]Choice, error) {
	s := search{check: check, filter: filter}
	nodeOf := make([]int, len(hosts))
	byMachine := map[string]int{}
	for i, host := range hosts {
		at, known := byMachine[host.Info.Machine]
		if !known || host.Info.Machine == "" {
			at = len(s.nodes)
			byMachine[host.Info.Machine] = at
			s.nodes = append(s.nodes, &node{Host: host, index: i, candidates: candidatesOf(host.Info, filter)})
		}
		nodeOf[i] = at
	}
	if len(s.nodes) == 0 || len(s.nodes) == 1 && len(filter.terms) == 0 {
		choices := make([]Choice, len(hosts))
		for i, host := range hosts {
			choices[i] = loopback(host.Info)
		}
		return choices, nil
	}
	for i, n := range s.nodes {
		for _, offset := range offsets(len(s.nodes)) {
			n.peers = append(n.peers, (i+offset)%len(s.nodes))
		}
	}
	byNode, err := s.run(ctx)
	if byNode == nil {
		return nil, err
	}
	choices := make([]Choice, len(hosts))
	for i := range hosts {
		choices[i] = byNode[nodeOf[i]]
	}
	return choices, err
}

// Join returns a Choice for a host that joins a running job, whose members keep
// theirs. For check, the newcomer's index follows the members'. The first host
// of all gets the address that later ones are likeliest to reach.
func Join(ctx context.Context, members []Host, chosen []Choice, newcomer Host, filter Filter, check CheckFunc) (Choice, error) {
	s := search{check: check, filter: filter}
	joining := &node{Host: newcomer, index: len(members), candidates: candidatesOf(newcomer.Info, filter)}
	if len(members) == 0 && len(joining.candidates) == 0 && len(filter.terms) == 0 {
		return loopback(newcomer.Info), nil
	}
	for i, member := range members {
		if member.Info.Machine != "" && member.Info.Machine == newcomer.Info.Machine {
			return chosen[i], nil
		}
	}
	sample := offsets(len(members) + 1)
	for i, offset := range sample {
		at := offset - 1
		kept, _ := ParseFilter([]string{chosen[at].Address})
		s.nodes = append(s.nodes, &node{Host: members[at], index: at,
			candidates: candidatesOf(members[at].Info, kept), peers: []int{len(sample)}})
		joining.peers = append(joining.peers, i)
	}
	s.nodes = append(s.nodes, joining)
	choices, err := s.run(ctx)
	if err != nil {
		return Choice{}, err
	}
	return choices[len(sample)], nil
}

// offsets says whom each of n machines in a ring dials: both neighbours, which
// shows up any split into parts, and others spread evenly around the ring.
func offsets(n int) []int {
	var offsets []int
	if n <= allPairs {
		for offset := 1; offset < n; offset++ {
			offsets = append(offsets, offset)
		}
		return offsets
	}
	for i := range fanOut {
		offsets = append(offsets, 1+i*(n-2)/(fanOut-1))
	}
	return offsets
}

func loopback(info Info) Choice {
	for _, a := range info.Addresses {
		if prefix, err := netip.ParsePrefix(a.CIDR); err == nil && prefix.Addr().IsLoopback() {
			return Choice{Interface: a.Interface, Address: prefix.Addr().String()}
		}
	}
	return Choice{Interface: "lo", Address: "127.0.0.1"}
}
