package site

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun/gorun/hostfile"
)

// Compare looks at the hosts' reports side by side, before any rank starts, and returns warnings.
func (r *Recipe) Compare(peers []Peer) []string {
	own := func(p Peer) []string { return p.Report.Warnings }
	return slices.Concat(folded(peers, own), folded(peers, r.otherPython(peers)), sameMachines(peers), r.MPI.unseen(peers))
}

// folded returns each of the peers' texts once, after the names of all the hosts that have it.
func folded(peers []Peer, textsOf func(Peer) []string) (lines []string) {
	hosts := map[string][]string{}
	for _, peer := range peers {
		for _, text := range textsOf(peer) {
			hosts[text] = append(hosts[text], peer.Host.Name)
			if len(hosts[text]) == 1 {
				lines = append(lines, text)
			}
		}
	}
	for i, text := range lines {
		lines[i] = hostfile.Fold(hosts[text]) + ": " + text
	}
	return lines
}

// otherPython finds hosts where PATH leads to another Python than the user's,
// as it does where an activated environment is missing.
func (r *Recipe) otherPython(peers []Peer) func(Peer) []string {
	meant, where := r.PythonPath, "the machine where gorun runs"
	if meant == "" && len(peers) > 0 {
		meant, where = peers[0].Report.Python, peers[0].Host.Name
	}
	return func(p Peer) []string {
		if cmp.Or(p.Report.Python, meant) == meant || meant == "" {
			return nil
		}
		return []string{fmt.Sprintf("%s is %s there, but %s on %s; put the same environment on every host", r.Python, p.Report.Python, meant, where)}
	}
}

// sameMachines finds hosts that are one machine. Their ranks are still placed as
// on separate hosts, which Horovod's own tests rely on.
func sameMachines(peers []Peer) (warnings []string) {
	var machines []string
	names, gpus := map[string][]string{}, map[string][]string{}
	collide := map[string]bool{}
	for _, peer := range peers {
		m := peer.Report.Network.Machine
		if names[m] == nil {
			machines = append(machines, m)
		}
		taken := func(id string) bool { return slices.Contains(gpus[m], id) }
		collide[m] = collide[m] || peer.Host.GPUs == nil || slices.ContainsFunc(peer.Host.GPUs, taken)
		names[m] = append(names[m], peer.Host.Name)
		gpus[m] = append(gpus[m], peer.Host.GPUs...)
	}
	for _, m := range machines {
		if m != "" && len(names[m]) > 1 && collide[m] {
			warnings = append(warnings, hostfile.Fold(names[m])+" are one machine, so their ranks repeat local ranks and would share GPUs; list it under one name")
		}
	}
	return warnings
}
