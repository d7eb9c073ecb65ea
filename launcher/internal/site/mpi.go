package site

import (
	"net/netip"

	"github.com/gorun/gorun/mpidetect"
)

// MPI is the part of a Recipe that concerns the job's MPI, if it has one.
type MPI struct {
	Family mpidetect.Family
	// Args are the user's options for mpirun, and Environ the variables that
	// ranks have on the launcher's machine.
	Args, Environ []string
}

// networkEnv returns the variables that keep MPI to each peer's link.
func (m MPI) networkEnv(peers []Peer) [][]string {
	var links []mpidetect.Link
	for _, peer := range peers {
		if addr, err := netip.ParseAddr(peer.Link.Address); err != nil || addr.IsLoopback() {
			return make([][]string, len(peers))
		}
		links = append(links, mpidetect.Link{Interface: peer.Link.Interface, Fabric: peer.Report.Network.Fabric})
	}
	return m.Family.NetworkEnv(links, m.Environ, m.Args)
}
