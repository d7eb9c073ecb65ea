package run

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// A stage plays a script against a Run, on hosts that obey at once.
type stage struct {
	run *Run
	now time.Time
	// sick hosts fail the health check.
	sick    map[string]bool
	live    []*event.Source
	lineups []string
	said    string
	orders  []Order
	// seen and conditions are what the survivors and the hosts show after a failure.
	seen       map[int]outcome.Sighting
	conditions map[string]outcome.Condition
}

func newStage(t *testing.T, hosts string, config Config) *stage {
	var err error
	config.Hosts, err = hostfile.ParseList(hosts)
	if err != nil {
		t.Fatal(err)
	}
	return &stage{run: New(config), now: epoch, sick: map[string]bool{}}
}

func (s *stage) tell(first Input) {
	for inputs := []Input{first}; len(inputs) > 0; inputs = inputs[1:] {
		s.now = s.now.Add(time.Millisecond)
		for _, order := range s.run.Step(s.now, inputs[0]) {
			s.orders, inputs = append(s.orders, order), append(inputs, s.answer(order)...)
		}
	}
}

func (s *stage) check(hosts []hostfile.Host) (results []Input) {
	for _, host := range hosts {
		results = append(results, HostChecked{Host: host.Name, Why: map[bool]string{true: "sick"}[s.sick[host.Name]]})
	}
	return results
}

func (s *stage) answer(order Order) (inputs []Input) {
	switch o := order.(type) {
	case Prepare:
		for _, slot := range o.Slots {
			if s.sick[slot.Host] {
				return []Input{NotPrepared{Why: "sick", Unreachable: []string{slot.Host}, Unhealthy: true}}
			}
		}
		return []Input{Prepared{Slots: o.Slots}}
	case StartRanks:
		lineup := ""
		for _, slot := range o.Slots {
			lineup += slot.Host
		}
		s.live, s.lineups = o.Ranks, append(s.lineups, lineup)
		return s.check(o.Spares)
	case StopRanks:
		for _, rank := range s.live {
			inputs = append(inputs, RankExited{ID: rank.ID, At: s.now, Status: 143, Stopped: true})
		}
	case Examine:
		return []Input{Examined{Attempt: o.Attempt, Seen: s.seen}}
	case Clear:
		return append(s.check(o.Recheck), Cleared{Conditions: s.conditions})
	case Close:
		return []Input{Closed{}}
	case Flush:
		return []Input{Flushed{Last: o.Last, Whole: true}}
	case Publish:
		if message, ok := o.Event.(event.Message); ok {
			s.said += message.Text + "\n"
		}
	}
	return inputs
}

// act takes a step such as "ecc b".
func (s *stage) act(step string) {
	verb, host, _ := strings.Cut(step, " ")
	fail := func(status int, words ...string) {
		rank := s.live[slices.IndexFunc(s.live, func(r *event.Source) bool { return r.Slot.Host == host })]
		s.tell(RankExited{ID: rank.ID, At: s.now, Status: status, Stderr: words})
	}
	switch verb {
	case "begin":
		s.tell(Begin{})
	case "sick", "well":
		s.sick[host] = verb == "sick"
	case "lose":
		s.sick[host] = true
		s.tell(HostGone{outcome.Loss{Host: host, Why: "went"}})
	case "restart":
		s.tell(RestartAsked{})
	case "ecc":
		fail(1, "RuntimeError: CUDA error: uncorrectable ECC error encountered")
	case "kill":
		fail(137, "at "+s.now.String())
	case "warned":
		fail(128 + int(syscall.SIGUSR1))
	case "peer":
		fail(1, brokenLink)
		s.wait(causeWindow)
	default:
		fail(1, fmt.Sprintf("%sError: %d on %s", verb, s.now.UnixNano(), host), "Warning: unwinding")
	}
}

func (s *stage) wait(d time.Duration) {
	s.now = s.now.Add(d)
	s.tell(Tick{Active: true})
}

func TestWhichHostsTheNextAttemptUses(t *testing.T) {
	for _, row := range []struct {
		name, hosts        string
		ranks, least       int
		script, want, says string
	}{
		{"blamed twice", "a:2,b:2,c:2,s:2", 6, 0, "begin,Key b,Value b", "aabbcc aabbcc aasscc", "b is left out, as it was blamed for two"},
		{"a hardware fault, twice", "a,b,s,t", 2, 0, "begin,ecc a,ecc s", "ab sb tb", "without a,s, with t"},
		{"no spare", "a,b", 2, 0, "begin,ecc a", "ab ab", "a has no spare"},
		{"a victim", "a,b,s", 2, 0, "begin,peer a,peer a", "ab ab ab", ""},
		{"small spares", "a:2,b:2,s,t", 4, 0, "begin,ecc a", "aabb stbb", ""},
		{"a large spare", "a,b,s:4", 2, 0, "begin,ecc a", "ab sb", ""},
		{"unused slots", "a,b,c:2", 3, 0, "begin,lose a", "abc bcc", ""},
		{"a spare that is down", "a,b,s,t", 2, 0, "sick s,begin,ecc a", "ab tb", "the spare s cannot be used"},
		{"a spare that has gone down", "a,b,s,t", 2, 0, "begin,sick s,ecc a", "ab tb", "trying again"},
		{"an error that follows", "a,b,s,t", 2, 0, "begin,Key a,Key a,Key s,Key s,Key s", "ab ab sb sb sb sb", "on a,s, so it is the program's"},
		{"an acquitted host", "a,b,s", 2, 0, "begin,Key a,Key a,Key s,lose b", "ab ab sb sb sa", ""},
		{"kills here and there", "a,b,s", 2, 0, "begin,kill a,kill b,kill b", "ab ab ab as", ""},
		{"kills that follow", "a,b,s,t", 2, 0, "begin,kill a,kill a,kill s,kill s", "ab ab sb sb sb", "the program's"},
		{"shrinking and rejoining", "a,b,c", 3, 2, "begin,lose b,Key a,well b,Value c", "abc ac ac abc", "on 2 of 3 ranks"},
		{"a spare before shrinking", "a,b,s", 2, 1, "begin,lose a", "ab sb", ""},
		{"no lower than the limit", "a,b,c", 3, 2, "begin,ecc b,ecc c", "abc ac abc", ""},
		{"a broken host passes checks", "a,b", 2, 1, "begin,ecc b,restart", "ab a a", ""},
		{"a repaired host", "a,b", 2, 1, "begin,ecc b,sick b,restart,well b,restart", "ab a a ab", ""},
		{"all fail the check", "a,b,s", 2, 0, "sick a,sick s,begin", "", "sick"},
	} {
		s := newStage(t, row.hosts, Config{NumProc: row.ranks, ShrinkTo: row.least, MaxRestarts: 9})
		for step := range strings.SplitSeq(row.script, ",") {
			s.act(step)
		}
		if got := strings.Join(s.lineups, " "); got != row.want || !strings.Contains(s.said, row.says) {
			t.Errorf("%s: got %q, want %q and %q in\n%s", row.name, got, row.want, row.says, s.said)
		}
	}
}

func TestWhatFollowsTheWarning(t *testing.T) {
	for step, outOfTime := range map[string]bool{"warned a": true, "peer a": true, "lose b": true, "": true, "Key a": false, "kill a": false} {
		end := epoch.Add(time.Hour)
		s := newStage(t, "a,b", Config{NumProc: 2, MaxRestarts: 9, Grace: time.Minute, Warning: Warning{Signal: syscall.SIGUSR1, Lead: time.Minute, End: end, MaxRequeues: 1}})
		warnings := func() int {
			return len(slices.DeleteFunc(slices.Clone(s.orders), func(o Order) bool { _, ok := o.(SignalRanks); return !ok }))
		}
		s.act("begin")
		s.wait(58 * time.Minute)
		early := warnings()
		s.wait(time.Minute)
		s.wait(time.Second)
		if step != "" {
			s.act(step)
		}
		s.wait(30 * time.Second)
		if early != 0 || warnings() != 1 || s.run.State() != Ended || len(s.lineups) != 1 || (s.run.Verdict().Status() == forRequeue) != outOfTime {
			t.Errorf("after %q: %d warnings, attempts on %v, and\n%s", step, warnings(), s.lineups, s.said)
		}
		for _, order := range s.orders {
			if stop, ok := order.(StopRanks); ok && step == "" && s.now.Add(stop.Grace).After(end) {
				t.Errorf("a grace of %v outlasts the allocation", stop.Grace)
			}
		}
	}
}
