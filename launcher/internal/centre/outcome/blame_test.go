package outcome

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	reset     = "RuntimeError: Connection reset by peer"
	abortNine = "Abort(9) on node 1 (rank 1 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 9) - process 1"
)

// A story is the facts of an attempt whose rank i runs on the host named "h" and i.
type story struct {
	facts []Fact
	ranks []*Rank
}

func newStory() *story {
	s := &story{}
	for i := range 3 {
		s.ranks = append(s.ranks, &Rank{Rank: i, Host: fmt.Sprint("h", i), State: Lost})
	}
	return s
}

func (s *story) at(ms int, what Happening) *story {
	s.facts = append(s.facts, Fact{time.UnixMilli(int64(1e6 + ms)), what})
	return s
}

func (s *story) says(rank int, stderr ...string) *story {
	s.ranks[rank].Words = ReadWords(stderr)
	return s
}

func (s *story) exit(ms, rank, status int, abandoned bool, stderr []string) *story {
	r := s.says(rank, stderr...).ranks[rank]
	r.State, r.ExitCode = Failed, &status
	return s.at(ms, Exit{r, abandoned})
}

func (s *story) fails(ms, rank, status int, stderr ...string) *story {
	return s.exit(ms, rank, status, false, stderr)
}

func (s *story) failsAbandoned(ms, rank, status int, stderr ...string) *story {
	return s.exit(ms, rank, status, true, stderr)
}

func (s *story) aborts(ms, rank, status int, why string) *story {
	return s.at(ms, Abort{s.ranks[rank], status, why})
}

func (s *story) standInKilled(ms, rank int) *story { return s.at(ms, StandInKilled{s.ranks[rank]}) }
func (s *story) tool(ms, status int) *story {
	return s.at(ms, ToolExit{Name: "mpirun", Host: "h0", Status: status})
}

func (s *story) stepKilled(ms int) *story {
	for _, r := range s.ranks {
		s.at(ms+r.Rank, Loss{Host: r.Host, InStep: true})
	}
	return s
}

func (s *story) termed(ms int, hosts ...string) *story {
	for _, host := range hosts {
		s.at(ms, AgentSignal{Host: host, Signal: "SIGTERM", Status: 143, Scheduled: true})
	}
	return s
}

func TestBlame(t *testing.T) {
	interrupt, timeout := &Decision{Kind: Interrupted, Status: 130}, &Decision{Kind: TimedOut, Status: 124}
	pickle := []string{`    batch = pickle.load(f)`, "EOFError: Ran out of input"}
	pipe := []string{`  File "/usr/lib/python3.11/multiprocessing/connection.py", line 383, in _recv`, "    raise EOFError", "EOFError"}
	download := []string{`  File "/usr/lib/python3.11/urllib/request.py", line 1351, in do_open`, "URLError: [Errno 111] Connection refused"}
	s := newStory
	for name, c := range map[string]struct {
		*story
		// want is the ending's kind, host and status, with a ? if it is secondary.
		want string
	}{
		"nothing":                          {s(), ""},
		"the earliest":                     {s().fails(0, 1, 1).fails(1, 0, 2), "rank failed h1 1"},
		"a cause that was slow to exit":    {s().fails(900, 1, 7, "ValueError").fails(0, 0, 1, reset), "rank failed h1 7"},
		"a victim alone":                   {s().fails(0, 0, 1, reset), "rank failed h0 1?"},
		"a host that fell silent":          {s().at(60_000, Loss{Host: "h1"}).fails(0, 0, 1, reset), "host lost h1 1"},
		"a victim before a time-out":       {s().fails(0, 0, 1, reset).at(5, timeout), "rank failed h0 1?"},
		"a retry that was survived":        {s().fails(0, 0, 1, reset, "a", "b", "c", "ValueError").fails(5, 1, 2), "rank failed h0 1"},
		"the end of a file":                {s().fails(0, 1, 3, pickle...).fails(1000, 0, 1), "rank failed h1 3"},
		"the end of a peer's pipe":         {s().fails(0, 1, 1, pipe...).fails(1000, 0, 3), "rank failed h0 3"},
		"a server that is no rank":         {s().fails(0, 1, 3, download...).fails(1000, 0, 1), "rank failed h1 3"},
		"the scheduler's signal":           {s().at(100, interrupt).fails(0, 0, 143), "interrupted  130"},
		"a failure before Ctrl-C":          {s().fails(0, 0, 1).at(3000, interrupt), "rank failed h0 1"},
		"the rank that mpirun echoes":      {s().fails(9, 1, 5).tool(0, 5), "rank failed h1 5"},
		"an mpirun that was killed":        {s().tool(0, 137).standInKilled(1, 0).failsAbandoned(9, 0, 1), "launcher failed h0 137?"},
		"a stand-in that was killed":       {s().standInKilled(0, 2), "launcher failed h2 1?"},
		"anything before a stand-in":       {s().fails(9, 1, 5).standInKilled(0, 0), "rank failed h1 5"},
		"a host that mpirun missed first":  {s().tool(0, 1).at(9, Loss{Host: "h2"}), "host lost h2 1"},
		"a host that had finished":         {s().standInKilled(0, 0).tool(1, 1).at(9, Loss{Host: "h2", Finished: true}), ""},
		"a culprit that an abort overtook": {s().fails(0, 0, 1, reset).standInKilled(1, 2).failsAbandoned(300, 2, 5), "rank failed h2 5"},

		"an abort before its exit":      {s().aborts(0, 1, 9, "called MPI_Abort with code 9").fails(1, 1, 255), "rank failed h1 9"},
		"an abort with no room for one": {s().says(1, abortNine).aborts(0, 1, 1, "called MPI_Abort"), "rank failed h1 9"},
		"an abort that mpirun served":   {s().says(1, abortNine).standInKilled(0, 0).tool(1000, 9), "rank failed h1 9"},
		"an abort that killed the step": {s().says(1, abortNine).stepKilled(0).tool(100, 9), "rank failed h1 9"},
		"the same, with no last words":  {s().stepKilled(0).tool(100, 9), "launcher failed h0 9"},

		"words of an abort, and an exit":      {s().fails(0, 0, 1, "Errorcode: 42").tool(5, 1), "rank failed h0 1"},
		"words of an abort, and a lost host":  {s().says(1, abortNine).at(0, Loss{Host: "h1"}).tool(5, 9), "host lost h1 1"},
		"words of an abort, and a killed job": {s().says(1, abortNine).stepKilled(0).tool(100, 137), "host lost h0 1"},

		"one agent's TERM":          {s().termed(0, "h1"), "host lost h1 1"},
		"every agent's TERM":        {s().fails(0, 0, 143).termed(100, "h0", "h1", "h2"), "interrupted  143"},
		"an agent's TERM, and ours": {s().termed(0, "h1").at(2500, interrupt), "interrupted  130"},
	} {
		for range 2 {
			got := ""
			if e := Blame(c.facts, c.ranks); e != nil {
				got = fmt.Sprint(e.Kind, " ", e.Host, " ", e.Status, map[bool]string{true: "?"}[e.Secondary])
			}
			if got != c.want {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
			slices.Reverse(c.facts)
		}
	}
}

func TestARanksOwnStatusIsNeverCalledAnAbort(t *testing.T) {
	s := newStory().fails(0, 0, 42, "Errorcode: 42")
	if e := Blame(s.facts, s.ranks); strings.Contains(e.Message, "MPI_Abort") {
		t.Error(e.Message)
	}
}
