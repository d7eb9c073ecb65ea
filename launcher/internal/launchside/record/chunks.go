package record

import (
	"bytes"
	"encoding/binary"

	"github.com/fxamacker/cbor/v2"
)

// The first byte of a chunk's header.
const (
	stdoutMark = 1
	stderrMark = 2
	// With stampedMark added, the data begins with a Stamp in CBOR. Version 1 has none.
	stampedMark = 2
)

// A Chunk is output, and the position after it.
type Chunk struct {
	Stderr bool
	Data   []byte
	Next   int64
	// Stamp is nil for text that is ready to be shown: all of a log of version 1, and a
	// note of what is missing.
	Stamp *Stamp
}

// A Stamp says who printed a chunk, and when. The data is then just as it was printed.
type Stamp struct {
	// Time is in milliseconds since 1970, by the launcher's clock.
	Time int64 `cbor:"1,keyasint"`
	// Process numbers the job's processes from 1. It is 0 for lines of gorun's own or a tool's.
	Process   int    `cbor:"2,keyasint,omitempty"`
	Rank      int    `cbor:"3,keyasint,omitempty"`
	LocalRank int    `cbor:"4,keyasint,omitempty"`
	Host      string `cbor:"5,keyasint,omitempty"`
	// Last says that the process prints no more. Without a Process, output was dropped here.
	Last bool `cbor:"6,keyasint,omitempty"`
	// Service names the process, if it is no rank. Its Process is then negative.
	Service string `cbor:"7,keyasint,omitempty"`
}

// MaxData is the most that a chunk may hold, which leaves room for a stamp.
const MaxData = maxChunk - 4096

func note(text string, next int64) Chunk { return Chunk{Stderr: true, Data: []byte(text), Next: next} }

func (c Chunk) stampBytes() []byte {
	if c.Stamp == nil {
		return nil
	}
	stamp, _ := cbor.Marshal(c.Stamp) // It has only numbers and text.
	return stamp
}

// Size returns how far the chunk moves a log's position.
func (c Chunk) Size() int64 { return int64(headerSize + len(c.stampBytes()) + len(c.Data)) }

func (c Chunk) appendTo(data []byte) []byte {
	mark, stamp := byte(stdoutMark), c.stampBytes()
	if c.Stderr {
		mark = stderrMark
	}
	if stamp != nil {
		mark += stampedMark
	}
	data = binary.BigEndian.AppendUint32(append(data, mark), uint32(len(stamp)+len(c.Data)))
	return append(append(data, stamp...), c.Data...)
}

// parseChunk takes one whole chunk. A hole may have taken its stamp.
func parseChunk(data []byte, next int64) Chunk {
	c := Chunk{Stderr: data[0]%2 == 0, Data: data[headerSize:], Next: next}
	if data[0] <= stampedMark {
		return c
	}
	var err error
	c.Data, err = cbor.UnmarshalFirst(c.Data, &c.Stamp)
	if err != nil || c.Stamp == nil {
		return note("", next)
	}
	return c
}

// holeNote stands for output that was written, but is not in the file.
const holeNote = "gorun: warning: some output is missing here, as the log has a hole; the disk may have been full\n"

// chunkSize returns the size, with its header, of the chunk at the start of data. It
// returns 0 if what is there is no header. Data must be at least as long as one.
func chunkSize(data []byte) int {
	length := binary.BigEndian.Uint32(data[1:])
	if data[0] < stdoutMark || data[0] > stderrMark+stampedMark || length == 0 || length > maxChunk {
		return 0
	}
	return headerSize + int(length)
}

// readChunks passes on the chunks in data, which starts at the given position. It stops
// at one that is unfinished: that is being written, or its launcher was killed.
//
// A file server can accept a write and fail it later, as over quota. That leaves zeros,
// as does a machine that crashes. Such a hole is noted, and reading goes on after it.
func readChunks(data []byte, position int64, emit func(Chunk) error) (int64, error) {
	stderr := false
	for len(data) >= headerSize {
		var chunks []Chunk
		size := chunkSize(data)
		switch {
		case size > len(data):
			return position, nil
		case size == 0:
			size = nextChunk(data)
			chunks = []Chunk{note(holeNote, position), {Stderr: stderr, Data: wholeLinesAfterHole(data[:size]), Next: position + int64(size)}}
		default:
			c := parseChunk(data[:size], position+int64(size))
			if rest := data[size:]; len(rest) >= headerSize && chunkSize(rest) == 0 {
				c.Data = bytes.TrimRight(c.Data, "\x00") // The hole begins in this chunk.
			}
			stderr, chunks = c.Stderr, []Chunk{c}
		}
		for _, chunk := range chunks {
			if err := emit(chunk); err != nil {
				return position, err
			}
		}
		data, position = data[size:], position+int64(size)
	}
	return position, nil
}

// nextChunk returns the offset of the first chunk after a hole, or the end of data. A
// header has bytes that text does not. Binary output may look like one, so the chunk
// must also fit, and be followed by another header, another hole or the end.
func nextChunk(data []byte) int {
	for i := 1; i+headerSize <= len(data); i++ {
		size := chunkSize(data[i:])
		if size == 0 || i+size > len(data) {
			continue
		}
		if rest := data[i+size:]; len(rest) < headerSize || chunkSize(rest) > 0 || rest[headerSize-1] == 0 {
			return i
		}
	}
	return len(data)
}

// wholeLinesAfterHole returns what can be saved of a chunk whose header is lost. Its
// stream is lost with it, so the caller takes that of the chunk before.
func wholeLinesAfterHole(data []byte) []byte {
	_, lines, _ := bytes.Cut(bytes.TrimLeft(data, "\x00"), []byte("\n"))
	lines, _, _ = bytes.Cut(lines, []byte{0})
	return lines[:bytes.LastIndexByte(lines, '\n')+1]
}
