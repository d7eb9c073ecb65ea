package run

import (
	"cmp"
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// A world stands for all that is around a Run: hosts, ranks, a tool, a reader and a
// clock. It answers orders as package cluster does, after random delays, and notes
// every order that breaks a promise.
type world struct {
	*rand.Rand
	config Config
	run    *Run
	now    time.Time
	agenda agenda
	// arrivals keeps each host's messages in order.
	arrivals map[string]time.Time
	// suspended is until when the launcher takes no step.
	suspended time.Time

	// begun is called when an attempt's first ranks have started.
	begun       func(attempt int)
	attempt     int
	open        bool
	processes   []*process
	unreachable map[string]bool
	// faulty hosts have had a hardware fault, and lineup is the last attempt's places.
	faulty []string
	lineup []hostfile.Slot
	// silent hosts have been cut off, and the run may not know yet.
	silent map[string]bool
	// toolExit, if not zero, is when the tool will have exited.
	toolExit time.Time
	// clearing is set from Clear to Cleared, and urgent once all ranks were told to stop.
	clearing, urgent bool
	failed           bool

	// readerBack is when a stuck reader takes output again.
	readerBack time.Time
	cut        bool
	// deadline, if set, is when the job must have ended in spite of its reader.
	deadline time.Time
	// hurried says that the user has sent a second INT.
	hurried bool

	// chaotic says that there is no plot. Ranks then finish by themselves, after work.
	chaotic bool
	work    time.Duration
	// sick hosts fail the health check, and used ones have been asked to take ranks.
	sick, used map[string]bool
	// discovering is set while the discovery script runs.
	discovering bool
	// round has the ranks of the attempt, or of an elastic job's latest round.
	round []*process
	// warned says that the ranks have had the warning, toldToEnd that the job was asked to
	// end, and spoilt that it was overruled or could not write its output.
	warned, toldToEnd, spoilt bool
	// signalled has the hosts whose agents the run knows to have had a signal.
	signalled map[string]bool
	// announced has the IDs of the ranks whose start has been published.
	announced map[int]bool

	verdicts []*outcome.Attempt
	faults   []string
	history  []entry
}

type entry struct {
	at   time.Time
	what any
}

// input is how an Input is kept in the history.
type input struct{ Input }

// A process is a rank.
type process struct {
	*event.Source
	alive bool
	// saves is how long it takes to exit after TERM, and termed when it had that.
	saves      time.Duration
	termed     time.Time
	unkillable bool
	abandoned  bool
	// hangs says that it prints nothing, and dropped that its host was let go.
	hangs, dropped bool
	stderr         []string
	// told is when gorun first told it to stop. If it sticks, it is unkillable from then on.
	told   time.Time
	sticks bool
	// succeeded says that it exited with 0 unasked, and ready that it waits for a reset.
	succeeded, ready bool
}

// killWait is how long after its signal a scheduler kills the ranks.
const killWait = time.Minute

const never = 1000 * time.Hour

var epoch = time.Unix(1e9, 0)

type appointment struct {
	at     time.Time
	serial int
	do     func()
}

type agenda struct {
	items  []appointment
	serial int
}

func (a *agenda) Len() int      { return len(a.items) }
func (a *agenda) Swap(i, j int) { a.items[i], a.items[j] = a.items[j], a.items[i] }
func (a *agenda) Push(x any)    { a.items = append(a.items, x.(appointment)) }
func (a *agenda) Less(i, j int) bool {
	x, y := a.items[i], a.items[j]
	return x.at.Before(y.at) || x.at.Equal(y.at) && x.serial < y.serial
}

func (a *agenda) Pop() any {
	last := a.items[len(a.items)-1]
	a.items = a.items[:len(a.items)-1]
	return last
}

func (w *world) at(when time.Time, do func()) {
	w.agenda.serial++
	heap.Push(&w.agenda, appointment{later(when, w.now), w.agenda.serial, do})
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (w *world) after(d time.Duration, do func()) { w.at(w.now.Add(d), do) }
func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.Int64N(int64(d)))
}
func (w *world) oneIn(n int) bool { return w.IntN(n) == 0 }

func (w *world) fault(format string, args ...any) {
	w.faults = append(w.faults, fmt.Sprintf(format, args...))
}

// play reports whether the job ended.
func (w *world) play() bool {
	w.tell(Begin{})
	for tick := epoch.Add(TickInterval); w.run.State() != Ended && w.now.Sub(epoch) < time.Hour; {
		if w.agenda.Len() > 0 && w.agenda.items[0].at.Before(tick) {
			next := heap.Pop(&w.agenda).(appointment)
			w.now = next.at
			next.do()
			continue
		}
		w.now, tick = tick, tick.Add(TickInterval)
		if !w.now.Before(w.suspended) {
			w.tell(Tick{Active: w.printing()})
		}
	}
	return w.run.State() == Ended
}

// printing leaves the first tick after a suspension with nothing heard, as the
// ranks' output may be read a moment later.
func (w *world) printing() bool {
	justResumed := w.now.Sub(w.suspended) < TickInterval
	return !justResumed && slices.ContainsFunc(w.processes, func(p *process) bool { return p.alive && !p.hangs })
}

func (w *world) tell(in Input) {
	if _, tick := in.(Tick); !tick || w.oneIn(50) {
		w.history = append(w.history, entry{w.now, input{in}})
	}
	switch in := in.(type) {
	case Signalled:
		w.toldToEnd = w.toldToEnd || !proctree.ForRanks(in.Signal)
	case AgentSignalled:
		w.signalled[in.Signal.Host] = true
		whole := !slices.ContainsFunc(w.round, func(p *process) bool { return !w.signalled[p.Slot.Host] })
		w.toldToEnd = w.toldToEnd || whole && w.config.Elastic == nil
	case Cancelled:
		w.toldToEnd = true
	case Overruled:
		w.toldToEnd, w.spoilt = true, true
	case OutputFailed:
		w.spoilt = true
	}
	for _, order := range w.run.Step(w.now, in) {
		w.history = append(w.history, entry{w.now, order})
		w.do(order)
	}
}

// send is a message from a host. It is lost if the host has been cut off.
func (w *world) send(host string, in Input) {
	if !w.silent[host] {
		w.arrivals[host] = later(later(w.arrivals[host], w.suspended), w.now.Add(w.upTo(maxLatency)))
		w.at(w.arrivals[host], func() { w.tell(in) })
	}
}

const maxLatency = 100 * time.Millisecond

// live returns the ranks that run on a host or, for "", anywhere.
func (w *world) live(host string) []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool { return !p.alive || host != "" && p.Slot.Host != host })
}

func (w *world) exit(p *process, status int, stderr ...string) {
	if !p.alive || p.unkillable {
		return
	}
	p.alive, p.stderr = false, append(p.stderr, stderr...)
	p.succeeded = status == 0 && p.termed.IsZero()
	exited := RankExited{ID: p.ID, PID: p.ID, At: w.now, Status: status, Stopped: !p.termed.IsZero(), Abandoned: p.abandoned, Stderr: p.stderr, PeakMemory: 1}
	if slices.Contains(stderr, brokenLink) && p.ID%2 == 0 {
		exited.Stderr, exited.Victim = nil, true // Its host keeps the lines to itself.
	} else if p.ID%3 == 0 {
		exited.Stderr, exited.Stdout.Lines = nil, p.stderr // It runs under 2>&1.
	}
	if status == 137 {
		exited.Signal, exited.OutOfMemory = "SIGKILL", p.ID%2 == 0
	}
	w.send(p.Slot.Host, exited)
}

func (w *world) stop(p *process, grace time.Duration) {
	p.told, p.unkillable = cmp.Or(p.told, w.now), p.unkillable || p.sticks
	forRequeue := w.warned && w.config.Warning.MaxRequeues > 0
	if w.now.Add(grace).Sub(p.told) < w.config.Grace && !w.hurried && !p.unkillable && !forRequeue {
		w.fault("rank %d got a grace of %v", p.Slot.Rank, grace)
	}
	w.after(w.upTo(maxLatency), func() {
		if p.alive && p.termed.IsZero() {
			p.termed = w.now
			w.after(p.saves, func() { w.exit(p, 143) })
		}
		w.after(grace, func() { w.exit(p, 137) })
	})
}

// wantNoRank checks an order that would kill, or run beside, the ranks that are left.
func (w *world) wantNoRank(order Order, hosts ...string) {
	for _, p := range w.live("") {
		if (hosts == nil || slices.Contains(hosts, p.Slot.Host)) && !p.unkillable && !w.silent[p.Slot.Host] && !w.hurried && !p.dropped {
			w.fault("%T came while rank %d ran", order, p.Slot.Rank)
		}
	}
}

func (w *world) do(order Order) {
	switch o := order.(type) {
	case Open:
		if w.open {
			w.fault("a generation was opened before the last was cleared")
		}
		if w.warned || w.toldToEnd {
			w.fault("an attempt began after the warning, or after the job was told to end")
		}
		w.round, w.signalled = nil, map[string]bool{}
		w.open, w.attempt, w.urgent, w.toolExit = true, o.Attempt, false, time.Time{}
	case Prepare:
		w.prepare(o)
	case StartRanks:
		w.start(o)
	case StopRanks:
		if o.Signal != 0 && !w.config.Signals.AsTheyAre {
			w.fault("the ranks got %v in place of TERM", o.Signal)
		}
		w.urgent = w.urgent || o.IDs == nil
		for _, p := range w.live("") {
			if o.IDs == nil && !p.dropped && p.Attempt == w.attempt || slices.Contains(o.IDs, p.ID) {
				w.stop(p, o.Grace)
			}
		}
		w.after(0, w.tryClear)
	case SignalRanks:
		w.signalRanks(o)
	case Discover:
		w.discovering = true
		w.after(w.upTo(time.Second), func() {
			if w.discovering && w.oneIn(20) {
				w.tell(NotPrepared{Why: "the script failed"})
			} else if w.discovering {
				w.discover()
			}
		})
	case Notify:
		w.askForReset()
	case Regroup:
		w.round = slices.DeleteFunc(w.round, func(p *process) bool {
			p.ready = false
			return !slices.ContainsFunc(o.Keep, func(k Kept) bool { return k.ID == p.ID })
		})
	case Examine:
		if !w.oneIn(4) { // or a host never answers
			seen := map[int]outcome.Sighting{}
			for _, p := range w.live("") {
				seen[p.ID] = outcome.Sighting{Suspicion: outcome.Waiting}
				if w.chaotic {
					seen[p.ID] = outcome.Sighting{Suspicion: outcome.Suspicion(w.IntN(int(outcome.LostPeer) + 1)), Unwinding: w.oneIn(3)}
				}
			}
			w.after(w.upTo(time.Second), func() { w.tell(Examined{Attempt: o.Attempt, Text: "\n  a stack", Seen: seen}) })
		}
	case Clear:
		w.wantNoRank(o)
		w.clearing, w.failed, w.discovering = true, o.Failed, false
		if o.Explained {
			w.toolExit = time.Time{} // it is killed
		}
		w.after(w.upTo(time.Second), w.tryClear)
	case HangUp:
		w.wantNoRank(o, o.Hosts...)
		for _, p := range w.live("") {
			p.alive = p.alive && (p.unkillable || o.Hosts != nil)
		}
	case Close:
		w.wantNoRank(o)
		w.after(w.upTo(time.Second), func() { w.tell(Closed{}) })
	case Flush:
		w.at(w.readerBack, func() { w.tell(Flushed{Last: o.Last, Whole: !w.cut}) })
	case Cut:
		w.cut = w.now.Before(w.readerBack)
		w.after(0, func() { w.tell(Flushed{Whole: !w.cut}) })
	case Publish:
		w.read(o.Event)
	case Join:
		attempt := w.attempt
		w.used[o.Host.Name] = true
		w.after(w.upTo(time.Second), func() {
			if joined := (Joined{Host: o.Host.Name, Ticket: o.Ticket}); w.attempt == attempt && w.open {
				if w.unreachable[o.Host.Name] || w.silent[o.Host.Name] {
					joined.Why = "no route"
				} else if w.sick[o.Host.Name] {
					joined.Why, joined.JobAtFault = "no such program", true
				}
				w.tell(joined)
			}
		})
	case Drop:
		for _, p := range w.live(o.Host) {
			p.dropped = true
			w.stop(p, o.Grace)
		}
	case DismissWorker:
		for _, p := range w.live(o.Worker.Host) {
			if gloo.WorkerOf(p.Slot) == o.Worker {
				w.exit(p, 1)
			}
		}
	}
}

func (w *world) read(e event.Event) {
	switch e := e.(type) {
	case event.RankStarted:
		if w.announced[e.Source.ID] || e.PID == 0 {
			w.fault("rank %d was announced twice, or without its pid", e.Source.Slot.Rank)
		}
		w.announced[e.Source.ID] = true
	case event.RankEnded:
		if e.Rank.State == outcome.Finished && !w.announced[e.Source.ID] {
			w.fault("rank %d succeeded without having started", e.Source.Slot.Rank)
		}
	case event.AttemptEnded:
		w.verdicts = append(w.verdicts, e.Attempt)
		if e.Last {
			w.checkVerdict(e.Attempt)
		}
	}
}

func (w *world) prepare(o Prepare) {
	attempt, hosts := w.attempt, names(o.Apart)
	if len(hosts) != w.config.Apart || slices.ContainsFunc(o.Hosts, func(h hostfile.Host) bool { return slices.Contains(hosts, h.Name) }) {
		w.fault("%v are set apart from %v", hosts, o.Hosts)
	}
	for _, slot := range o.Slots {
		hosts = append(hosts, slot.Host)
	}
	w.after(w.upTo(time.Second), func() {
		if w.attempt != attempt || !w.open {
			return
		}
		var down, sick []string
		for _, host := range hosts {
			if w.unreachable[host] {
				down = append(down, host)
			} else if w.sick[host] {
				sick = append(sick, host)
			}
		}
		switch {
		case down != nil:
			w.tell(NotPrepared{Why: "no route", Unreachable: down})
		case sick != nil:
			w.tell(NotPrepared{Why: "sick", Unreachable: sick, Unhealthy: true})
		case w.chaotic && attempt > 0 && !w.used[hosts[len(hosts)-1]] && w.oneIn(3):
			w.tell(NotPrepared{Why: "cut off", Unreachable: hosts[len(hosts)-1:], CutOff: true})
		case w.chaotic && w.oneIn(10):
			w.tell(NotPrepared{Why: "mpirun failed", ToolFailed: true})
		default:
			w.tell(Prepared{Slots: o.Slots})
		}
	})
}

func (w *world) start(o StartRanks) {
	first := !slices.ContainsFunc(w.processes, func(p *process) bool { return p.Attempt == w.attempt })
	for _, source := range o.Ranks {
		for _, old := range w.live(source.Slot.Host) {
			if !old.dropped && (old.Attempt != source.Attempt || old.Slot.LocalRank == source.Slot.LocalRank) {
				w.fault("rank %d started beside one of attempt %d", source.Slot.Rank, old.Attempt)
			}
		}
		p := &process{Source: source, alive: !w.unreachable[source.Slot.Host], saves: w.upTo(w.config.Grace)}
		if w.oneIn(6) {
			p.saves = never
		}
		w.processes, w.round, w.used[source.Slot.Host] = append(w.processes, p), append(w.round, p), true
		// A quick rank's exit overtakes this.
		w.after(w.upTo(maxLatency), func() {
			if p.alive {
				w.send(source.Slot.Host, RankStarted{ID: source.ID, PID: source.ID})
			}
		})
		if w.chaotic && p.alive {
			w.startLife(p)
		}
	}
	if first {
		w.checkLineup(o)
		w.begun(w.attempt)
	}
}

// tryClear answers Clear once all is in: the hosts' messages, the tool's exit and,
// unless the ranks were told to stop, their last output.
func (w *world) tryClear() {
	if !w.clearing {
		return
	}
	ready := later(w.now, w.toolExit)
	if !w.urgent {
		ready = later(ready, w.readerBack)
	}
	for _, host := range w.config.Hosts {
		ready = later(ready, w.arrivals[host.Name].Add(1))
	}
	if ready.After(w.now) {
		w.at(ready, w.tryClear)
		return
	}
	cleared := Cleared{Last: map[int]LastWords{}}
	for _, p := range w.processes {
		if p.Attempt == w.attempt && w.failed {
			cleared.Last[p.ID] = LastWords{Stderr: p.stderr}
		}
	}
	if w.failed && w.oneIn(4) {
		cleared.Services = []outcome.Service{{Name: "s", State: outcome.Stopped}}
		cleared.SchedulerSaid = "; srun said: error"
		cleared.Conditions = map[string]outcome.Condition{w.anyHost(): {}}
	}
	w.clearing, w.open = false, false
	w.tell(cleared)
}

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), now: epoch,
		arrivals: map[string]time.Time{}, unreachable: map[string]bool{}, silent: map[string]bool{},
		sick: map[string]bool{}, used: map[string]bool{}, announced: map[int]bool{}}
	w.config = Config{Grace: time.Second + w.upTo(8*time.Second), HostTimeout: 3*time.Second + w.upTo(5*time.Second)}
	w.config.Signals = Signals{AsTheyAre: w.oneIn(4), Batch: w.oneIn(2), SchedulerKills: w.oneIn(2)}
	used := 2 + w.IntN(3)
	for i := range used + 6 {
		host := hostfile.Host{Name: fmt.Sprint("h", i), Slots: 1 + w.IntN(3)}
		if i < 2 {
			host.Slots = max(host.Slots, 2) // so that no spare can hold the whole job
		}
		if i < used {
			w.config.NumProc += host.Slots
		} else {
			host.Slots = 3 // a spare can replace any host
		}
		w.config.Hosts = append(w.config.Hosts, host)
	}
	return w
}

// checkLineup holds a job of fixed size to its promises about hosts, and answers for
// its spares. A plot always has enough of those.
func (w *world) checkLineup(o StartRanks) {
	if ranks := len(o.Slots); w.config.Elastic == nil && (ranks > w.config.NumProc || ranks < cmp.Or(w.config.ShrinkTo, w.config.NumProc)) {
		w.fault("an attempt has %d ranks", ranks)
	}
	for i, slot := range o.Slots {
		if slices.Contains(w.faulty, slot.Host) {
			w.fault("rank %d went back to %s, whose hardware has failed", i, slot.Host)
		}
		if was := slices.IndexFunc(w.lineup, func(s hostfile.Slot) bool { return s.Host == slot.Host }); was >= 0 && was != i-slot.LocalRank && !w.chaotic {
			w.fault("%s did not keep its ranks", slot.Host)
		}
	}
	w.lineup = o.Slots
	for _, spare := range o.Spares {
		w.after(w.upTo(10*time.Second), func() {
			checked := HostChecked{Host: spare.Name}
			if w.unreachable[spare.Name] || w.sick[spare.Name] {
				checked.Why = "no route"
			}
			w.tell(checked)
		})
	}
}
