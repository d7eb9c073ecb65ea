// Package hostfile owns the lists of hosts that a job runs on: it reads them
// from flags and files, expands and folds name ranges, and places ranks on slots.
package hostfile

// Host is one machine and the number of ranks that it may run.
type Host struct {
	// Name is the host as the user typed it, without user, brackets or slots.
	Name string `json:"name"`
	// User and Port are for SSH; zero values leave the choice to ssh_config.
	User  string `json:"user,omitempty"`
	Port  int    `json:"port,omitempty"`
	Slots int    `json:"slots"`
	// GPUs are the devices that the host's ranks may see. Nil means all of them.
	GPUs []string `json:"gpus,omitempty"`
	// MaxSlots limits oversubscription; zero is no limit.
	MaxSlots int `json:"max_slots,omitempty"`
	// Interface and Binding are a machinefile's ifhn= and binding=, as written.
	Interface string `json:"ifhn,omitempty"`
	Binding   string `json:"binding,omitempty"`
}

// Slot is one rank's place in a job. Its cross group is the ranks that share
// its local rank, in host order.
type Slot struct {
	Host      string `json:"host"`
	HostIndex int    `json:"host_index"`
	Rank      int    `json:"rank"`
	Size      int    `json:"size"`
	LocalRank int    `json:"local_rank"`
	LocalSize int    `json:"local_size"`
	CrossRank int    `json:"cross_rank"`
	CrossSize int    `json:"cross_size"`
}
