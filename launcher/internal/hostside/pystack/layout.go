package pystack

import (
	"errors"
	"fmt"
)

// A layout holds the offsets of the fields that one build of CPython keeps its
// threads and frames in. Zero marks an optional field as absent.
type layout struct {
	minor int
	// In _PyRuntimeState:
	interpreters uint64
	// In PyInterpreterState, but the GIL is in _PyRuntimeState before 3.12:
	nextInterpreter, threads, gilLocked, gilHolder uint64
	// In PyThreadState. If there is a cframe, then frame is a field of that.
	nextThread, cframe, frame, pthread, tid uint64
	// In a frame. A free-threaded build gives each thread a copy of the bytecode.
	caller, code, instruction, owner, copyIndex, globals, slots uint64
	// In PyCodeObject:
	file, name, firstLine, lineTable, bytecode, copies uint64
	// In other objects. The text of a string follows a header of one of two sizes.
	objectType, length, bytesData, stringState, asciiData, wideData uint64
	// kindShift is the position of "kind" among a string's state bits.
	kindShift uint
}

// fixedLayout gives the offsets in the headers of 3.8 to 3.12, each version as
// a change to the one before.
func fixedLayout(minor int) layout {
	l := layout{
		minor: minor, interpreters: 32, threads: 8, gilLocked: 1168, gilHolder: 1160,
		nextThread: 8, frame: 24, pthread: 176,
		caller: 24, code: 32, instruction: 104, globals: 48, slots: 360,
		file: 104, name: 112, firstLine: 40, lineTable: 120,
		objectType: 8, length: 16, bytesData: 32, stringState: 32, asciiData: 48, wideData: 72, kindShift: 2,
	}
	if minor >= 9 {
		l.gilLocked, l.gilHolder = 368, 360
	}
	if minor >= 10 {
		l.instruction, l.slots = 96, 352
	}
	if minor >= 11 {
		l.interpreters, l.threads, l.gilLocked, l.gilHolder = 40, 16, 376, 368
		l.cframe, l.frame, l.pthread, l.tid = 56, 8, 0, 160
		l.caller, l.instruction, l.owner = 48, 56, 69
		l.globals, l.slots = 8, 72
		l.file, l.name, l.firstLine, l.lineTable, l.bytecode = 112, 120, 72, 136, 184
	}
	if minor >= 12 {
		l.threads, l.gilLocked, l.gilHolder = 72, 1056, 1048
		l.frame, l.tid = 0, 144
		l.caller, l.code, l.owner = 8, 0, 70
		l.globals = 24
		l.firstLine, l.bytecode = 68, 192
		l.asciiData, l.wideData = 40, 56
	}
	return l
}

// From 3.13 _PyRuntime starts with _Py_DebugOffsets, an array of words that
// holds the offsets. The array's own order changes with each minor version, so
// debugTables says at which word each of its sections, and two fields, lie.
var debugTables = map[int]struct{ gilLocked, thread, tid, frame, code, object, bytes, unicode int }{
	13: {17, 19, 25, 28, 34, 44, 64, 67},
	14: {18, 22, 28, 31, 39, 50, 74, 77},
	15: {18, 22, 31, 39, 47, 58, 86, 89},
}

// debugLayout reads the layout that a runtime publishes.
func debugLayout(m *memory, runtime uint64, minor int) (layout, error) {
	const maxOffset = 1 << 20
	t, known := debugTables[minor]
	if !known {
		return layout{}, fmt.Errorf("this Python, 3.%d, is newer than gorun knows", minor)
	}
	table := m.read(runtime, uint64(t.unicode+4)*8)
	sound := string(table[:8]) == "xdebugpy"
	at := func(word int) uint64 {
		offset := table.word(uint64(word) * 8)
		sound = sound && offset < maxOffset
		return offset
	}
	l := layout{
		minor: minor, interpreters: at(5),
		nextInterpreter: at(8), threads: at(9), gilLocked: at(t.gilLocked), gilHolder: at(t.gilLocked + 1),
		nextThread: at(t.thread + 2), frame: at(t.thread + 4), tid: at(t.tid),
		caller: at(t.frame + 1), code: at(t.frame + 2), instruction: at(t.frame + 3), slots: at(t.frame + 4), owner: at(t.frame + 5),
		file: at(t.code + 1), name: at(t.code + 2), lineTable: at(t.code + 4), firstLine: at(t.code + 5), bytecode: at(t.code + 9),
		objectType: at(t.object + 1), length: at(t.bytes + 1), bytesData: at(t.bytes + 2),
		stringState: at(t.unicode + 1), asciiData: at(t.unicode + 3), wideData: at(t.unicode+3) + 16, kindShift: 2,
	}
	if minor == 13 && at(2) == 0 {
		l.globals = 24
	}
	if freeThreaded := at(2) != 0; freeThreaded && minor >= 14 {
		l.copyIndex = at(t.frame + 7)
		l.copies = at(t.code + 10)
		l.kindShift = 8
	}
	if !sound {
		return layout{}, errors.New("this Python's table of offsets is not as expected")
	}
	return l, nil
}
