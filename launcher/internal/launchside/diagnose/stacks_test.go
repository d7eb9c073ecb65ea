package diagnose

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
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
		"ranks that spin for their GPUs": {3, nil, func(r []Rank) {
			r[0].Scene = at(forward, 9)
			r[0].Scene.Spinning = true
			r[2].Scene = r[0].Scene
		}, "rank 1 on", "are in forward (model.py:7), perhaps waiting for their GPUs"},
		"two collectives under one line": {3, nil, func(r []Rank) {
			r[0].Scene.Library = append(via("step"), pystack.Frame{Function: "run", File: "loop.py", Line: 20})
			r[1].Scene.Library = append(via("log"), pystack.Frame{Function: "run", File: "loop.py", Line: 21})
			r[2].Scene.Library = r[0].Scene.Library
			r[1].Scene.Spot.Name = "barrier"
		}, "rank 1 on n1 waits in barrier (train.py:88), by way of log (loop.py:3)", "by way of step (loop.py:4)"},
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

func TestTheWatchdogsCountsNameTheRankThatNeverArrived(t *testing.T) {
	timedOut := func(operation, counts string) []string {
		return []string{"[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=41, OpType=" + operation + ")", counts}
	}
	told := func(enqueued, completed int) []string {
		return []string{"[PG ID 0 PG GUID 0(default_pg) Rank 1] Observed flight recorder dump signal from another rank via TCPStore.",
			fmt.Sprintf("[PG ID 0 PG GUID 0(default_pg) Rank 1] Received a dump signal due to a collective timeout from  rank 0 and we will "+
				"try our best to dump the debug info. Last enqueued NCCL work: %d, last completed NCCL work: %d.This is", enqueued, completed)}
	}
	const (
		older    = "[PG 0 (default_pg) Rank 0] Timeout at NCCL work: 41, last enqueued NCCL work: 43, last completed NCCL work: 40."
		newer    = "[PG ID 0 PG GUID 0(default_pg) Rank 0]  failure detected by watchdog at work sequence id: 41 PG status: last enqueued work: 43, last completed work: 40"
		subgroup = "[PG ID 0 PG GUID 7 Rank 0]  failure detected by watchdog at work sequence id: 41 PG status: last enqueued work: 43, last completed work: 40"
	)
	for name, c := range map[string]struct {
		others, odd []string
		counts      string
	}{
		"an older wording":      {timedOut("ALLREDUCE", older), told(40, 40), "40 by rank 1 on n1; 43 or more by ranks 0,2"},
		"a newer wording":       {timedOut("ALLREDUCE", newer), told(40, 40), "40 by rank 1 on n1; 43 or more by ranks 0,2"},
		"before its first":      {timedOut("ALLREDUCE", newer), told(-1, -1), "0 by rank 1 on n1;"},
		"it waits too":          {timedOut("ALLREDUCE", newer), told(41, 40), ""},
		"another group":         {timedOut("ALLREDUCE", subgroup), told(40, 40), ""},
		"a pipeline":            {timedOut("RECV", newer), told(40, 40), ""},
		"it waits in the other": {timedOut("ALLREDUCE", newer), append(timedOut("ALLREDUCE", subgroup), told(40, 40)...), ""},
	} {
		ranks := job(3)
		ranks[0].Words, ranks[1].Words, ranks[2].Words = outcome.ReadWords(c.others), outcome.ReadWords(c.odd), outcome.ReadWords(c.others)
		seen := Merge(ranks, nccl.Status{}, nil).Sightings()[1]
		if (seen.Suspicion == outcome.Behind) != (c.counts != "") || !strings.Contains(strings.Join(seen.Evidence, "\n"), c.counts) {
			t.Errorf("%s: got %+v", name, seen)
		}
	}
}
