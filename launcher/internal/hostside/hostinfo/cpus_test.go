package hostinfo

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/fstest"
)

// server has two nodes of two cores with two threads each. As on many real
// servers the nodes' CPUs alternate, and second threads follow all first ones.
func server() fstest.MapFS {
	sys := fstest.MapFS{}
	for id := range 8 {
		sys[fmt.Sprintf("cpu%d/topology/thread_siblings_list", id)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d,%d\n", id%4, id%4+4)}
		sys[fmt.Sprintf("cpu%d/node%d", id, id%2)] = &fstest.MapFile{}
	}
	return sys
}

func TestShare(t *testing.T) {
	all := []int{0, 1, 2, 3, 4, 5, 6, 7}
	for _, c := range []struct {
		sys     fstest.MapFS
		allowed []int
		mode    string
		ranks   int
		want    string
	}{
		{server(), all, "cores", 1, "[[0 1 2 3 4 5 6 7]]"},
		{server(), all, "cores", 2, "[[0 2 4 6] [1 3 5 7]]"},
		{server(), all, "cores", 3, "[[0 4] [2 6] [1 3 5 7]]"},
		{server(), all, "cores", 8, "[[0] [4] [2] [6] [1] [5] [3] [7]]"},
		{server(), []int{1, 2, 5}, "cores", 2, "[[2] [1 5]]"},
		{server(), []int{2, 3}, "cores", 4, "[[2] [2] [3] [3]]"},
		{server(), all, "numa", 1, "[[0 1 2 3 4 5 6 7]]"},
		{server(), all, "numa", 4, "[[0 2 4 6] [0 2 4 6] [1 3 5 7] [1 3 5 7]]"},
		{server(), []int{0, 1, 2, 4}, "numa", 4, "[[0 2 4] [0 2 4] [0 2 4] [1]]"},
		{nil, []int{4, 5, 6, 7}, "cores", 2, "[[4 5] [6 7]]"},
		{nil, []int{4, 5}, "numa", 2, "[[4 5] [4 5]]"},
	} {
		got, err := share(topology(c.sys, c.allowed), c.mode, c.ranks)
		if err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%s, %d ranks on %v: got %v, %v; want %s", c.mode, c.ranks, c.allowed, got, err, c.want)
		}
	}
	if _, err := share(topology(server(), all), "sockets", 1); err == nil {
		t.Error("an unknown mode was accepted")
	}
}

func TestCoreSharesCoverTheMaskAndOverlapOnlyWhenTheyMust(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		allowed, ranks := random.Perm(8)[:1+random.IntN(8)], 1+random.IntN(12)
		shares, _ := share(topology(server(), allowed), "cores", ranks)
		used := slices.Sorted(slices.Values(slices.Concat(shares...)))
		if ranks > len(allowed) {
			used = slices.Compact(used)
		}
		slices.Sort(allowed)
		if !slices.Equal(used, allowed) || slices.ContainsFunc(shares, func(s []int) bool { return len(s) == 0 }) {
			t.Fatalf("%d ranks on %v got %v", ranks, allowed, shares)
		}
	}
}

func TestShareCPUsUsesThisProcessMask(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has affinity masks")
	}
	if shares, err := ShareCPUs("cores", 1, nil); err != nil || len(shares[0]) != runtime.NumCPU() {
		t.Errorf("got %v, %v; want %d CPUs", shares, err, runtime.NumCPU())
	}
}

func TestRanksStayBesideTheirGPUs(t *testing.T) {
	all := []int{0, 1, 2, 3, 4, 5, 6, 7}
	for _, c := range []struct {
		allowed, near []int
		mode, want    string
	}{
		{all, []int{1, 1, 0, 0}, "numa", "[[1 3 5 7] [1 3 5 7] [0 2 4 6] [0 2 4 6]]"},
		{all, []int{1, 0, 1}, "cores", "[[1 5] [0 2 4 6] [3 7]]"},
		{all, []int{1, -1}, "numa", "[[0 2 4 6] [1 3 5 7]]"},
		{[]int{0, 2}, []int{1, 0}, "cores", "[[0] [2]]"},
	} {
		got, err := shareNear(topology(server(), c.allowed), c.mode, len(c.near), c.near)
		if err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestCPUQuota(t *testing.T) {
	for _, c := range []struct {
		v2, v1 string
		want   int
	}{{"", "", math.MaxInt}, {"max 100000", "", math.MaxInt}, {"250000 100000", "", 3}, {"", "-1", math.MaxInt}, {"", "1600000", 16}} {
		cgroup := fstest.MapFS{"cpu.max": {Data: []byte(c.v2)}, "cpu/cpu.cfs_quota_us": {Data: []byte(c.v1)}, "cpu/cpu.cfs_period_us": {Data: []byte("100000\n")}}
		if got := cpuQuota(cgroup); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
