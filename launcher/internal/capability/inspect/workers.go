package inspect

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

// A worker is a thread, with what is needed to tell what it is doing.
type worker struct {
	pid, tid int
	dir      procfs.Dir
	stat     procfs.Stat
	call     systemCall
	spot     Spot
	// frames is the whole stack, and path the part from spot outwards.
	frames, path []pystack.Frame
	unread       string
	holdsGIL     bool
}

func (l *look) worker(pid, tid int, t pystack.Thread) worker {
	w := worker{pid: pid, tid: tid, dir: procfs.Process(pid).Thread(tid), frames: ownFrames(t.Frames), holdsGIL: t.HoldsGIL}
	w.stat, w.call = w.dir.Stat(), currentCall(w.dir)
	w.spot = Spot{Name: printable(w.stat.Name)}
	if w.python() {
		w.spot, w.path = spot(w.frames, func(f pystack.Frame) (string, Wait) {
			s, _ := l.sources.at(procfs.Process(pid), f)
			return s.name, s.wait
		})
	}
	if w.python() && w.spot.Wait == "" && w.call.name == "futex" && l.waitsInJAX(w) {
		w.spot.Name, w.spot.Wait = "JAX", ForDevice
	}
	if w.call.name == "wait" {
		w.spot.Wait = ForChildren
	}
	return w
}

// waitsInJAX reports whether a thread that sleeps on a futex is in a compiled function of
// JAX's. Such a call has no frame, and looks like any other in the source.
func (l *look) waitsInJAX(w worker) bool {
	const retryAfter = 10 * time.Second
	dir, in := procfs.Process(w.pid), l.interpreters[w.pid]
	if !in.jax && time.Since(in.jaxSought) > retryAfter {
		in.jax, in.jaxSought = strings.Contains(dir.ReadAll("maps"), "/jaxlib/"), time.Now()
		l.interpreters[w.pid] = in
	}
	if !in.jax || slowWork(w.frames) {
		return false
	}
	s, _ := l.sources.at(dir, w.frames[0])
	return !s.locks
}

// spins reports whether a thread is busy in C. That is how CUDA waits for the GPU, and
// PyTorch gives up the GIL before it calls CUDA.
func (w worker) spins() bool {
	return w.python() && w.spot.Wait == "" && w.stat.State == 'R' && !w.holdsGIL
}

// readsFromGPU reports whether a thread spins on a line that may need a tensor's value.
func (l *look) readsFromGPU(w worker) bool {
	if !w.spins() {
		return false
	}
	s, _ := l.sources.at(procfs.Process(w.pid), w.path[0])
	return s.reads && l.usesGPU(w.pid)
}

func (l *look) mainThread(pid int) worker {
	threads, err := l.python(pid, 1)
	if len(threads) > 0 && len(threads[0].Frames) > 0 {
		return l.worker(pid, pid, threads[0])
	}
	w := l.worker(pid, pid, pystack.Thread{})
	w.unread = cmp.Or(unread(err), "it runs no Python code, so it is starting or ending")
	return w
}

// otherThreads returns a process's Python threads but the main one and gorun's own, and the index
// of the one that holds the GIL, or -1.
func (l *look) otherThreads(pid int) (others []worker, holder int) {
	threads, _ := l.python(pid, math.MaxInt)
	holder = -1
	if len(threads) < 2 {
		return nil, holder
	}
	tids := threadNumbers(pid)
	for _, t := range threads[1:] {
		if len(t.Frames) > 0 && !strings.Contains(t.Frames[len(t.Frames)-1].File, recorder.DirPrefix) {
			if t.HoldsGIL {
				holder = len(others)
			}
			others = append(others, l.worker(pid, tids[t.ID], t))
		}
	}
	return others, holder
}

// threadNumbers maps the numbers by which a process knows its threads to ours.
// They differ if it is in a container.
func threadNumbers(pid int) map[int]int {
	dir, tids := procfs.Process(pid), map[int]int{}
	inner := int(procfs.Field(dir.Read("status"), "NSpid"))
	for _, tid := range dir.Numbers("task") {
		if inner == pid || inner == 0 {
			tids[tid] = tid
		} else {
			tids[int(procfs.Field(dir.Thread(tid).Read("status"), "NSpid"))] = tid
		}
	}
	return tids
}

func (w worker) python() bool { return len(w.frames) > 0 }

// idle reports whether a thread only waits for others of its own rank.
func (w worker) idle() bool {
	return w.stat.Ended() || w.spot.Wait != "" && !w.spot.Wait.Outside() && !w.stat.Stopped()
}

// workers finds the threads that do the rank's work. That is the main thread of
// its program, behind any wrappers. If that waits for threads or children of its
// own, the busy ones are its helpers, with the likeliest to hold it up first.
func (l *look) workers() (main worker, helpers []worker) {
	main = l.mainThread(l.pid)
	if !main.python() && main.stat.State != 'R' && !main.stat.Stopped() {
		main = l.programBehind(main)
	}
	switch main.spot.Wait {
	case "", ForRanks, ForDevice:
		return main, nil
	case ForThreads:
		helpers, _ = l.otherThreads(main.pid)
		// A thread that deals with other ranks is the program, and the rest run beside it.
		if i := slices.IndexFunc(helpers, func(w worker) bool { return w.spot.Wait.Outside() }); i >= 0 {
			return main, helpers[i : i+1]
		}
	}
	for _, pid := range l.family().tree(main.pid)[1:] {
		helpers = append(helpers, l.mainThread(pid))
	}
	helpers = slices.DeleteFunc(helpers, worker.idle)
	slices.SortStableFunc(helpers, func(a, b worker) int { return a.sortKey() - b.sortKey() })
	return main, helpers
}

// fetchers returns the workers of a process's data loaders that are in the middle of a batch.
// One that waits there for a thread or a queue looks idle, but holds the rank up.
func (l *look) fetchers(pid int) (fetchers []worker) {
	fetching := func(f pystack.Frame) bool { return strings.HasSuffix(f.File, "/torch/utils/data/_utils/fetch.py") }
	for _, child := range l.family().tree(pid)[1:] {
		if w := l.mainThread(child); slices.ContainsFunc(w.frames, fetching) {
			fetchers = append(fetchers, w)
		}
	}
	return fetchers
}

// programBehind returns the descendant that a wrapper runs, or the wrapper if it is
// none. A script starts its monitors before the program, and its filters read from
// their standard input.
func (l *look) programBehind(wrapper worker) worker {
	var descendants []worker
	for queue := slices.Clone(l.family()[wrapper.pid]); len(queue) > 0 && len(descendants) < maxProcesses; queue = queue[1:] {
		w := l.mainThread(queue[0])
		descendants = append(descendants, w)
		if !w.python() {
			queue = append(queue, l.family()[w.pid]...)
		}
	}
	filter := func(w worker) bool { return w.call.name == "read" && w.call.fd == 0 }
	for _, is := range []func(worker) bool{
		func(w worker) bool { return w.python() && !filter(w) },
		worker.python,
		func(w worker) bool { return wrapper.idle() && !w.idle() && !filter(w) },
		func(w worker) bool { return wrapper.idle() && !w.idle() },
	} {
		for _, w := range slices.Backward(descendants) {
			if is(w) {
				return w
			}
		}
	}
	return wrapper
}

// sortKey is lowest for the helper that is likeliest to hold its rank up.
func (w worker) sortKey() int {
	switch {
	case w.stat.Stopped():
		return 0
	case w.spot.Wait.Outside():
		return 2
	case !w.python():
		return 3
	}
	return 1
}
