package lsf

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// readAffinity gives the nodes' slots the CPUs that LSF has granted them. Each
// line of the file is a slot's host and CPU list, which memory settings may
// follow. The file is empty for a job that asked for no affinity.
func (a *Allocation) readAffinity(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var hosts []hostfile.Host
	var slots [][]int
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		var cpus []int
		for word := range strings.SplitSeq(fields[1], ",") {
			cpu, err := strconv.ParseUint(word, 10, 16)
			if err != nil {
				return fmt.Errorf("%s: %.60q is not a list of CPUs", path, fields[1])
			}
			cpus = append(cpus, int(cpu))
		}
		hosts = append(hosts, hostfile.Host{Name: fields[0]})
		slots = append(slots, cpus)
	}
	if slots == nil {
		return nil
	}
	a.slotCPUs = make([][][]int, len(a.Nodes))
	for i, node := range a.Find(hosts) {
		if node >= 0 {
			a.slotCPUs[node] = append(a.slotCPUs[node], slots[i])
		}
	}
	return nil
}

// SlotCPUs returns the CPUs of each slot of each of the Nodes. It is nil if the
// job asked for no affinity.
func (a *Allocation) SlotCPUs() [][][]int { return a.slotCPUs }
