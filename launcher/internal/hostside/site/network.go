package site

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// Peer is one of the job's hosts, as the launcher knows it.
type Peer struct {
	// Host has as many slots as it gets ranks.
	Host   hostfile.Host
	Report Report
	// Link is set once the network has been chosen.
	Link netprobe.Choice
}

// ChooseNetwork returns each peer's link. With an error it may still return its
// best guesses. Check takes indexes of peers.
func (r *Recipe) ChooseNetwork(ctx context.Context, peers []Peer, check netprobe.CheckFunc) ([]netprobe.Choice, error) {
	filter, err := netprobe.ParseFilter(r.Interfaces)
	if err != nil {
		return nil, err
	}
	links, err := netprobe.Choose(ctx, probed(peers), filter, check)
	if err == nil && len(links) > 0 {
		links[0].Name = netprobe.Name(ctx, probed(peers), links[0].Address, check)
	}
	if err != nil || !r.MPI.NeedsIPv4 {
		return links, err
	}
	linked := slices.Clone(peers)
	for i := range linked {
		linked[i].Link = links[i]
	}
	if hosts := WithoutIPv4(linked); hosts != nil {
		return links, fmt.Errorf("the program's MPI (%s) needs IPv4, which the job's network lacks on %s.\n  "+
			"It has MPICH's ch3 device, the default before 3.4; build the program with a later MPICH", r.MPI.Installed, hostfile.Fold(hosts))
	}
	return links, nil
}

// WithoutIPv4 names the peers whose link is an interface with only IPv6.
func WithoutIPv4(peers []Peer) (names []string) {
	for _, peer := range peers {
		if !peer.hasIPv4() {
			names = append(names, peer.Host.Name)
		}
	}
	return names
}

func (p Peer) hasIPv4() bool {
	return !strings.Contains(p.Link.Address, ":") || slices.ContainsFunc(p.Report.Network.Addresses, func(a netprobe.Address) bool {
		return a.Interface == p.Link.Interface && !strings.Contains(a.CIDR, ":")
	})
}

// JoinNetwork returns the link of the last of peers, which joins the others in an
// elastic job.
func (r *Recipe) JoinNetwork(ctx context.Context, peers []Peer, check netprobe.CheckFunc) (netprobe.Choice, error) {
	filter, err := netprobe.ParseFilter(r.Interfaces)
	if err != nil {
		return netprobe.Choice{}, err
	}
	hosts, last := probed(peers), len(peers)-1
	var chosen []netprobe.Choice
	for _, member := range peers[:last] {
		chosen = append(chosen, member.Link)
	}
	return netprobe.Join(ctx, hosts[:last], chosen, hosts[last], filter, check)
}

func probed(peers []Peer) (hosts []netprobe.Host) {
	for _, peer := range peers {
		hosts = append(hosts, netprobe.Host{Name: peer.Host.Name, Info: peer.Report.Network})
	}
	return hosts
}
