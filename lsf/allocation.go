// Package lsf owns what gorun knows of IBM's LSF: an allocation becomes hosts,
// on plain clusters and on Power systems with CSM, and a job becomes a jsrun or
// blaunch command line.
package lsf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// An Allocation is the LSF job that this process runs in.
type Allocation struct {
	JobID string
	// Nodes are the hosts that do the work, so a launch node is not among them.
	Nodes []Node
	// Warnings say which sources could not be read, and what was used instead.
	Warnings []string
	// SMT is the number of hardware threads in a core.
	SMT int

	// slotCPUs is by index in Nodes, and then by slot.
	slotCPUs [][][]int
}

// A Node is one host of an allocation.
type Node struct {
	Name string
	// Slots is the number of ranks that it gets by default.
	Slots int
	// Cores leaves out those that are kept for the system.
	Cores int
	// GPUs is negative if the number is unknown.
	GPUs int
}

// Read returns the allocation that an environment describes, or nil outside an
// LSF job. It calls query only on a system with CSM.
func Read(ctx context.Context, environ []string, query Query) (*Allocation, error) {
	getenv := func(name string) string {
		for _, entry := range slices.Backward(environ) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return strings.TrimSpace(value)
			}
		}
		return ""
	}
	a := &Allocation{JobID: getenv("LSB_JOBID"), SMT: defaultSMT}
	if a.JobID == "" {
		return nil, nil
	}
	hosts, err := a.readHosts(getenv)
	if id := getenv("CSM_ALLOCATION_ID"); id != "" {
		err = a.readCSM(ctx, query, id, hosts, err, visibleGPUs(getenv("CUDA_VISIBLE_DEVICES")))
	} else {
		for _, host := range hosts {
			a.Nodes = append(a.Nodes, Node{Name: host.Name, Slots: host.Slots, Cores: host.Slots, GPUs: -1})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read LSF job %s: %w", a.JobID, err)
	}
	if path := getenv("LSB_AFFINITY_HOSTFILE"); path != "" {
		if err := a.readAffinity(path); err != nil {
			a.Warnings = append(a.Warnings, fmt.Sprintf("not binding ranks to the CPUs in LSB_AFFINITY_HOSTFILE: %v", err))
		}
	}
	return a, nil
}

// readHosts uses the first source that LSF has set. It drops the variables when
// they grow long, and the file can be on a disk that this host lacks.
func (a *Allocation) readHosts(getenv func(string) string) ([]hostfile.Host, error) {
	pairs, names := strings.Fields(getenv("LSB_MCPU_HOSTS")), strings.Fields(getenv("LSB_HOSTS"))
	if path := cmp.Or(getenv("LSB_DJOB_HOSTFILE"), getenv("LSB_DJOB_RANKFILE")); path != "" {
		hosts, err := hostfile.ReadFile(path)
		if err == nil || len(pairs)+len(names) == 0 {
			return hosts, err
		}
		a.Warnings = append(a.Warnings, fmt.Sprintf("taking LSF's hosts from its variables: %v", err))
	}
	source := "LSB_HOSTS"
	if len(pairs)%2 != 0 {
		return nil, errors.New("LSB_MCPU_HOSTS is not pairs of a host and its slots")
	}
	if len(pairs) > 0 {
		source, names = "LSB_MCPU_HOSTS", nil
		for pair := range slices.Chunk(pairs, 2) {
			names = append(names, pair[0]+":"+pair[1])
		}
	}
	if len(names) == 0 {
		return nil, errors.New("none of LSB_DJOB_HOSTFILE, LSB_MCPU_HOSTS and LSB_HOSTS is set")
	}
	hosts, err := hostfile.ParseList(strings.Join(names, ","))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return hosts, nil
}

func visibleGPUs(list string) int {
	if gpus, err := hostfile.ParseGPUs(list); err == nil {
		return len(gpus)
	}
	return -1
}

// Hosts returns the nodes with their default slots.
func (a *Allocation) Hosts() []hostfile.Host {
	hosts := make([]hostfile.Host, len(a.Nodes))
	for i, node := range a.Nodes {
		hosts[i] = hostfile.Host{Name: node.Name, Slots: node.Slots}
	}
	return hosts
}

// Find returns the index in Nodes of each host, or -1 for one outside the job.
// Letter case, and a domain on only one side, make no difference.
func (a *Allocation) Find(hosts []hostfile.Host) []int {
	names := make([]string, len(a.Nodes))
	for i, node := range a.Nodes {
		names[i] = node.Name
	}
	find, found := hostfile.Finder(names), make([]int, len(hosts))
	for i, host := range hosts {
		found[i] = find(host.Name)
	}
	return found
}

// nodes returns the hosts' indexes in Nodes, for a tool that reaches no others.
func (a *Allocation) nodes(tool string, hosts []hostfile.Host) ([]int, error) {
	found := a.Find(hosts)
	var outside []string
	for i, index := range found {
		if index < 0 {
			outside = append(outside, hosts[i].Name)
		}
	}
	if len(outside) > 0 {
		return nil, fmt.Errorf("%s cannot use %s, outside the compute nodes of LSF job %s", tool, hostfile.Fold(outside), a.JobID)
	}
	return found, nil
}
