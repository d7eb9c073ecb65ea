package rendezvous

import (
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// These messages pass only between a rendezvous server and its nodes. In them, a rank's ID is
// its local rank.

var _ = wire.Register(Assignment{}, Ended{}, Notice{}, DescribeNetwork{}, netprobe.Info{})

// DescribeNetwork begins a test of the network. Its reply is a netprobe.Info.
type DescribeNetwork struct{}

// Assignment tells a node to start its own command. It holds the node's place in the job, and
// must never gain a field that names a program, a variable or a file.
type Assignment struct {
	JobID   string
	Attempt int
	// MasterAddr is empty where each host uses the name by which it reached the server.
	MasterAddr string
	MasterPort int
	// Store says that the server has PyTorch's store at that port.
	Store bool
	// Link is where the other nodes have reached this one, if they have.
	Link netprobe.Choice
	// Host is this node's index, and Hosts the number of nodes.
	Host, Hosts int
	// FirstRank and Size count all ranks, and the other two those of the host's role.
	FirstRank, Size, FirstRoleRank, RoleSize int
	// FirstID is the first rank's ID in an inspect.Reply. The others follow.
	FirstID int
}

// Ended says how one of an Assignment's ranks ended.
type Ended struct {
	wire.Exit
	// Victim says that it seems to have lost a peer. Stderr has its last lines.
	Victim bool
	Stderr []string
}

// Notice is a line from the server for a host's user. The Last one is the verdict.
type Notice struct {
	Text   string
	Last   bool
	Status int
}
