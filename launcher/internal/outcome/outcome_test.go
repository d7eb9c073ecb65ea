package outcome

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func at(ms int) time.Time { return time.UnixMilli(int64(1e6 + ms)) }

func failed(ms, status int, stderr ...string) *Ending {
	return &Ending{Kind: RankFailed, At: at(ms), Status: status, Rank: &Rank{}, Stderr: func() []string { return stderr }}
}

func TestBlame(t *testing.T) {
	const reset = "RuntimeError: Connection reset by peer"
	// The first of each is to blame.
	for name, endings := range map[string][]*Ending{
		"the earliest":                  {failed(0, 1), failed(1, 2)},
		"a cause that was slow to exit": {failed(900, 1, "ValueError"), failed(0, 1, reset)},
		"a host that fell silent":       {{Kind: HostLost, At: at(60_000)}, failed(0, 1, reset)},
		"a symptom with no cause":       {failed(0, 1, reset), {Kind: TimedOut, At: at(5)}},
		"a retry that was survived":     {failed(0, 1, reset, "a", "b", "c", "ValueError"), failed(5, 1)},
		"the scheduler's signal":        {{Kind: Interrupted, At: at(100)}, failed(0, 143)},
		"a failure before Ctrl-C":       {failed(0, 1), {Kind: Interrupted, At: at(3000)}},
		"the rank that mpirun echoes":   {failed(9, 5), {Kind: LauncherFailed, Status: 5, At: at(0)}},
		"anything but a consequence":    {failed(9, 5), {Kind: LauncherFailed, At: at(0), Consequence: true}},
	} {
		want := endings[0]
		for range 2 {
			if slices.Reverse(endings); Blame(endings) != want {
				t.Errorf("%s: blamed %+v", name, Blame(endings))
			}
		}
	}
}

func TestSummaryNamesFinishedRanksOnlyAfterABrokenConnection(t *testing.T) {
	const want = "Exited with status 0, perhaps too early: rank 2 on b."
	for line, named := range map[string]bool{"Connection reset by peer": true, "ValueError": false} {
		e := failed(0, 1, line)
		e.Message = Exited(1, "")
		a := Attempt{Ending: e, Ranks: []*Rank{e.Rank, {Rank: 2, Host: "b", State: Finished}}}
		if got := a.Summary(); strings.Contains(got, want) != named {
			t.Errorf("after %q:\n%s", line, got)
		}
	}
}

func TestAbortCode(t *testing.T) {
	for line, want := range map[string]int{
		"application called MPI_Abort(MPI_COMM_WORLD, 9) - process 2": 9,
		"Abort(1090191) on node 0 (rank 0 in comm 0): Fatal error":    1090191,
		"with errorcode -1.":    -1,
		"  Errorcode: 7":        7,
		"Aborted (core dumped)": 0,
	} {
		if got, ok := AbortCode([]string{"", line}); got != want || ok != (want != 0) {
			t.Errorf("%q: %d, %v", line, got, ok)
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

func TestAReportReplacesTheFileThatALinkNames(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	for _, err := range []error{os.WriteFile(file, nil, 0o600), os.Symlink(file, link), NewReport("v", nil, []*Attempt{{}}).Write(link)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	entries, _ := os.ReadDir(dir)
	if written, _ := os.ReadFile(file); len(written) == 0 || len(entries) != 2 {
		t.Errorf("wrote %q, and left %v", written, entries)
	}
}
