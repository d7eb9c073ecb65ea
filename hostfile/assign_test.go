package hostfile

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func mustParse(t *testing.T, list string) []Host {
	t.Helper()
	hosts, err := ParseList(list)
	if err != nil {
		t.Fatal(err)
	}
	return hosts
}

func TestAssignFillsHostsInOrder(t *testing.T) {
	got, err := Assign(mustParse(t, "idle:0,a:1,b:4,spare:4"), 3)
	want := []Slot{
		{Host: "a", HostIndex: 0, Rank: 0, Size: 3, LocalRank: 0, LocalSize: 1, CrossRank: 0, CrossSize: 2},
		{Host: "b", HostIndex: 1, Rank: 1, Size: 3, LocalRank: 0, LocalSize: 2, CrossRank: 1, CrossSize: 2},
		{Host: "b", HostIndex: 1, Rank: 2, Size: 3, LocalRank: 1, LocalSize: 2, CrossRank: 0, CrossSize: 1},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	if all, err := Assign(mustParse(t, "a:4,b:3"), 0); len(all) != 7 {
		t.Errorf("with no np, got %d ranks, %v", len(all), err)
	}
}

func TestAssignRefuses(t *testing.T) {
	for _, c := range []struct {
		list string
		np   int
		want string
	}{
		{"a:4,b:2", 8, "8 ranks asked for, but the hosts have only 6 slots (a:4,b:2)"},
		{"a:0", 0, "0 slots"},
		{"a", -1, "not -1"},
		{"n[1-2]:1000000", 0, "not 2000000"},
	} {
		_, err := Assign(mustParse(t, c.list), c.np)
		wantError(t, c.list, err, c.want)
	}
}

func TestPlaceRoundRobin(t *testing.T) {
	want := []Slot{
		{Host: "a", HostIndex: 0, Rank: 0, Size: 4, LocalRank: 0, LocalSize: 2, CrossRank: 0, CrossSize: 2},
		{Host: "b", HostIndex: 1, Rank: 1, Size: 4, LocalRank: 0, LocalSize: 2, CrossRank: 1, CrossSize: 2},
		{Host: "b", HostIndex: 1, Rank: 2, Size: 4, LocalRank: 1, LocalSize: 2, CrossRank: 1, CrossSize: 2},
		{Host: "a", HostIndex: 0, Rank: 3, Size: 4, LocalRank: 1, LocalSize: 2, CrossRank: 0, CrossSize: 2},
	}
	if diff := cmp.Diff(want, Place([]string{"a", "b", "b", "a"})); diff != "" {
		t.Error(diff)
	}
}

func TestSpread(t *testing.T) {
	hosts := mustParse(t, "a:5,off:0,b,c")
	for np, want := range map[int]string{9: "a:3,off:0,b:3,c:3", 8: "a:3,off:0,b:3,c:2", 1: "a:1,off:0,b:0,c:0"} {
		if got := Format(Spread(hosts, np)); got != want {
			t.Errorf("%d: got %s, want %s", np, got, want)
		}
	}
}
