package inspect

import (
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

var placeSeed = maphash.MakeSeed()

func (l *look) pulse() Pulse {
	main, helpers := l.workers()
	var place maphash.Hash
	place.SetSeed(placeSeed)
	add := func(frames []pystack.Frame) {
		for _, f := range frames {
			maphash.WriteComparable(&place, f)
		}
	}
	if len(helpers) == 0 {
		helpers = []worker{main}
	} else {
		add(main.path)
	}
	p := Pulse{Polling: true, Slow: slowWork(main.frames), Waiting: true}
	if python := l.interpreters[main.pid].python; python != nil && helpers[0].tid == main.tid {
		p.Progress = python.Progress(waitingFrames(main.frames))
	}
	p.While, p.For = l.loop(helpers[0])
	for _, w := range helpers {
		switch {
		case !w.python():
			// With no frames to go by, any use of the CPU counts as work.
			maphash.WriteComparable(&place, w.pid)
			w.stat.CPU = procfs.Process(w.pid).Stat().CPU
			p.Stirs += uint64(w.stat.CPU / procfs.Tick)
		case w.spot.Wait != "":
			add(w.path) // a library may go round a loop while it waits
		default:
			add(w.frames)
		}
		thread, process := w.dir.Read("io"), procfs.Process(w.pid).Read("io")
		p.Stirs += procfs.Field(w.dir.Read("status"), "voluntary_ctxt_switches") + w.stat.Faults
		p.Writes += procfs.Field(thread, "syscw")
		p.Bytes += procfs.Field(thread, "rchar") + procfs.Field(thread, "wchar") + procfs.Field(process, "read_bytes") + procfs.Field(process, "write_bytes")
		p.CPU += w.stat.CPU
		p.Running = p.Running || w.stat.State == 'R'
		p.Numerical = p.Numerical || w.spins() || inModel(w.frames)
		// A collective that sleeps on a futex wakes only when it is done.
		p.Polling = p.Polling && (w.spot.Wait == ForData || w.spot.Wait.Outside() && w.call.name != "futex")
		p.Waiting = p.Waiting && (w.spot.Wait.Outside() || l.readsFromGPU(w))
		p.Slow = p.Slow || slowWork(w.frames)
		p.Held = p.Held || debugging(w.frames) || l.writesToConsole(w)
	}
	p.Place = place.Sum64()
	return p
}

// writesToConsole reports whether a thread is blocked on the rank's own output. A child's
// standard output may instead be a pipe that its parent fails to read.
func (l *look) writesToConsole(w worker) bool {
	if w.call.name != "write" || w.call.fd != 1 && w.call.fd != 2 {
		return false
	}
	target, rank := w.dir.Link("fd/"+strconv.Itoa(w.call.fd)), procfs.Process(l.pid)
	if target == rank.Link("fd/1") || target == rank.Link("fd/2") {
		return true
	}
	// A wrapper script may send the program's output through a filter, such as tee.
	main, _ := l.workers()
	return w.pid == main.pid || target == main.dir.Link("fd/1") || target == main.dir.Link("fd/2")
}

// sample returns the one spot where the rank is spending its time.
func (l *look) sample() Spot {
	w, helpers := l.workers()
	if len(helpers) > 0 && helpers[0].python() {
		w = helpers[0]
	}
	// On CPUs the backward pass both computes and waits, in one call.
	if w.spot.Wait == ForDevice && w.spot.Name == "backward" && w.stat.State == 'R' {
		w.spot.Wait = ""
	}
	return w.spot
}

func (l *look) scene() Scene {
	w, helpers := l.workers()
	s := Scene{Spot: w.spot, Path: w.path, Exiting: w.exiting(), Handling: l.handling(w)}
	if inner := w.frames[:len(w.frames)-len(w.path)]; w.spot.Wait.Outside() && waitingFrames(inner) < len(inner) {
		s.Library = inner[waitingFrames(inner):]
	}
	if s.Exiting && w.spot.Wait == ForThreads && len(helpers) == 0 {
		// Python waits for its threads even if they are idle. The user's own is the likeliest.
		helpers, _ = l.otherThreads(w.pid)
		if i := slices.IndexFunc(helpers, func(h worker) bool { return h.python() && usersOwn(h.path[0]) }); i >= 0 {
			helpers = helpers[i:]
		}
	}
	if w.spot.Wait == ForData && len(helpers) == 0 {
		helpers = l.fetchers(w.pid)
	}
	if holder, found := l.gilHog(w); found {
		w, s.Helper, s.HelperIs = holder, holder.spot, "the thread that holds its GIL"
	} else if len(helpers) > 0 && !w.stat.Stopped() {
		s.HelperIs = "its child process"
		if helpers[0].pid == w.pid {
			s.HelperIs = "another of its threads"
		}
		w, s.Helper = helpers[0], helpers[0].spot
	}
	s.Stopped, s.Unread = w.stat.Stopped(), w.unread
	s.Spinning = s.HelperIs == "" && l.keepsSpinning(w)
	if !s.Stopped && !w.spot.Wait.Outside() && (!w.python() || w.call.onFile || w.call.name == "open" || w.stat.State == 'D') {
		s.Kernel = describe(w.dir, w.stat, w.call)
	}
	return s
}

// manyTurns is long for Python's threads, which hand over the GIL every 5 ms.
const manyTurns = 50 * time.Millisecond

// keepsSpinning reports whether a main thread may be waiting for its GPU. It looks twice, to
// tell one that stays in a call from one that was caught in passing.
func (l *look) keepsSpinning(main worker) bool {
	if !main.spins() || !l.usesGPU(main.pid) {
		return false
	}
	switches := func() uint64 { return procfs.Field(main.dir.Read("status"), "voluntary_ctxt_switches") }
	before := switches()
	time.Sleep(manyTurns)
	later := l.mainThread(main.pid)
	// A loop that sleeps is runnable only as it wakes, which takes long on a crowded host.
	return later.spins() && slices.Equal(later.frames, main.frames) && (switches() == before || l.readsFromGPU(later))
}

// gilHog finds a thread that keeps the GIL from the main one.
func (l *look) gilHog(main worker) (worker, bool) {
	before, i := l.otherThreads(main.pid)
	if i < 0 || main.stat.Stopped() {
		return worker{}, false
	}
	time.Sleep(manyTurns)
	after, j := l.otherThreads(main.pid)
	if j < 0 || after[j].tid != before[i].tid || !slices.Equal(after[j].frames, before[i].frames) {
		return worker{}, false
	}
	return after[j], slices.Equal(l.mainThread(main.pid).frames, main.frames)
}
