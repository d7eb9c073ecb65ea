package pystack

import (
	"bytes"
	"hash/fnv"
	"slices"
)

// An activation is where one frame keeps its state.
type activation struct {
	address uint64
	// variables counts the slots that come before its stack of operands.
	variables int
	// module says that its variables are globals, and so in a dictionary.
	module bool
}

// countingTypes are the iterators whose position follows their object's header.
var countingTypes = []string{"range_iterator", "list_iterator", "tuple_iterator", "enumerate", "itertools.count"}

// variables reads how many variables a function has from the header of its code object.
func (l *layout) variables(code record) int {
	if l.minor < 11 {
		return code.int32(l.firstLine - 12)
	}
	return code.int32(l.firstLine + 4)
}

// Progress returns a hash that changes when the main thread assigns a variable or advances
// a for loop, and that stays the same while the thread is in one call. It covers the frames that
// Threads has just returned, except the skip innermost ones, and is 0 if there are none.
//
// Python keeps no count of what it has run. So the hash is made of the addresses that the
// variables hold, and of the positions of the loops' iterators.
func (p *Process) Progress(skip int) uint64 {
	const (
		frames, maxVariables = 12, 256
		// The iterators of a function's loops are at the bottom of its stack of operands.
		operands = 4
		// Until 3.13 a dictionary has a version here, which every assignment raises.
		dictVersion = 24
	)
	if skip >= len(p.main) {
		return 0
	}
	l, hash := &p.layout, fnv.New64a()
	for _, a := range p.main[skip:min(len(p.main), skip+frames)] {
		if a.variables < 0 || a.variables > maxVariables {
			continue
		}
		size := 8 * uint64(a.variables)
		slots := p.peek(a.address+l.slots, size+8*operands)
		_, _ = hash.Write(slots[:size]) // a hash takes every write
		for i := range uint64(operands) {
			_, _ = hash.Write(p.position(slots.word(size + 8*i)))
			if l.minor >= 15 && slots.word(size+8*i)&3 == 3 {
				_, _ = hash.Write(slots[size+8*i:][:8]) // An index may be kept in the slot itself.
			}
		}
		if a.module && l.globals != 0 {
			_, _ = hash.Write(p.peek(p.peek(a.address+l.globals, 8).word(0)+dictVersion, 8))
		}
	}
	return hash.Sum64()
}

// position returns how far an iterator has got, or nil for any other object.
func (p *Process) position(reference uint64) []byte {
	const tags, maxTypes, lowest = 3, 1024, 4096
	if reference < lowest {
		return nil
	}
	l := &p.layout
	object := p.peek(reference&^tags+l.objectType, 24)
	kind := object.word(0)
	counts, known := p.iterators[kind]
	if !known {
		// A type's name follows its length.
		name, _, _ := bytes.Cut(p.peek(p.peek(kind+l.length+8, 8).word(0), 16), []byte{0})
		counts = slices.Contains(countingTypes, string(name))
		if len(p.iterators) < maxTypes {
			p.iterators[kind] = counts
		}
	}
	if !counts {
		return nil
	}
	return object[8:]
}

// peek reads memory that may have been freed, and returns zeros if it has.
func (p *Process) peek(address, size uint64) record {
	aside := memory{from: p.memory.from, budget: maxRead}
	return aside.read(address, size)
}
