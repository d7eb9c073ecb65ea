package diagnose

import (
	"slices"
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
)

const (
	// A standstill is unusual at this many times the longest that has ended.
	timesUsual = 3
	// Time in which a rank saves, downloads or compiles counts this many times less.
	timesSlow = 10
	// A rank that reads or writes this many bytes a second is at work. A logger does less.
	busyBytes = 256 << 10
	// A rank that only waits and logs is at few places, and mostly asleep.
	idlePlaces = 6
	idleCPU    = 0.1
	// Ranks that give up waiting move too, as they exit. So a job has resumed only once it
	// has outlived its standstill by this long.
	resumedAfter = 10 * time.Second
)

// Stillness notices that a job has stood still for much longer than is usual for it.
//
// A rank is stuck while its Pulse shows that it cannot have got anywhere. It idles while it
// sleeps in a small loop, as one does that logs "still waiting", or spins silently in one
// while loop. The job stands still while no rank does more than that, and either half of
// them are stuck, or one is stuck and some rank waits or polls for the others. What they print
// plays no part, so no logger can hide a hang, and no quiet job is taken for one.
type Stillness struct {
	// Least is the shortest standstill that is reported.
	Least time.Duration

	ranks map[int]*track
	// still is how long the present standstill has lasted, and usual the longest before it.
	still, usual time.Duration
	// excused is the part of still that does not count towards Least.
	excused  time.Duration
	reported bool
	// resumed is news that waits until sinceResumed has reached resumedAfter.
	resumed      Change
	sinceResumed time.Duration
}

// track follows a rank through one standstill.
type track struct {
	last    inspect.Pulse
	places  []uint64
	stirred bool
	// reports says that it has printed from a for loop, as one does that works through a list.
	reports bool
	// polls says that it last slept silently in a while loop, as one does that waits for
	// another rank's file.
	polls bool
	// looks counts its pulses, and numerical those that found it at such work.
	looks, numerical int
}

// crunches reports whether most of a rank's time goes on numerical work. A while loop of that
// kind usually ends, as one does that generates text. One that stays in Python seldom does.
func (t *track) crunches() bool { return t.numerical > 0 && 4*t.numerical >= 3*t.looks }

// Change is news about a job: it has stood still For too long, or has Resumed
// after that. Usual is its longest pause before.
type Change struct {
	Resumed    bool
	For, Usual time.Duration
}

// Suspect reports whether the job stands still, and that has yet to be reported.
func (s *Stillness) Suspect() bool { return s.still > 0 && !s.reported }

// Observe takes the ranks' pulses, a time after the last. Each standstill is
// reported once.
func (s *Stillness) Observe(elapsed time.Duration, ranks []Rank) (c Change, news bool) {
	if s.resumed.Resumed {
		s.sinceResumed += elapsed
		if s.sinceResumed >= resumedAfter {
			c, news, s.resumed = s.resumed, true, Change{}
		}
	}
	stuck, running := 0, 0
	var waiting, slow, moving bool
	for _, r := range ranks {
		t := s.ranks[r.ID]
		switch {
		case r.Exit != "":
			continue
		case r.Problem != "" && t != nil:
			// Nothing is known of it, so the others decide.
		case t == nil || t.works(r.Pulse, elapsed):
			moving = true
		case !t.stirred:
			stuck++
			waiting = waiting || r.Pulse.Waiting
		default:
			slow = slow || t.reports || t.crunches()
			waiting = waiting || t.polls
		}
		running++
		slow = slow || r.Pulse.Slow
	}
	// Once reported, a standstill lasts until the stuck ranks themselves move.
	if moving && !s.reported || stuck == 0 || 2*stuck < running && !waiting {
		if s.reported && running > 0 {
			s.resumed, s.sinceResumed = Change{Resumed: true, For: s.still, Usual: s.usual}, 0
		}
		s.usual, s.still, s.excused, s.reported = max(s.usual, s.still), 0, 0, false
		s.ranks = make(map[int]*track, len(ranks))
		for _, r := range ranks {
			s.ranks[r.ID] = &track{last: r.Pulse, places: []uint64{r.Pulse.Place}}
		}
		return c, news
	}
	s.still += elapsed
	if slow {
		s.excused += elapsed - elapsed/timesSlow
	}
	if news || s.resumed.Resumed || s.reported || s.still < max(s.Least+s.excused, timesUsual*s.usual) {
		return c, news
	}
	s.reported = true
	return Change{For: s.still, Usual: s.usual}, true
}

// works takes a rank's next pulse, and reports whether it is neither stuck nor idle.
func (t *track) works(now inspect.Pulse, elapsed time.Duration) bool {
	// The kernel counts CPU time in steps of 10 ms.
	const rounding = 20 * time.Millisecond
	last := t.last
	t.last = now
	if len(t.places) <= idlePlaces && !slices.Contains(t.places, now.Place) {
		t.places = append(t.places, now.Place)
	}
	advanced := now.Progress != last.Progress && now.Progress != 0 && last.Progress != 0
	wrote := now.Writes != last.Writes
	stirs := advanced || wrote || now.Place != last.Place || now.Stirs != last.Stirs && (!now.Polling || !last.Polling)
	t.stirred = t.stirred || stirs
	t.reports = t.reports || wrote && now.For
	resting := (now.CPU - last.CPU - rounding).Seconds() <= idleCPU*elapsed.Seconds()
	t.looks++
	if now.Numerical && last.Running {
		t.numerical++
	}
	t.polls = now.While != 0 && !wrote && resting
	switch {
	case now.Held, now.Bytes > last.Bytes && float64(now.Bytes-last.Bytes) > busyBytes*elapsed.Seconds():
		return true
	case advanced && now.Waiting && last.Waiting && now.Place == last.Place:
		return true // It has made a step, as a rank does that spends all its time in .item().
	case now.While != 0 && now.While == last.While && !wrote && !now.Waiting && !last.Waiting:
		return false
	}
	// On a crowded host a rank that computes gets little CPU time, but never sleeps.
	computes := now.Place != last.Place && now.Running && last.Running
	return computes || len(t.places) > idlePlaces || stirs && !resting
}
