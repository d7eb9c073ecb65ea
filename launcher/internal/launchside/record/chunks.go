package record

import (
	"bytes"
	"encoding/binary"
)

// The first byte of a chunk's header.
const (
	stdoutMark = 1
	stderrMark = 2
)

// holeNote stands for output that was written, but is not in the file.
const holeNote = "gorun: warning: some output is missing here, as the log has a hole; the disk may have been full\n"

// chunkSize returns the size, with its header, of the chunk at the start of data. It
// returns 0 if what is there is no header. Data must be at least as long as one.
func chunkSize(data []byte) int {
	length := binary.BigEndian.Uint32(data[1:])
	if data[0] != stdoutMark && data[0] != stderrMark || length == 0 || length > maxChunk {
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
			chunks = []Chunk{{true, []byte(holeNote), position}, {stderr, wholeLinesAfterHole(data[:size]), position + int64(size)}}
		default:
			stderr = data[0] == stderrMark
			output := data[headerSize:size]
			if rest := data[size:]; len(rest) >= headerSize && chunkSize(rest) == 0 {
				output = bytes.TrimRight(output, "\x00") // The hole begins in this chunk.
			}
			chunks = []Chunk{{stderr, output, position + int64(size)}}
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
