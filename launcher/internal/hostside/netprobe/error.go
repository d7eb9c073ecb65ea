package netprobe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// maxShown bounds the faults that a message spells out.
const maxShown = 4

// Error says why no network joins the hosts.
type Error struct {
	Faults []Fault
	Remedy string
}

// Fault is one cause, however many hosts share it.
type Fault struct {
	// From are the hosts that cannot reach Hosts. There are none when Hosts have
	// no address to offer.
	From, Hosts []string
	// What describes the fault in a sentence. Details are lines about the first of Hosts.
	What    string
	Details []string
	// cutOff says that the hosts in From reach none of the addresses of Hosts.
	cutOff bool
}

// Text is What, with the Details indented under it.
func (fault Fault) Text() string {
	return strings.Join(append([]string{fault.What}, fault.Details...), "\n  ")
}

func (e *Error) Error() string {
	var lines []string
	for _, fault := range e.Faults[:min(len(e.Faults), maxShown)] {
		lines = append(lines, fault.Text())
	}
	if more := len(e.Faults) - maxShown; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more like these", more))
	}
	return strings.Join(append(lines, e.Remedy), "\n")
}

// Newcomers names the hosts that the faults lie with, given those that have passed an earlier
// test together. It names none if a fault lies among those. A fault between two newcomers
// does not show which is to blame, and so counts against neither.
func (e *Error) Newcomers(passed map[string]bool) []string {
	split := func(hosts []string) (fresh []string, anyPassed bool) {
		fresh = slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return passed[host] })
		return fresh, len(fresh) < len(hosts)
	}
	if len(passed) == 0 {
		return nil
	}
	var blamed []string
	for _, fault := range e.Faults {
		to, toPassed := split(fault.Hosts)
		from, fromPassed := split(fault.From)
		if toPassed && (len(fault.From) == 0 || fromPassed && fault.cutOff) {
			return nil
		}
		if fromPassed || len(fault.From) == 0 {
			blamed = append(blamed, to...)
		}
		// Without cutOff, From also has hosts that missed only an address which nobody needs.
		if toPassed && (fault.cutOff || len(from) == 1) {
			blamed = append(blamed, from...)
		}
	}
	slices.Sort(blamed)
	return slices.Compact(blamed)
}

// unmatched reports the nodes that have no candidate at all.
func (s *search) unmatched() error {
	var fault Fault
	for _, n := range s.nodes {
		if len(n.candidates) > 0 {
			continue
		}
		fault.Hosts = append(fault.Hosts, n.Name)
		if len(fault.Hosts) == 1 {
			for _, a := range n.Info.Addresses[:min(len(n.Info.Addresses), maxCandidates)] {
				fault.Details = append(fault.Details, fmt.Sprintf("%s has %s %s", n.Name, a.Interface, a.CIDR))
			}
		}
	}
	switch {
	case len(fault.Hosts) == 0:
		return nil
	case len(s.filter.terms) == 0:
		fault.What = "no network interface but loopback is up on " + hostfile.Fold(fault.Hosts)
		return &Error{[]Fault{fault}, "Bring up an interface that the other hosts can reach."}
	}
	fault.What = fmt.Sprintf("--network-interface %s matches nothing that is up on %s", s.filter, hostfile.Fold(fault.Hosts))
	return &Error{[]Fault{fault}, "Add a name or subnet that is there, or leave the flag out to let gorun choose."}
}

// unreachable reports the nodes that have no address left. Those that the same
// peers failed to reach make one fault.
func (s *search) unreachable() error {
	e := &Error{Remedy: "Allow TCP on all ports between the hosts, and check their routes."}
	if len(s.filter.terms) > 0 {
		e.Remedy = fmt.Sprintf("Only --network-interface %s was tried. Leave the flag out to try the\n"+
			"other networks, or allow TCP on all ports between the hosts.", s.filter)
	}
	for _, n := range s.nodes {
		if slices.ContainsFunc(n.candidates, func(c *candidate) bool { return !c.ruledOut() }) {
			continue
		}
		fault := s.faultOf(n)
		if !fault.cutOff {
			fault.What = fmt.Sprintf("no one address of %s is reached by all of %s", n.Name, hostfile.Fold(fault.From))
			e.Faults = append(e.Faults, fault)
			continue
		}
		at := slices.IndexFunc(e.Faults, func(f Fault) bool { return f.cutOff && slices.Equal(f.From, fault.From) })
		if at < 0 {
			at = len(e.Faults)
			e.Faults = append(e.Faults, fault)
		} else {
			e.Faults[at].Hosts = append(e.Faults[at].Hosts, n.Name)
		}
		e.Faults[at].What = hostfile.Fold(fault.From) + " cannot reach " + hostfile.Fold(e.Faults[at].Hosts)
	}
	slices.SortStableFunc(e.Faults, func(a, b Fault) int {
		return cmp.Compare(len(b.From)*len(b.Hosts), len(a.From)*len(a.Hosts))
	})
	return e
}

// faultOf blames the peers that reached none of a node's addresses. If there
// are none, cutOff is false, and it blames those that missed any.
func (s *search) faultOf(n *node) (fault Fault) {
	missed, got := map[int]bool{}, map[int]bool{}
	for _, c := range n.candidates {
		for from, outcome := range c.outcomes {
			if outcome == reached {
				got[from] = true
			} else if outcome != untried {
				missed[from] = true
			}
		}
	}
	blamed := slices.Sorted(maps.Keys(missed))
	if none := slices.DeleteFunc(slices.Clone(blamed), func(from int) bool { return got[from] }); len(none) > 0 {
		blamed, fault.cutOff = none, true
	}
	fault.Hosts = []string{n.Name}
	for _, from := range blamed {
		fault.From = append(fault.From, s.nodes[from].Name)
	}
	for _, c := range n.candidates {
		by := map[Outcome][]string{}
		for _, from := range blamed {
			if outcome := c.outcomes[from]; outcome != reached && outcome != untried {
				by[outcome] = append(by[outcome], s.nodes[from].Name)
			}
		}
		for _, outcome := range slices.Sorted(maps.Keys(by)) {
			line := fmt.Sprintf("%s at %s (%s): %s", n.Name, c.prefix.Addr(), c.Interface, outcome)
			if len(by[outcome]) < len(blamed) {
				line += ", tried by " + hostfile.Fold(by[outcome])
			}
			if c.duplicate {
				line += "; not its address alone"
			}
			fault.Details = append(fault.Details, line)
		}
	}
	return fault
}
