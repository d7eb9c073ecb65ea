package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// This file is the hosts' side of a relay. A follower sends a span, and the source answers with
// those bytes of the files that it was sent, or hangs up.

const (
	// offerLasts is how long a source keeps a port open for a follower.
	offerLasts = 10 * time.Second
	// peerPatience is how long a follower waits for its connection, and for each part.
	peerPatience = 2 * time.Second
)

// A span is a place among an update's needed files, as in a Put.
type span struct{ Offset, Size int64 }

// A supply is the files that an update needs, and so all that its host can pass on.
type supply struct {
	// paths are those of the files, and ends the offsets at which they end.
	paths []string
	ends  []int64
	// arriving is where a file of a live tree is until it is whole.
	arriving string
}

func (u *update) supply() *supply {
	s := &supply{arriving: u.arriving()}
	var end int64
	for _, i := range u.need {
		end += u.want.entries[i].Size
		s.paths, s.ends = append(s.paths, u.path(u.want.entries[i])), append(s.ends, end)
	}
	return s
}

// offer opens a port that admits one follower and then closes, and returns its ticket.
func (s *supply) offer(ctx context.Context) (ticket string, _ error) {
	if s == nil {
		return "", errors.New("no files have been sent there")
	}
	port, err := transport.ListenForAgents()
	if err != nil {
		return "", err
	}
	go func() {
		waiting, cancel := context.WithTimeout(ctx, offerLasts)
		defer cancel()
		conn, err := port.Accept(waiting)
		port.Close()
		if err == nil {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			s.serve(conn)
			_ = conn.Close()
		}
	}()
	return port.Ticket(), nil
}

func (s *supply) serve(conn io.ReadWriter) {
	buffer := make([]byte, chunkSize)
	for {
		var want span
		err := binary.Read(conn, binary.BigEndian, &want)
		if err != nil || want.Offset < 0 || want.Size < 0 || want.Size > chunkSize || s.readAt(buffer[:want.Size], want.Offset) != nil {
			return
		}
		if _, err := conn.Write(buffer[:want.Size]); err != nil {
			return
		}
	}
}

// readAt reads bytes that have arrived. A rank may have changed them since, which the follower finds out.
func (s *supply) readAt(data []byte, offset int64) error {
	for len(data) > 0 {
		i, _ := slices.BinarySearch(s.ends, offset+1)
		if i == len(s.ends) || offset+1 < 0 {
			return io.ErrUnexpectedEOF
		}
		var start int64
		if i > 0 {
			start = s.ends[i-1]
		}
		file, err := s.open(i)
		if err != nil {
			return err
		}
		n, err := file.ReadAt(data[:min(int64(len(data)), s.ends[i]-offset)], offset-start)
		_ = file.Close()
		if err != nil {
			return err
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// open opens a file that has begun to arrive.
func (s *supply) open(i int) (*os.File, error) {
	file, err := openRegular(s.paths[i])
	if err == nil {
		return file, nil
	}
	// The file may move into place at any moment, and the next one then takes its name.
	partial, partialErr := openRegular(s.arriving)
	file, err = openRegular(s.paths[i])
	if err != nil {
		return partial, partialErr
	}
	if partialErr == nil {
		_ = partial.Close()
	}
	return file, nil
}

// A peer is a follower's connection to its source.
type peer struct {
	// mu is held while a part is being taken.
	mu   sync.Mutex
	conn io.ReadWriteCloser
}

func dialPeer(ctx context.Context, ticket string) (*peer, error) {
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	conn, err := transport.DialBack(ctx, ticket)
	if err != nil {
		return nil, errors.New("none of its addresses can be reached")
	}
	return &peer{conn: conn}, nil
}

// take returns the data of a Put that has only a Sum. After an error, all later calls fail at once.
func (p *peer) take(put Put) (Part, error) {
	if p == nil || put.Size < 0 || put.Size > chunkSize {
		return nil, errors.New("there is no such part to take")
	}
	data := Part(spareParts.Get().(*[chunkSize]byte)[:put.Size])
	p.mu.Lock()
	defer p.mu.Unlock()
	defer time.AfterFunc(peerPatience, p.close).Stop()
	err := binary.Write(p.conn, binary.BigEndian, span{put.Offset, put.Size})
	if err == nil {
		_, err = io.ReadFull(p.conn, data)
	}
	if err != nil {
		p.close()
		return nil, errors.New("it has stalled or hung up")
	}
	sum := sha256.Sum256(data)
	if !bytes.Equal(sum[:], put.Sum) {
		p.close()
		return nil, errors.New("its files have changed")
	}
	return data, nil
}

func (p *peer) close() {
	if p != nil {
		_ = p.conn.Close()
	}
}
