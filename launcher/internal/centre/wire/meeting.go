package wire

// These messages pass between the processes of a meeting (see package meeting), in
// which nobody is another's agent. There a rank's ID is its local rank.

var _ = Register(Turn{}, Ended{}, Notice{})

// Turn has a host start its own command. It holds the host's place in the job, and
// must never gain a field that names a program, a variable or a file.
type Turn struct {
	JobID   string
	Attempt int
	// MasterAddr is empty where each host uses the name by which it reached the chair.
	MasterAddr string
	MasterPort int
	// Host is this one's index among so many Hosts.
	Host, Hosts int
	// FirstRank and Size count all ranks, and the other two those of the host's role.
	FirstRank, Size, FirstRoleRank, RoleSize int
	// FirstID is the first rank's ID in an inspect.Reply. The others follow.
	FirstID int
}

// Ended says how one of a Turn's ranks did.
type Ended struct {
	Exit
	// Victim says that it seems to have lost a peer. Stderr has its last lines.
	Victim bool
	Stderr []string
}

// Notice is a line from the chair for a host's user. The Last one is the verdict.
type Notice struct {
	Text   string
	Last   bool
	Status int
}

// Unsent returns how many bytes of messages wait to be written.
func (c *Conn) Unsent() int64 { return c.unsent.Load() }
