package site

import (
	"context"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/netprobe"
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
	return netprobe.Choose(ctx, probed(peers), filter, check)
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
