package stdin

import (
	"os"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/queue"
)

// Writer is the agent's end. It fills a rank's pipe, and says how much the rank has read.
type Writer struct {
	// chunks are bounded by the Feeder's Window.
	chunks *queue.Queue[[]byte]

	stopped chan struct{}
	done    chan struct{}
	pipe    *os.File
}

// NewWriter returns a Writer that holds its input until Start.
func NewWriter() *Writer {
	return &Writer{chunks: queue.New[[]byte](), stopped: make(chan struct{}), done: make(chan struct{})}
}

// Put never waits. An empty chunk is the end of the input.
func (w *Writer) Put(chunk []byte) { w.chunks.Put(chunk) }

// Start writes to a pipe, which it then owns, and calls read as the rank reads more bytes.
func (w *Writer) Start(pipe *os.File, read func(n int)) {
	w.pipe = pipe
	go func() {
		defer close(w.done)
		defer func() { _ = pipe.Close() }()
		w.write(read)
	}()
}

// Stop must follow Start, once the rank has exited. It returns after the last call of read.
func (w *Writer) Stop() {
	close(w.stopped)
	_ = w.pipe.SetWriteDeadline(time.Unix(1, 0)) // It may be closed already.
	<-w.done
}

// write returns only once the pipe is empty, since the rank's reads cannot be counted after it is
// closed. The kernel does not say when a pipe has become empty, so write polls at growing
// intervals.
func (w *Writer) write(read func(n int)) {
	const soonest, latest = 50 * time.Microsecond, 250 * time.Millisecond
	inPipe, pause, ended := 0, soonest, false
	count := func() {
		left := 0
		_ = proctree.WithDescriptor(w.pipe, func(fd int) { left = proctree.Unread(fd) })
		if left < inPipe {
			read(inPipe - left)
			inPipe, pause = left, soonest
		}
	}
	defer count()
	for !ended || inPipe > 0 {
		var again <-chan time.Time
		if inPipe > 0 {
			again = time.After(pause)
		}
		select {
		case <-w.stopped:
			return
		case <-again:
			pause = min(2*pause, latest)
			count()
		case <-w.chunks.Ready():
			for _, chunk := range w.chunks.Take() {
				n, err := w.pipe.Write(chunk)
				inPipe, ended = inPipe+n, ended || len(chunk) == 0
				if err != nil {
					return
				}
				count()
			}
		}
	}
}
