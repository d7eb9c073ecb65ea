package cluster

import (
	"io"

	"github.com/gorun/gorun/launcher/internal/tty"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// input passes standard input to one rank at a time.
type input struct {
	from io.Reader
	// chunks outlives generations, as a read cannot be taken back.
	chunks <-chan []byte
	// untaken has been sent, and has not reached a rank's pipe. An empty chunk is the
	// end of the input, and stays for every generation.
	untaken [][]byte
}

// feed sends input to a rank, several chunks at a time for the sake of a slow link.
// It begins with what the last generation did not take.
func (in *input) feed(r *rank) (stop func()) {
	if in.chunks == nil {
		if user := tty.Of(in.from); user != nil {
			in.from = user
		}
		in.chunks = readChunks(in.from)
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	send := func(chunk []byte) { r.host.Send(wire.Input{ID: r.source.ID, Data: chunk}) }
	go func() {
		defer close(stopped)
		for _, chunk := range in.untaken {
			send(chunk)
		}
		for {
			chunks, n := in.chunks, len(in.untaken)
			if n == wire.InputWindow || n > 0 && in.untaken[n-1] == nil {
				chunks = nil
			}
			select {
			case chunk := <-chunks:
				in.untaken = append(in.untaken, chunk)
				send(chunk)
			case <-r.inputTaken:
				in.untaken = in.untaken[min(1, n):]
			case <-stopping:
				in.untaken = in.untaken[min(len(r.inputTaken), n):]
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func readChunks(r io.Reader) <-chan []byte {
	chunks := make(chan []byte)
	go func() {
		defer close(chunks)
		for {
			chunk := make([]byte, 64<<10)
			n, err := r.Read(chunk)
			if n > 0 {
				chunks <- chunk[:n]
			}
			if err != nil {
				return
			}
		}
	}()
	return chunks
}
