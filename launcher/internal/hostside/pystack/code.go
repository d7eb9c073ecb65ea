package pystack

import (
	"strings"
	"unicode"
)

// code is what a code object says of its source.
type code struct {
	function, file string
	firstLine      int
	lineTable      []byte
}

// A codeKey tells a code object from another that later takes its address.
type codeKey struct {
	address, name, file, lineTable uint64
	firstLine                      int
}

// code reads the code object at an address, and returns its header too.
func (p *Process) code(address uint64) (code, record) {
	l, m := &p.layout, &p.memory
	header := m.read(address, 8+max(l.objectType, l.file, l.name, l.firstLine, l.lineTable, l.copies))
	if !m.require(header.word(l.objectType) == p.codeType) {
		return code{}, header
	}
	key := codeKey{address, header.word(l.name), header.word(l.file), header.word(l.lineTable), header.int32(l.firstLine)}
	c, known := p.codes[key]
	if known {
		return c, header
	}
	c = code{function: p.text(key.name), file: p.text(key.file), firstLine: key.firstLine}
	if size := m.word(key.lineTable + l.length); m.require(size <= maxLineTable) {
		c.lineTable = m.read(key.lineTable+l.bytesData, size)
	}
	if m.err == nil {
		const overhead = 128
		p.kept += overhead + len(c.function) + len(c.file) + len(c.lineTable)
		if p.kept > maxKept {
			clear(p.codes)
			p.kept = 0
		}
		p.codes[key] = c
	}
	return c, header
}

// text reads the start of a str, and makes it safe to print.
func (p *Process) text(address uint64) string {
	l, m := &p.layout, &p.memory
	header := m.read(address, 8+max(l.length, l.stringState))
	state := header.word(l.stringState) >> l.kindShift
	width, compact, ascii := state&7, state&8 != 0, state&16 != 0
	if !m.require(width == 1 || width == 2 || width == 4) {
		return ""
	}
	start := address + l.wideData
	if !compact { // an instance of a subclass, which points to its text
		start = m.word(start)
	} else if ascii {
		start = address + l.asciiData
	}
	var text strings.Builder
	for data := m.read(start, width*min(header.word(l.length), maxName)); len(data) > 0; data = data[width:] {
		var r rune
		for i, b := range data[:width] {
			r |= rune(b) << (8 * i)
		}
		if !unicode.IsGraphic(r) {
			r = unicode.ReplacementChar
		}
		text.WriteRune(r)
	}
	return text.String()
}

// line returns the line of the instruction at an offset in bytes. The three
// formats are described in CPython's Objects/lnotab_notes.txt and
// InternalDocs/code_objects.md.
func (c code) line(minor, offset int) int {
	if offset < 0 {
		return c.firstLine
	}
	if minor >= 11 {
		return c.location(offset)
	}
	// Pairs of bytes give a step in the bytecode and a step in the source.
	const noLine = -128
	line, end := c.firstLine, 0
	for t := c.lineTable; len(t) >= 2 && end <= offset; t = t[2:] {
		end += int(t[0])
		if step := int(int8(t[1])); minor == 10 && step != noLine || minor < 10 && end <= offset {
			line += step
		}
	}
	return line
}

// location reads the table of 3.11 and later. Only the first byte of an entry
// has its top bit set. It holds the entry's form and its count of instructions.
func (c code) location(offset int) int {
	line, end := c.firstLine, 0
	for i, b := range c.lineTable {
		if b&0x80 == 0 {
			continue
		}
		switch form := int(b >> 3 & 15); form {
		case 11, 12:
			line += form - 10
		case 13, 14:
			line += signedVarint(c.lineTable[i+1:])
		}
		end += 2 * (int(b&7) + 1)
		if end > offset {
			break
		}
	}
	return line
}

// signedVarint reads six bits from each byte. The lowest bit of all is the sign.
func signedVarint(data []byte) int {
	n := 0
	for i, b := range data[:min(len(data), 6)] {
		n |= int(b&63) << (6 * i)
		if b&64 == 0 {
			break
		}
	}
	if n&1 != 0 {
		return -(n >> 1)
	}
	return n >> 1
}
