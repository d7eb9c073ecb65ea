package pmi

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// drainTime bounds the wait for an exited rank's last words, when a child of
// the rank keeps its socket open.
const drainTime = 250 * time.Millisecond

// Server is the agent's half. It is safe for concurrent use.
type Server struct {
	// Aborting, if set before Serve, is called before a rank's MPI_Abort is passed on.
	Aborting func(rank int)
	// AtBarrier, if set before Serve, is called before a rank joins a barrier.
	AtBarrier func()

	name string
	size int
	send func([]byte)

	sessions lazy.Map[int, *session]

	mu       sync.Mutex
	keys     map[string]string
	released chan struct{} // closed at the end of the current barrier
}

// NewServer returns the server for one host of a job of size ranks. The mapping
// comes from Hub.Mapping, and send, which must not block, leads to the hub.
func NewServer(jobID, mapping string, size int, send func([]byte)) *Server {
	s := &Server{
		// MPICH names its shared memory after the key space.
		name:     fmt.Sprintf("kvs_%.*s", maxName-len("kvs_")-1, jobID),
		size:     size,
		send:     send,
		keys:     map[string]string{},
		released: make(chan struct{}),
	}
	if mapping != "" {
		s.keys[mappingKey] = mapping
	}
	return s
}

// Receive takes one message from the hub.
func (s *Server) Receive(message []byte) error {
	if len(message) == 0 {
		return errors.New("empty PMI message")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch message[0] {
	case msgKeys:
		for line := range strings.Lines(string(message[1:])) {
			key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			s.keys[key] = value
		}
	case msgRelease:
		close(s.released)
		s.released = make(chan struct{})
	default:
		return fmt.Errorf("PMI message of unknown kind %q", message[0])
	}
	return nil
}

// Serve answers a rank until it hangs up, and closes conn.
func (s *Server) Serve(rank int, conn io.ReadWriteCloser) {
	c := s.session(rank)
	defer close(c.drained)
	err := c.converse(conn)
	// A program that never began PMI may write to the descriptor by accident.
	if err != nil && c.inMPI.Load() {
		c.tell(msgAbort, "1 "+err.Error())
	}
	_ = conn.Close() // Nothing is buffered.
}

// Exited reports that a rank's process has ended. It blocks for a moment at
// most, and only if the rank ended between MPI_Init and MPI_Finalize.
func (s *Server) Exited(rank int) {
	c := s.session(rank)
	close(c.exited)
	if c.inMPI.Load() && s.size > 1 {
		// The rank may have sent an abort, which is the better explanation.
		interrupt.Await(c.drained, drainTime)
		// Its peers would wait for it inside MPI, where no barrier shows them.
		c.tell(msgAbort, "1 exited without calling MPI_Finalize")
	}
	c.tell(msgExit, "")
}

func (s *Server) session(rank int) *session {
	return s.sessions.Get(rank, func() *session {
		return &session{server: s, rank: rank, exited: make(chan struct{}), drained: make(chan struct{})}
	})
}

func (s *Server) put(key, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys[key] = value
}

func (s *Server) get(key string) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, ok := s.keys[key]
	return value, ok
}

func (s *Server) barrier() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.released
}
