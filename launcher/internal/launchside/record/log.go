package record

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// A log is a row of chunks: a byte that marks the stream, a length of
// four bytes, and that much data. A chunk's position is the number of bytes before
// it, and never changes, so a reader that comes back misses nothing and repeats
// nothing. The row is cut into files, each named for the position of its first chunk.
const (
	headerSize = 5
	maxChunk   = 1 << 20
	// The last maxFiles files are kept, of at most fileSize each.
	fileSize = 16 << 20
	maxFiles = 8
)

// A Log is the directory of a job's output.
type Log string

// Log returns the place of a job's output.
func (s Store) Log(id string) Log { return Log(s.path(id + logSuffix)) }

// Gap returns the chunk that stands for output that is no longer kept.
func Gap(next int64) Chunk {
	return note("gorun: older output is no longer kept; --output-filename keeps all of a job's\n", next)
}

func (l Log) file(start int64) string { return filepath.Join(string(l), fmt.Sprintf("%016d", start)) }

// span returns where each file starts, and where the last one ends.
func (l Log) span() (starts []int64, end int64, err error) {
	entries, err := os.ReadDir(string(l))
	for _, entry := range entries {
		start, notOurs := strconv.ParseInt(entry.Name(), 10, 64)
		if info, gone := entry.Info(); notOurs == nil && gone == nil {
			starts, end = append(starts, start), start+info.Size()
		}
	}
	return starts, end, err
}

// Remove deletes what it can of the log.
func (l Log) Remove() { _ = os.RemoveAll(string(l)) }

// Size returns how many bytes the log has.
func (l Log) Size() int64 {
	if starts, end, _ := l.span(); starts != nil {
		return end - starts[0]
	}
	return 0
}

// Read passes on the whole chunks from a position on, and returns the position after
// them. If last is above 0, it leaves out all but about that many bytes at the end.
func (l Log) Read(from, last int64, emit func(Chunk) error) (int64, error) {
	starts, end, err := l.span()
	if err != nil {
		return from, err
	}
	var floor int64
	if last > 0 {
		floor = end - last
	}
	emitTail := func(c Chunk) error {
		if c.Next < floor || c.Next == floor && floor > 0 {
			return nil
		}
		return emit(c)
	}
	follows := false
	for i, start := range starts {
		if i+1 < len(starts) && starts[i+1] <= max(from, floor) {
			continue
		}
		data, err := readFrom(l.file(start), max(from-start, 0))
		if errors.Is(err, fs.ErrNotExist) {
			follows = false
			continue // The writer has just dropped it.
		}
		switch {
		case err != nil || start <= max(from, floor):
		case follows: // The file before this one has lost its end.
			err = emit(note(holeNote, start))
		default:
			err = emit(Gap(start))
		}
		if err != nil {
			return from, err
		}
		from, err = readChunks(data, max(from, start), emitTail)
		if err != nil {
			return from, err
		}
		follows = true
	}
	return from, nil
}

func readFrom(path string, offset int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.NewSectionReader(f, offset, fileSize))
}

// A LogWriter adds to a log. It is safe for concurrent use.
type LogWriter struct {
	log Log

	mu   sync.Mutex
	file *os.File
	// starts are those of the files that are kept, and end is the next chunk's position.
	starts []int64
	end    int64
	// lost is why output could not be kept, until the log has a note of that.
	lost error
}

// Create starts the log.
func (l Log) Create() (*LogWriter, error) {
	if err := os.Mkdir(string(l), 0o700); err != nil {
		return nil, err
	}
	w := &LogWriter{log: l}
	return w, w.nextFile()
}

// Put never fails. What a full disk has cost is noted in the log once there is room.
func (w *LogWriter) Put(c Chunk) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.noteLoss() {
		w.put(c)
	}
}

// noteLoss reports whether the log now accounts for all that came before.
func (w *LogWriter) noteLoss() bool {
	if why := w.lost; why != nil {
		w.lost = nil
		w.put(note(fmt.Sprintf("gorun: warning: some output is missing here, as it could not be kept: %v\n", why), 0))
	}
	return w.lost == nil
}

// put writes one chunk, or sets lost.
func (w *LogWriter) put(c Chunk) {
	chunk := c.appendTo(nil)
	if w.offset()+int64(len(chunk)) > fileSize {
		if err := w.nextFile(); err != nil {
			w.lost = err
			return
		}
	}
	if _, err := w.file.WriteAt(chunk, w.offset()); err != nil {
		_ = w.file.Truncate(w.offset()) // The next chunk must start where this one did.
		w.lost = err
		return
	}
	w.end += int64(len(chunk))
}

func (w *LogWriter) offset() int64 { return w.end - w.starts[len(w.starts)-1] }

func (w *LogWriter) nextFile() error {
	if len(w.starts) == maxFiles {
		_ = os.Remove(w.log.file(w.starts[0]))
		w.starts = w.starts[1:]
	}
	file, err := os.OpenFile(w.log.file(w.end), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if w.file != nil {
		if err := w.file.Close(); err != nil {
			w.lost = err
		}
	}
	w.file, w.starts = file, append(w.starts, w.end)
	return nil
}

// Sync lets other machines see what has been added, and reports whether that is all.
// A file server may say only now that earlier writes have failed.
func (w *LogWriter) Sync() (whole bool) {
	w.mu.Lock()
	whole, file := w.noteLoss(), w.file
	w.mu.Unlock()
	err := file.Sync()
	if err == nil || errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return whole
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lost = err
	return false
}

// Close ends the writing.
func (w *LogWriter) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.file.Close()
}
