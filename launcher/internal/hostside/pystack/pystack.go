// Package pystack reads the stacks of another process's CPython, 3.8 or later.
//
// It only reads /proc/PID/mem. The process is not stopped, signalled or traced,
// and runs nothing for us, so the GIL may be held. Of its objects only threads,
// frames, code and the counters of loops are followed. No variable's value is read.
package pystack

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
)

// These bound the work and memory that a process can cause, whatever it holds.
const (
	maxInterpreters = 64
	maxThreads      = 1024
	maxName         = 512 // characters
	maxLineTable    = 4 << 20
	maxRead         = 32 << 20 // bytes, in one look
	maxKept         = 1 << 20  // bytes, between looks
)

// MaxFrames is how many frames of a thread are read, from the innermost.
const MaxFrames = 256

// ErrGone means that a process has ended, or has become another program.
var ErrGone = errors.New("the process has gone")

// Frame is a call in progress.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}

// Thread is a thread that runs Python code.
type Thread struct {
	// ID is the kernel's number as the process itself sees it, or 0 if unknown.
	ID       int
	HoldsGIL bool
	// Frames start with the innermost. Cut means that outer ones were left out.
	Frames []Frame
	Cut    bool
}

// Process is an open Python process. It is for one goroutine at a time.
type Process struct {
	file              *os.File
	memory            memory
	layout            layout
	runtime, codeType uint64
	codes             map[codeKey]code
	kept              int
	// main has the first thread's frames as Threads last found them.
	main []activation
	// iterators says of each type that was met whether it is one of countingTypes.
	iterators map[uint64]bool
}

// Open finds the interpreter in a process. The error matches [ErrNotPython] if there is none, and
// it matches [os.ErrPermission] if the system forbids reading.
func Open(pid int) (*Process, error) {
	dir := "/proc/" + strconv.Itoa(pid)
	// The file stays tied to the program that runs now, even if the pid is reused.
	file, err := os.Open(dir + "/mem")
	if err != nil {
		return nil, err
	}
	p := &Process{file: file, memory: memory{from: file, budget: maxRead}, codes: map[codeKey]code{}, iterators: map[uint64]bool{}}
	if err := p.findLayout(dir); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Process) findLayout(dir string) error {
	b, base, err := locate(dir)
	if err != nil {
		return err
	}
	p.runtime, p.codeType = base+b.runtime, base+b.codeType
	minor := b.minor
	if b.version != 0 {
		minor = int(p.memory.word(base+b.version) >> 16 & 0xff)
	}
	if minor < 13 {
		p.layout = fixedLayout(minor)
		return p.memory.err
	}
	p.layout, err = debugLayout(&p.memory, p.runtime, minor)
	return err
}

// Close lets go of the process.
func (p *Process) Close() { _ = p.file.Close() }

// Threads returns up to limit threads, oldest first, so the main thread leads.
func (p *Process) Threads(limit int) ([]Thread, error) {
	const tries = 4
	for try := 1; ; try++ {
		p.memory.err, p.memory.budget = nil, maxRead
		threads := p.threads(min(limit, maxThreads))
		if p.memory.err == nil {
			return threads, nil
		}
		if try == tries || errors.Is(p.memory.err, ErrGone) {
			return nil, p.memory.err
		}
	}
}

func (p *Process) threads(limit int) []Thread {
	l, m := &p.layout, &p.memory
	var threads []Thread
	for _, interpreter := range p.list(p.runtime+l.interpreters, l.nextInterpreter, maxInterpreters) {
		gil := interpreter
		if l.minor < 12 {
			gil = p.runtime
		}
		var holder uint64
		if m.read(gil+l.gilLocked, 4).int32(0) == 1 {
			holder = m.word(gil + l.gilHolder)
		}
		for _, state := range p.list(interpreter+l.threads, l.nextThread, maxThreads) {
			if len(threads) == limit {
				return threads
			}
			t := Thread{ID: p.threadID(state), HoldsGIL: state == holder}
			t.Frames, t.Cut = p.frames(state, len(threads) == 0)
			threads = append(threads, t)
		}
	}
	return threads
}

// list follows a linked list, which has its newest entry first, and reverses it.
func (p *Process) list(head, next uint64, limit int) []uint64 {
	var entries []uint64
	for at := p.memory.word(head); at != 0 && p.memory.require(len(entries) < limit); at = p.memory.word(at + next) {
		entries = append(entries, at)
	}
	slices.Reverse(entries)
	return entries
}

func (p *Process) threadID(state uint64) int {
	if p.layout.tid != 0 {
		return int(p.memory.word(state + p.layout.tid))
	}
	// Before 3.11 Python knows only the pthread_t, which points to the C library's
	// record of the thread. This is where glibc keeps the number in it.
	offset := uint64(208)
	if runtime.GOARCH == "amd64" {
		offset = 720
	}
	return p.peek(p.memory.word(state+p.layout.pthread)+offset, 4).int32(0) // Another library may have nothing there.
}

func (p *Process) frames(state uint64, main bool) (frames []Frame, cut bool) {
	// Frames with this owner or a later one are the interpreter's own, and have no source.
	const ownedByInterpreter = 3
	// From 3.14 the lowest bits of a reference are flags.
	const tags = 3
	l, m := &p.layout, &p.memory
	if main {
		p.main = p.main[:0]
	}
	if l.cframe != 0 {
		state = m.word(state + l.cframe)
		if state == 0 {
			return nil, false
		}
	}
	// The record ends before the frame's variables begin.
	size := max(l.caller+8, l.code+8, l.instruction+8, l.copyIndex+4, l.owner+1)
	at := m.word(state + l.frame)
	for steps := 0; at != 0 && len(frames) < MaxFrames && m.require(steps <= 2*MaxFrames); steps++ {
		here, frame := at, m.read(at, size)
		at = frame.word(l.caller)
		if l.owner != 0 && frame[l.owner] >= ownedByInterpreter {
			continue
		}
		address := frame.word(l.code) &^ tags
		c, header := p.code(address)
		if main {
			p.main = append(p.main, activation{here, l.variables(header), c.function == "<module>"})
		}
		frames = append(frames, Frame{c.function, c.file, c.line(l.minor, p.offset(frame, address, header))})
	}
	return frames, at != 0
}

// offset returns how many bytes into its bytecode a frame is.
func (p *Process) offset(frame record, code uint64, header record) int {
	l := &p.layout
	switch {
	case l.minor < 10:
		return frame.int32(l.instruction)
	case l.minor == 10:
		return 2 * frame.int32(l.instruction)
	}
	start := code + l.bytecode
	if l.copies != 0 {
		// The array of copies starts with its length.
		start = p.memory.word(header.word(l.copies) + 8 + 8*uint64(frame.int32(l.copyIndex)))
	}
	return int(frame.word(l.instruction) - start)
}
