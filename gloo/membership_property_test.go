package gloo

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// world carries out a Membership's orders as hosts and Horovod's workers would,
// in random order, and checks each of them.
type world struct {
	fail   func(format string, args ...any)
	random *rand.Rand
	rules  Rules
	m      *Membership
	now    time.Time

	listed []hostfile.Host
	links  map[string]link
	failed map[string]bool
	procs  map[Worker]*proc
	slots  []hostfile.Slot
	rounds int
	end    *End

	// resetting is set once this round's workers will all ask for a new rank,
	// skipSync if they do so for a pure removal. Heard is rank 0's last timestamp.
	resetting, skipSync bool
	heard               int64
}

type proc struct{ registered, waiting, doomed, hung bool }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) ids() []Worker {
	return slices.SortedFunc(maps.Keys(w.procs), func(a, b Worker) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), a.LocalRank-b.LocalRank)
	})
}

func (w *world) drop(name string) {
	w.links[name] = down
	maps.DeleteFunc(w.procs, func(id Worker, _ *proc) bool { return id.Host == name })
}

func (w *world) broke(name string, counts bool) {
	if counts {
		w.resetting, w.failed[name] = true, true
	}
}

// disturb makes one thing go wrong, or change.
func (w *world) disturb() {
	name, ids := pick(w, []string{"a", "b", "c", "d", "e"}), w.ids()
	switch n := w.random.IntN(12); {
	case n < 7:
		w.listed = slices.DeleteFunc(slices.Clone(w.listed), func(h hostfile.Host) bool { return h.Name == name })
		w.listed = slices.Insert(w.listed, w.random.IntN(len(w.listed)+1), hostfile.Host{Name: name, Slots: w.random.IntN(4)})
		w.m.Discovered(w.listed)
	case n == 7 && w.links[name] != down:
		w.drop(name)
		w.broke(name, w.m.Lost(w.now, name, "vanished"))
	case len(ids) == 0:
	case n == 8:
		id := pick(w, ids)
		delete(w.procs, id)
		w.broke(id.Host, w.m.Exited(w.now, id, "crashed"))
	case n == 9:
		// One worker hangs. Rank 0 never does, so there is one to notice it.
		if id := pick(w, ids); id != WorkerOf(w.slots[0]) && !w.procs[id].waiting {
			w.procs[id].hung, w.resetting = true, true
		}
	default:
		w.resetting = true
	}
}

// proceed lets a second pass, in which some hosts and workers do what is due.
func (w *world) proceed() {
	w.now = w.now.Add(time.Second)
	for _, name := range slices.Sorted(maps.Keys(w.links)) {
		if w.links[name] == joining && w.random.IntN(2) == 0 {
			w.links[name] = up
			w.m.Joined(name)
		}
	}
	for _, id := range w.ids() {
		switch p := w.procs[id]; {
		case w.random.IntN(3) == 0:
		case p.doomed:
			delete(w.procs, id)
			if w.m.Exited(w.now, id, "was stopped") {
				w.fail("the exit of the unwanted %v counted", id)
			}
		case !p.registered:
			p.registered = true
			w.m.Registered(id, Service{})
		case w.resetting && !p.waiting && !p.hung:
			p.waiting = true
			w.m.Ready(w.now, id)
		}
	}
	w.obey(w.m.Step(w.now))
}

func (w *world) obey(o Orders) {
	for _, name := range o.Disconnect {
		w.drop(name)
	}
	for _, h := range o.Connect {
		if w.links[h.Name] != down || w.failed[h.Name] && w.rules.CooldownMin == 0 {
			w.fail("%s is connected twice, or while it is banned", h.Name)
		}
		w.links[h.Name] = joining
	}
	for _, id := range slices.Concat(o.Stop, o.Dismiss) {
		if p := w.procs[id]; p != nil {
			p.doomed = true
		}
	}
	if o.Round != nil {
		w.begin(o.Round, len(o.Notes))
	}
	if n := o.Notice; n != nil {
		if first := w.slots[0]; n.Host != first.Host || !w.procs[WorkerOf(first)].registered {
			w.fail("a notice went to %s, not to a registered rank 0", n.Host)
		}
		// Workers lose some notices.
		if !w.resetting && n.Timestamp > w.heard && w.random.IntN(3) > 0 {
			w.resetting, w.skipSync, w.heard = true, n.Change == Removed, n.Timestamp
		}
	}
	w.end = o.End
}

func (w *world) begin(r *Round, notes int) {
	local := map[string]int{}
	for rank, slot := range r.Slots {
		if slot.Rank != rank || slot.Size != len(r.Slots) || slot.LocalRank != local[slot.Host] {
			w.fail("ranks are not dense: %v", r.Slots)
		}
		local[slot.Host]++
	}
	size := len(r.Slots)
	if w.rules.MaxProc > 0 && size > w.rules.MaxProc || size < w.rules.MinProc && r.Start != nil {
		w.fail("size %d breaks %+v", size, w.rules)
	}
	if w.rounds > 0 && (r.Keep == nil || r.Keep[0].Rank != 0) || w.skipSync && r.Start != nil {
		w.fail("the new workers of %+v cannot get the state", r)
	}
	if limit := w.rules.ResetLimit; notes == 0 || limit != nil && w.rounds > *limit {
		w.fail("reset %d was not logged, or is over the limit", w.rounds)
	}
	last := -1
	for _, slot := range r.Keep {
		old := slices.IndexFunc(w.slots, func(s hostfile.Slot) bool { return WorkerOf(s) == WorkerOf(slot) })
		p := w.procs[WorkerOf(slot)]
		if old <= last || p == nil || !p.waiting || p.doomed {
			w.fail("%+v is out of order, or not waiting", slot)
		}
		last, p.waiting = old, false
	}
	for _, slot := range r.Start {
		if w.procs[WorkerOf(slot)] != nil || w.links[slot.Host] != up {
			w.fail("%+v is started twice, or on a host that has not joined", slot)
		}
		w.procs[WorkerOf(slot)] = &proc{}
	}
	for id, p := range w.procs {
		if p.waiting && !p.doomed {
			w.fail("%v is left waiting", id)
		}
	}
	w.slots, w.resetting, w.skipSync = r.Slots, false, false
	w.rounds++
}

// settled reports whether the job trains, on all the slots that it may have.
func (w *world) settled() bool {
	want := 0
	for _, h := range w.listed {
		if !w.m.hosts[h.Name].banned || w.rules.CooldownMin > 0 {
			want += h.Slots
		}
	}
	if w.rules.MaxProc > 0 {
		want = min(want, w.rules.MaxProc)
	}
	return w.rounds > 0 && !w.resetting && len(w.slots) == want && len(w.procs) == want
}

func TestMembershipUnderRandomEvents(t *testing.T) {
	finished, resets := 0, 0
	const seeds = 1000
	for seed := range uint64(seeds) {
		w := &world{
			random: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1, 0),
			listed: []hostfile.Host{{Name: "a", Slots: 2}, {Name: "b", Slots: 1}, {Name: "c", Slots: 2}},
			links:  map[string]link{}, failed: map[string]bool{}, procs: map[Worker]*proc{},
			fail: func(format string, args ...any) { t.Fatalf("seed %d: %s", seed, fmt.Sprintf(format, args...)) },
		}
		least := 1 + w.random.IntN(3)
		w.rules = Rules{
			StartProc: least, MinProc: least, MaxProc: pick(w, []int{0, least, least + 3}), Timeout: 30 * time.Second,
			ResetLimit: pick(w, []*int{nil, nil, new(5)}), Seed: seed,
			CooldownMin: pick(w, []time.Duration{0, time.Second}), CooldownMax: 10 * time.Second,
		}
		w.m = NewMembership(w.rules)
		w.m.Discovered(w.listed)
		for i := 0; i < 60 && w.end == nil; i++ {
			for w.random.IntN(4) == 0 {
				w.disturb()
			}
			w.proceed()
		}
		for i := 0; w.end == nil && !w.settled(); i++ {
			if i > 200 {
				w.fail("deadlock: the job neither trains at full size nor ends")
			}
			w.proceed()
		}
		resets += w.rounds
		if w.end != nil {
			continue
		}
		for _, id := range w.ids() {
			w.m.Exited(w.now, id, "")
		}
		if end := w.m.Step(w.now).End; end == nil || end.Why != "" {
			w.fail("all workers finished, but the end is %+v", end)
		}
		finished++
	}
	if finished < seeds/5 || resets < 2*seeds {
		t.Errorf("the events are too harsh to test much: %d jobs finished, with %d rounds", finished, resets)
	}
}
