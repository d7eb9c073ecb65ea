package diagnose

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

func TestTheVerdictWeighsAllEvidence(t *testing.T) {
	via := func(function string) []pystack.Frame {
		return []pystack.Frame{{Function: function, File: "loop.py", Line: len(function)}}
	}
	for name, c := range map[string]struct {
		n           int
		behind      []int
		change      func([]Rank)
		first, last string
	}{
		"counts beat an unknown line": {4, []int{3}, func(r []Rank) { r[0].Scene = at(forward, 9) }, "rank 3 on", "41 by 3 ranks"},
		"a call too many":             {4, []int{0, 2, 3}, func([]Rank) {}, "rank 1 on", "41 by 1 rank"},
		"two collectives":             {2, nil, func(r []Rank) { r[1].Scene = at(barrier, 10) }, "rank 1 on", "cannot tell which is at fault. With PyTorch, --trace-collectives can."},
		"two busy ranks": {4, nil, func(r []Rank) { r[1].Scene, r[2].Scene = at(forward, 9), at(loadBatch, 9) },
			"rank ", "The evidence fits ranks 1-2 on n[1-2], and gorun cannot tell which is at fault."},
		"stacks that part in a library": {3, nil, func(r []Rank) {
			r[0].Scene.Library, r[1].Scene.Library, r[2].Scene.Library = via("step"), via("log"), via("step")
		}, "rank 1 on n1 waits in all_reduce (train.py:88), by way of log (loop.py:3)", "by way of step (loop.py:4)"},
	} {
		ranks := job(c.n)
		c.change(ranks)
		var status nccl.Status
		if c.behind != nil {
			late := nccl.Count{Launched: 40, Ranks: len(c.behind)}
			for _, i := range c.behind {
				late.Processes = append(late.Processes, nccl.Process{PID: ranks[i].PID, Address: ranks[i].Host})
			}
			status.Gaps = []nccl.Gap{{Counts: []nccl.Count{late, {Launched: 41, Ranks: c.n - late.Ranks}}}}
		}
		got := Merge(ranks, status, map[string][]string{"n1": {"n1"}, "n2": {"n2"}}).Verdict()
		if !strings.HasPrefix(got, c.first) || !strings.HasSuffix(got, c.last) {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}
