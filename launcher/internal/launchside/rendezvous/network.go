package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// This file has both ends of the test by which the nodes find a network that joins them all.

const (
	// networkWait bounds the whole test, since a node may be anybody, and need not answer.
	networkWait = time.Minute
	// maxAddresses keeps a node's description of itself within maxUnprovenFrame.
	maxAddresses = 256
)

// chooseNetwork sets the members' links, unless the last attempt had the same members. Where the
// test fails the links are empty, and the ranks are left to find each other as under torchrun.
func (s *Server) chooseNetwork(ctx context.Context, members []*member) {
	if slices.Equal(s.linked, members) {
		return
	}
	s.linked, s.links = members, make([]netprobe.Choice, len(members))
	if len(members) == 1 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, networkWait)
	defer cancel()
	links, err := testNetwork(ctx, members)
	if err == nil {
		s.links = links
		return
	}
	s.linked = nil
	if _, found := errors.AsType[*netprobe.Error](err); found {
		// The details are in the nodes' own words.
		details := "the hosts cannot all reach each other"
		if !slices.ContainsFunc(members, func(m *member) bool { return !m.proven }) {
			details = err.Error()
		}
		s.job.Log.Warn().Msgf("starting the ranks although the test of the network failed: %s", details)
	}
}

func testNetwork(ctx context.Context, members []*member) ([]netprobe.Choice, error) {
	peers := make([]site.Peer, len(members))
	var calls errgroup.Group
	for i, m := range members {
		peers[i].Host = hostfile.Host{Name: m.Name}
		calls.Go(func() (err error) {
			peers[i].Report.Network, err = fleet.Call[netprobe.Info](ctx, m.agent, DescribeNetwork{})
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return nil, err
	}
	return new(site.Recipe).ChooseNetwork(ctx, peers, func(ctx context.Context, from int, request netprobe.Request) (netprobe.Result, error) {
		return fleet.Call[netprobe.Result](ctx, members[from].agent, request)
	})
}

// masterAddr returns the ranks' MASTER_ADDR, or "" for the name by which each node has reached
// the endpoint. That name will not do if it is only forwarded to this machine, as a Kubernetes
// Service's is, for the ranks use another port. Nor will an IPv6 address, which breaks a URL.
func (s *Server) masterAddr(ctx context.Context) string {
	switch c := s.config; {
	case c.Static:
	case c.LocalAddr != "":
		return c.LocalAddr
	case c.MaxHosts == 1:
		return "localhost"
	case strings.Contains(c.Host, ":"), c.IsHost != nil && !isThisMachine(ctx, c.Host):
		if len(s.links) == 1 {
			return "localhost"
		}
		return cmp.Or(s.links[0].Name, s.links[0].Address)
	}
	return ""
}

// describeNetwork answers DescribeNetwork. The node then answers its peers' calls until its
// ranks start.
func (n *Node) describeNetwork() any {
	n.endNetworkTest()
	responder, err := netprobe.Listen()
	if err != nil {
		return wire.Reply{Error: "it cannot listen"}
	}
	n.responder = responder
	info := responder.Info()
	info.Machine, info.Addresses = digest(info.Machine), info.Addresses[:min(len(info.Addresses), maxAddresses)]
	return site.ForNCCL(info, n.config.Environ)
}

// checkNetwork answers in the background. A check is of a limited size, and ends the one before.
func (n *Node) checkNetwork(call uint32, request netprobe.Request) error {
	if n.responder == nil || !request.Modest() {
		return errors.New("it asked for more than a test of the network")
	}
	n.endCheck()
	ctx, cancel := context.WithCancel(context.Background())
	n.endCheck = cancel
	go func() { n.conn.SendCall(call, netprobe.Check(ctx, request)) }()
	return nil
}

func (n *Node) endNetworkTest() {
	n.endCheck()
	if n.responder != nil {
		n.responder.Close()
		n.responder = nil
	}
}

// ownLink returns what a node takes from the link that it was assigned: one of its own
// interfaces, and nothing where all the nodes are on one machine.
func ownLink(link netprobe.Choice) netprobe.Choice {
	if iface, err := net.InterfaceByName(link.Interface); err != nil || iface.Flags&net.FlagLoopback != 0 {
		return netprobe.Choice{}
	}
	return netprobe.Choice{Interface: link.Interface}
}
