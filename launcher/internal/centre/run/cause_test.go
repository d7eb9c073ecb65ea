package run

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

func TestAWatchdogsAbortCountsOnlyAgainstTheCause(t *testing.T) {
	const timeout = "  what():  [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9) ran for 600013 milliseconds before timing out."
	var (
		busy    = outcome.Sighting{Suspicion: outcome.Busy, Doing: "is in load (data.py:4)", Place: "load (data.py:4)"}
		waiting = outcome.Sighting{Suspicion: outcome.Waiting}
		ecc     = map[string]outcome.Condition{"b": {Troubles: []outcome.Trouble{{What: "ECC", Hardware: true}}}}
	)
	for name, c := range map[string]struct {
		error      string
		second     outcome.Sighting
		third      outcome.Sighting
		conditions map[string]outcome.Condition
		aborts     int
		want, said string
	}{
		"a fault elsewhere":    {timeout, waiting, waiting, ecc, 1, "abc asc", "the probable cause: b has a hardware fault: ECC"},
		"the fault's own host": {timeout, waiting, busy, ecc, 1, "abc asc", "the probable cause: b has"},
		"one stuck rank":       {timeout, busy, waiting, nil, 2, "abc abc asc", "the probable cause: rank 1 on b is in load (data.py:4)"},
		"stuck on a spare too": {timeout, busy, waiting, nil, 3, "abc abc asc asc", "on b,s, so it is the program's"},
		"two that fit":         {timeout, busy, busy, nil, 3, "abc abc abc abc", "The evidence fits ranks 1-2 on b,c"},
		"all wait":             {timeout, waiting, waiting, nil, 3, "abc abc abc abc", "cannot tell which rank it was waiting for"},
		"a broken connection":  {brokenLink, busy, waiting, nil, 3, "abc abc abc abc", "no other rank had failed by itself"},
	} {
		s := newStage(t, "a,b,c,s", Config{NumProc: 3, MaxRestarts: 9})
		s.conditions = c.conditions
		s.act("begin")
		for range c.aborts {
			s.seen = map[int]outcome.Sighting{s.live[1].ID: c.second, s.live[2].ID: c.third}
			s.tell(RankExited{ID: s.live[0].ID, At: s.now, Status: 134, Stderr: []string{c.error, "Fatal Python error: Aborted", "1", "2", "3", "4"}})
			s.wait(causeWindow)
		}
		if got := strings.Join(s.lineups, " "); got != c.want || !strings.Contains(s.said, c.said) {
			t.Errorf("%s: the hosts were %q, want %q and %q in:\n%s", name, got, c.want, c.said, s.said)
		}
	}
}
