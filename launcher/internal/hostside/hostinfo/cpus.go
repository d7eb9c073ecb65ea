package hostinfo

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// ShareCPUs divides the CPUs that this process may use among ranks, and returns
// each rank's. With "cores" a rank gets whole physical cores of its own, while
// there are enough. With "numa" it gets whole NUMA nodes, which neighbouring
// ranks share where there are fewer nodes than ranks. Near, if not nil, has the
// node that each rank should be on; it is followed if all of them have CPUs.
func ShareCPUs(mode string, ranks int, near []int) ([][]int, error) {
	allowed := proctree.CPUs()
	if allowed == nil {
		return nil, errors.New("cannot read this host's CPU affinity")
	}
	return shareNear(topology(os.DirFS("/sys/devices/system/cpu"), allowed), mode, ranks, near)
}

func shareNear(cpus []cpu, mode string, ranks int, near []int) ([][]int, error) {
	onNode, ranksOn := map[int][]cpu{}, map[int][]int{}
	for _, c := range cpus {
		onNode[c.node] = append(onNode[c.node], c)
	}
	if near == nil || slices.ContainsFunc(near, func(node int) bool { return onNode[node] == nil }) {
		return share(cpus, mode, ranks)
	}
	for rank, node := range near {
		ranksOn[node] = append(ranksOn[node], rank)
	}
	shares := make([][]int, ranks)
	for node, here := range ranksOn {
		parts, err := share(onNode[node], mode, len(here))
		if err != nil {
			return nil, err
		}
		for i, rank := range here {
			shares[rank] = parts[i]
		}
	}
	return shares, nil
}

// CPUQuota returns how many CPUs' worth of time this container may use, which
// its affinity does not show. With no quota it returns math.MaxInt.
var CPUQuota = sync.OnceValue(func() int { return cpuQuota(os.DirFS("/sys/fs/cgroup")) })

func cpuQuota(cgroup fs.FS) int {
	text := procfs.Text(cgroup, "cpu.max")
	if text == "" { // version 1
		text = procfs.Text(cgroup, "cpu/cpu.cfs_quota_us") + " " + procfs.Text(cgroup, "cpu/cpu.cfs_period_us")
	}
	var quota, period int
	if _, err := fmt.Sscan(text, &quota, &period); err != nil || quota <= 0 || period <= 0 {
		return math.MaxInt
	}
	return (quota + period - 1) / period
}

// A cpu is a hardware thread. Its core goes by the number of its first thread.
type cpu struct{ node, core, id int }

// topology returns the CPUs with neighbours next to each other. What sysfs does
// not tell counts as one node, with one thread to a core.
func topology(sys fs.FS, allowed []int) []cpu {
	var cpus []cpu
	for _, id := range allowed {
		c := cpu{core: id, id: id}
		dir := "cpu" + strconv.Itoa(id)
		_, _ = fmt.Sscanf(procfs.Text(sys, dir+"/topology/thread_siblings_list"), "%d", &c.core)
		if links, _ := fs.Glob(sys, dir+"/node[0-9]*"); len(links) > 0 {
			c.node, _ = strconv.Atoi(strings.TrimPrefix(path.Base(links[0]), "node"))
		}
		cpus = append(cpus, c)
	}
	slices.SortFunc(cpus, func(a, b cpu) int { return cmp.Or(a.node-b.node, a.core-b.core, a.id-b.id) })
	return cpus
}

func share(cpus []cpu, mode string, ranks int) ([][]int, error) {
	var units [][]int
	switch mode {
	case "numa":
		units = groupBy(cpus, func(c cpu) int { return c.node })
	case "cores":
		units = groupBy(cpus, func(c cpu) int { return c.core })
		if len(units) < ranks {
			units = groupBy(cpus, func(c cpu) int { return c.id })
		}
	default:
		return nil, fmt.Errorf("cannot bind to %q, only to cores or numa", mode)
	}
	var unitAt []int
	for i, unit := range units {
		unitAt = append(unitAt, slices.Repeat([]int{i}, len(unit))...)
	}
	shares := make([][]int, ranks)
	for rank := range shares {
		first, end := rank*len(units)/ranks, (rank+1)*len(units)/ranks
		if len(units) < ranks { // a unit takes ranks in proportion to its CPUs
			first = unitAt[(2*rank+1)*len(cpus)/(2*ranks)]
			end = first + 1
		}
		shares[rank] = slices.Concat(units[first:end]...)
		slices.Sort(shares[rank])
	}
	return shares, nil
}

func groupBy(cpus []cpu, key func(cpu) int) [][]int {
	var groups [][]int
	for i, c := range cpus {
		if i == 0 || key(c) != key(cpus[i-1]) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], c.id)
	}
	return groups
}

// Cores groups CPUs by the physical core whose threads they are.
func Cores(cpus []int) [][]int {
	return groupBy(topology(os.DirFS("/sys/devices/system/cpu"), cpus), func(c cpu) int { return c.core })
}
