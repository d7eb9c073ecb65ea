package outcome

import (
	"strings"
	"testing"
)

func TestSummaryNamesFinishedRanksOnlyAfterABrokenConnection(t *testing.T) {
	const want = "Exited with status 0, perhaps too early: rank 2 on b."
	for line, named := range map[string]bool{"Connection reset by peer": true, "ValueError": false} {
		e := &Ending{Kind: RankFailed, Message: Exited(1, ""), Rank: &Rank{Words: ReadWords([]string{line})}}
		a := Attempt{Ending: e, Ranks: []*Rank{e.Rank, {Rank: 2, Host: "b", State: Finished}}}
		if got := a.Summary(); strings.Contains(got, want) != named {
			t.Errorf("after %q:\n%s", line, got)
		}
	}
}

func TestWhereStaysShort(t *testing.T) {
	var ranks []*Rank
	for rank := range 100 {
		if rank%3 != 2 {
			ranks = append(ranks, &Rank{Rank: rank, Host: "n" + string(rune('1'+rank/50))})
		}
	}
	const want = "ranks 0-1,3-4,6-7,9-10,12-13,15-16,18-19,21-22,24-25,27-28,30-31,33-34 and 43 more on n[1-2]"
	if got := Where(ranks); got != want {
		t.Error(got)
	}
}
