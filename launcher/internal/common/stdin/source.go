// Package stdin carries gorun's standard input to a rank, and takes from that input only
// what the rank has read. The rest is there for the next attempt, or for whatever runs
// after gorun, as in a shell's "while read" loop.
//
// The launcher looks ahead in its input without taking anything, and sends what it sees.
// The agent says how much the rank has read, and only that much is then taken.
package stdin

import (
	"context"
	"io"
	"math"
	"os"
)

// chunkSize is the most that one message carries.
const chunkSize = 64 << 10

// A source is an input in which one can look ahead.
type source interface {
	// look waits for the bytes that follow all those that it has returned before.
	look(ctx context.Context) ([]byte, error)
	// take removes the first n of those from the input.
	take(n int)
	// headOnly says that look works only once all that it returned has been taken.
	headOnly() bool
}

func open(r io.Reader) source {
	file, ok := r.(*os.File)
	if !ok {
		return stream{r}
	}
	info, err := file.Stat()
	if err != nil {
		return stream{r}
	}
	if !info.Mode().IsRegular() {
		return openSpecial(file, info.Mode())
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return stream{r}
	}
	return regularFile{stream{io.NewSectionReader(file, offset, math.MaxInt64-offset)}, file}
}

// regularFile reads by position, so that the offset which it shares with the shell moves
// only as the rank reads.
type regularFile struct {
	stream
	file *os.File
}

func (f regularFile) take(n int) { _, _ = f.file.Seek(int64(n), io.SeekCurrent) }

// stream is an input in which one cannot look ahead, such as a terminal. So look consumes the
// bytes, and take does nothing.
type stream struct{ io.Reader }

func (s stream) look(context.Context) ([]byte, error) {
	chunk := make([]byte, chunkSize)
	n, err := s.Read(chunk)
	return chunk[:n], err
}

func (stream) take(int)       {}
func (stream) headOnly() bool { return false }
