package inspect

import (
	"math"
	"slices"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// These bound the reply for one rank. Later threads keep their state, but lose
// their frames.
const (
	maxThreads = 2048
	maxFrames  = 2048
)

// processes lists all of the rank's threads, folding those that look alike.
func (l *look) processes() []Process {
	var all []Process
	threadsLeft, framesLeft := maxThreads, maxFrames
	for _, pid := range l.family().tree(l.pid) {
		p := l.process(pid, threadsLeft)
		if len(p.Threads) == 0 {
			continue
		}
		for _, t := range p.Threads {
			threadsLeft -= len(t.IDs)
		}
		if i := slices.IndexFunc(all, p.alike); i >= 0 {
			all[i].PIDs = append(all[i].PIDs, pid)
			continue
		}
		for i, t := range p.Threads {
			if len(t.Frames) > framesLeft {
				p.Threads[i].Frames, p.Threads[i].Cut = t.Frames[:framesLeft], true
			}
			framesLeft -= len(p.Threads[i].Frames)
		}
		all = append(all, p)
	}
	return all
}

func (l *look) process(pid, limit int) Process {
	dir := procfs.Process(pid)
	stacks, err := l.python(pid, math.MaxInt)
	p := Process{PIDs: []int{pid}, Name: printable(dir.Stat().Name), Unread: unread(err)}
	tids := threadNumbers(pid)
	byThread := map[int]pystack.Thread{}
	var unplaced []Thread
	for i, stack := range stacks {
		tid, known := tids[stack.ID]
		if !known && i == 0 { // after a fork, Python may still have the parent's number
			tid, known = pid, true
		}
		if _, taken := byThread[tid]; known && !taken {
			byThread[tid] = stack
		} else if len(stack.Frames) > 0 {
			unplaced = append(unplaced, Thread{Name: p.Name, State: "in an unknown state", HoldsGIL: stack.HoldsGIL, Frames: stack.Frames, Cut: stack.Cut})
		}
	}
	ours := dir.Numbers("task")
	for _, tid := range ours[:min(len(ours), limit)] {
		dir, stack := dir.Thread(tid), byThread[tid]
		s := dir.Stat()
		t := Thread{IDs: []int{tid}, Name: printable(s.Name), State: describe(dir, s, currentCall(dir)), HoldsGIL: stack.HoldsGIL, Frames: ownFrames(stack.Frames), Cut: stack.Cut}
		if i := slices.IndexFunc(p.Threads, t.alike); i >= 0 {
			p.Threads[i].IDs = append(p.Threads[i].IDs, tid)
		} else {
			p.Threads = append(p.Threads, t)
		}
	}
	p.Threads = append(p.Threads, unplaced...)
	return p
}

func (p Process) alike(q Process) bool {
	return p.Name == q.Name && p.Unread == q.Unread && slices.EqualFunc(p.Threads, q.Threads, Thread.alike)
}

func (t Thread) alike(u Thread) bool {
	return t.Name == u.Name && t.State == u.State && t.HoldsGIL == u.HoldsGIL && slices.Equal(t.Frames, u.Frames)
}

// usage returns the rank's present state and memory, and its CPU time so far.
func (l *look) usage() (u Usage, cpu time.Duration) {
	// A rank is in the most telling state that any of its processes is in.
	order := []string{"", "ended", "sleeping", "running", "blocked", "stopped"}
	for _, pid := range l.family().tree(l.pid) {
		s := procfs.Process(pid).Stat()
		cpu += s.CPU + s.Reaped
		u.Memory += s.Resident
		if slices.Index(order, stateName(s)) > slices.Index(order, u.State) {
			u.State = stateName(s)
		}
	}
	return u, cpu
}
