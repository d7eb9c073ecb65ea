package gloo

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// story tells a Membership of events in short words, and puts its orders likewise.
type story struct {
	t   *testing.T
	m   *Membership
	now time.Time
	log []string
	// slow names the hosts that do not join as soon as they are asked to.
	slow string
}

// on takes an event, and a list of workers such as "a0 b1", of hosts, or a duration.
func (s *story) on(event, what string) {
	switch event {
	case "list":
		hosts, err := hostfile.Parse("test", strings.NewReader(strings.ReplaceAll(what, " ", "\n")), 1)
		if err != nil {
			s.t.Fatal(err)
		}
		s.m.Discovered(hosts)
	case "wait":
		d, _ := time.ParseDuration(what)
		s.now = s.now.Add(d)
	case "slow":
		s.slow = what
	case "join":
		s.m.Joined(what)
	case "lose":
		s.m.Lost(s.now, what, "went silent")
	default:
		for word := range strings.FieldsSeq(what) {
			id := Worker{word[:1], int(word[1] - '0')}
			map[string]func(){
				"register": func() { s.m.Registered(id, Service{}) },
				"ready":    func() { s.m.Ready(s.now, id) },
				"finish":   func() { s.m.Exited(s.now, id, "") },
				"fail":     func() { s.m.Exited(s.now, id, "exited with status 3") },
			}[event]()
		}
	}
}

func (s *story) step() (words []string) {
	o := s.m.Step(s.now)
	s.log = slices.Concat(s.log, o.Warnings, o.Notes)
	for _, id := range o.Stop {
		words = append(words, fmt.Sprint("stop ", id.Host, id.LocalRank))
	}
	for _, id := range o.Dismiss {
		words = append(words, fmt.Sprint("dismiss ", id.Host, id.LocalRank))
	}
	slices.Sort(words)
	if o.Round != nil {
		words = append(words, "round "+describe(o.Round.Slots))
	}
	if n := o.Notice; n != nil {
		words = append(words, fmt.Sprintf("notice %d at %d to %s", n.Change, n.Timestamp, n.Host))
	}
	if o.End != nil {
		words = append(words, "end "+o.End.Why)
	}
	for _, h := range o.Connect {
		if !strings.Contains(s.slow, h.Name) {
			s.m.Joined(h.Name)
		}
	}
	if o.Connect != nil {
		words = append(words, s.step()...)
	}
	return words
}

func TestMembership(t *testing.T) {
	for _, test := range []struct {
		name  string
		rules Rules
		// Each step is an event and, after "->", the start of the orders that follow.
		steps []string
		log   string
	}{
		{"a job starts with -np slots and takes up to --max-np", Rules{StartProc: 3, MaxProc: 4}, []string{
			"list a:2", "list a:2 b:4 c -> round a:2,b:2", "register a0", "list a:2 b:4", "finish a0 a1 b0", "finish b1 -> end ",
		}, "waiting up to 1m0s for slots: the job needs 3 and has 2"},
		{"older hosts keep the lower ranks", Rules{}, []string{
			"list b -> round b:1", "register b0", "list a b -> notice 2 at 100 to b", "ready b0 -> round b:1,a:1",
		}, "reset 1: size 2 on b:1,a:1 (a:1 joined)"},
		{"a worker that lost its slot is dismissed, then stopped", Rules{}, []string{
			"list a:2 -> round a:2", "register a0", "list a:1 -> notice 1", "ready a1", "ready a0 -> dismiss a1, round a:1",
			"wait 10s -> stop a1", "fail a1", "finish a0 -> end ",
		}, "discovery now lists a:1\nreset 1: size 1 on a:1 (a:1 left)"},
		{"a change waits for rank 0 to register, and is repeated", Rules{}, []string{
			"list a b -> round a:1,b:1", "list a b c", "register b0", "register a0 -> notice 2 at 100 to a",
			"wait 100ms", "wait 1s -> notice 2 at 100", "ready b0", "wait 1s",
		}, ""},
		{"two changes in one second get two timestamps", Rules{}, []string{
			"list a -> round a:1", "register a0", "list a b -> notice 2 at 100", "ready a0 -> round a:1,b:1", "list a b c -> notice 2 at 101",
		}, ""},
		{"new workers never meet those that may skip the sync", Rules{}, []string{
			"list a b -> round a:1,b:1", "register a0", "list a -> notice 1", "list a c -> notice 3",
			"ready a0 b0 -> dismiss b0, round a:1", "finish b0 -> notice 2", "ready a0 -> round a:1,c:1",
		}, ""},
		{"a removal below --min-np asks for the sync, and waits", Rules{MinProc: 2}, []string{
			"list a b -> round a:1,b:1", "register a0", "list a -> notice 3", "ready a0 b0", "wait 59s",
			"list a c -> dismiss b0, round a:1,c:1",
		}, "discovery no longer lists b"},
		{"the wait for slots is bounded", Rules{MinProc: 2}, []string{
			"list a b -> round a:1,b:1", "fail b0", "ready a0", "wait 59s",
			"wait 1s -> end timed out after 1m0s (--elastic-timeout) waiting for slots: the job needs 2 and has 1; left out after a failure: b",
		}, ""},
		{"a failure bans its host for good and stops its workers", Rules{}, []string{
			"list a:2 b -> round a:2,b:1", "fail a0 -> stop a1", "ready b0", "fail a1 -> round b:1", "register b0", "wait 9999h",
		}, "rank 0 on a exited with status 3; leaving a out for the rest of the job"},
		{"cooldowns double up to the cap", Rules{CooldownMin: 10 * time.Second, CooldownMax: 35 * time.Second}, []string{
			"list a b -> round a:1,b:1", "register a0", "lose b", "ready a0 -> round a:1", "wait 19s", "wait 11s -> notice 2",
			"ready a0 -> round a:1,b:1", "fail b0", "ready a0 -> round a:1", "wait 34s", "wait 1s -> notice 2",
		}, "the cooldown of b is over"},
		{"a worker that fails while it waits is left out", Rules{}, []string{
			"list a b -> round a:1,b:1", "ready a0", "fail a0", "ready b0 -> round b:1",
		}, ""},
		{"a worker that never reaches the reset is given up", Rules{}, []string{
			"list a b -> round a:1,b:1", "ready a0", "wait 59s", "wait 1s -> round a:1",
		}, "b did not reach the reset within 1m0s"},
		{"a host that is slow to join holds the others back only briefly", Rules{}, []string{
			"slow b", "list a b", "wait 9s", "wait 1s -> round a:1", "register a0", "lose b", "wait 5s", "join b -> notice 2",
		}, ""},
		{"a spare host takes over", Rules{MaxProc: 2}, []string{
			"list a b c -> round a:1,b:1", "lose c", "wait 5s", "fail a0", "ready b0 -> round b:1,c:1",
		}, "the spare host c went silent"},
		{"all ranks fail", Rules{}, []string{"list a b -> round a:1,b:1", "fail a0", "fail b0 -> end every host"}, ""},
		{"no earlier host survives", Rules{}, []string{
			"list a -> round a:1", "register a0", "list b -> notice 3", "ready a0 -> end no host of the last round",
		}, ""},
		{"the reset limit", Rules{ResetLimit: new(1)}, []string{
			"list a -> round a:1", "ready a0 -> round a:1", "ready a0 -> end the job needs reset 2, which exceeds --reset-limit 1",
		}, "the same workers"},
		{"one success ends the job", Rules{}, []string{"list a b -> round a:1,b:1", "finish a0", "wait 9h", "ready b0 -> end "}, "have finished"},
		{"a failure beside a success is a failure", Rules{}, []string{
			"list a b -> round a:1,b:1", "finish a0", "fail b0 -> end some ranks finished",
		}, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			rules := test.rules
			rules.Timeout, rules.MinProc = time.Minute, max(rules.MinProc, 1)
			rules.StartProc = max(rules.StartProc, rules.MinProc)
			s := &story{t: t, m: NewMembership(rules), now: time.Unix(100, 0)}
			for _, step := range test.steps {
				event, want, _ := strings.Cut(step, " -> ")
				event, what, _ := strings.Cut(event, " ")
				s.on(event, what)
				got := strings.Join(s.step(), ", ")
				// An order that ends in a space is complete: it is the end of a job that succeeded.
				if whole := want == "" || strings.HasSuffix(want, " "); !strings.HasPrefix(got, want) || whole && got != want {
					t.Fatalf("at %q the orders are %q", step, got)
				}
			}
			if log := strings.Join(s.log, "\n"); !strings.Contains(log, test.log) {
				t.Errorf("the log lacks %q:\n%s", test.log, log)
			}
		})
	}
}
