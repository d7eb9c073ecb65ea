package diagnose

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

func TestTheRecordersTellEqualStacksApart(t *testing.T) {
	// A rank's groups are as "dp=aab tp=a", with a letter for each call.
	calls := map[rune]recorder.Call{
		'a': {Operation: "all_reduce", Sizes: "[[8]]", Site: "step (train.py:8)"},
		'A': {Operation: "all_reduce", Sizes: "[[9]]", Site: "step (train.py:8)"},
		'b': {Operation: "broadcast", Sizes: "[[1]]", Site: "sync (train.py:3)"},
	}
	for name, c := range map[string]struct {
		ranks       []string
		first, line string
	}{
		"a call too many": {[]string{"0=aa", "0=aba", "0=aa"}, "rank 1 on", "collective 2 of group 0 differs: rank 1 on n1 called broadcast of [[1]] in sync (train.py:3); ranks 0,2"},
		"another size":    {[]string{"0=aa", "0=aa", "0=aA"}, "rank 2 on", "rank 2 on n2 called all_reduce of [[9]]"},
		"a chain":         {[]string{"dp=aa", "dp=a tp=aa", "tp=a pp=aa", "pp=a"}, "rank 3 on", "collective 2 of group pp: rank 3 on n2 is missing; rank 2 on n2 called all_reduce"},
		"another order":   {[]string{"x=aa y=a", "x=aa y=a", "x=a y=aa"}, "rank 2 on", "group x: rank 2 on n2 is missing"},
		"a tie":           {[]string{"0=a", "0=b"}, "ranks 0-1 on", "cannot tell"},
		"no conflict":     {[]string{"0=a", "0=a"}, "ranks 0-1 on", "show no rank that is missing"},
	} {
		ranks := job(len(c.ranks))
		for i, groups := range c.ranks {
			for text := range strings.FieldsSeq(groups) {
				group, letters, _ := strings.Cut(text, "=")
				g := recorder.Group{Name: group}
				for n, letter := range letters {
					g.Calls = append(g.Calls, calls[letter])
					g.Calls[n].Number = n + 1
				}
				ranks[i].Record.Groups = append(ranks[i].Record.Groups, g)
			}
		}
		if got := Merge(ranks, nccl.Status{}, nil).Verdict(); !strings.HasPrefix(got, c.first) || !strings.Contains(got, c.line) {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}
