package transport

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Greeting is the first thing that an agent writes. The newline in front ends
// whatever a shell's start-up files left unfinished.
const Greeting = "\nGORUN-AGENT\n"

// stderrBegins is a line that a shell prints on stderr as it becomes the agent. What start-up
// files printed before it explains no later failure.
const stderrBegins = "GORUN-STDERR"

const (
	// maxChatter bounds what may precede a marker such as the greeting.
	maxChatter = 1 << 20
	tailSize   = 4 << 10
	// lastWordsWait is how long stderr may lag behind the end of stdout.
	lastWordsWait = 500 * time.Millisecond
)

var (
	errChatter = errors.New("it printed over 1 MiB of other text")
	errEnded   = errors.New("it ended")
)

// Stream is the connection to one agent. Close interrupts Read and Write, never
// blocks for long and leaves no process on this machine.
type Stream interface {
	io.ReadWriteCloser
	Route() Route
	// Stderr returns the last of what the far end, or ssh, printed there.
	Stderr() string
}

// Route says how a host is reached.
type Route struct {
	Via, User, Address string
	Port               int
}

// These are the values of Route.Via.
const (
	ViaLocal    = "local"
	ViaBuiltin  = "built-in ssh"
	ViaSystem   = "system ssh"
	ViaRsh      = "rsh"
	ViaDialBack = "dial-back"
)

// stream is the Stream of every transport.
type stream struct {
	io.Writer
	out     *bufio.Reader
	route   Route
	close   func()
	ended   atomic.Bool   // out has returned an error
	drained chan struct{} // stderr has ended
	status  int           // of a process at the far end, once close has returned

	mu   sync.Mutex
	tail []byte
}

func newStream(route Route, stdin io.Writer, stdout, stderr io.Reader, hangUp func()) *stream {
	s := &stream{
		Writer:  stdin,
		out:     bufio.NewReaderSize(stdout, 512),
		route:   route,
		close:   sync.OnceFunc(hangUp),
		drained: make(chan struct{}),
	}
	go s.keepTail(stderr)
	return s
}

func (s *stream) keepTail(stderr io.Reader) {
	defer close(s.drained)
	buf := make([]byte, 1024)
	for {
		n, err := stderr.Read(buf)
		s.mu.Lock()
		s.tail = append(s.tail, buf[:n]...)
		s.tail = s.tail[max(0, len(s.tail)-tailSize):]
		s.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.out.Read(p)
	if err != nil {
		s.ended.Store(true)
	}
	return n, err
}

func (s *stream) Close() error {
	s.close()
	return nil
}

func (s *stream) Route() Route { return s.route }

func (s *stream) Stderr() string {
	if s.ended.Load() {
		select {
		case <-s.drained:
		case <-time.After(lastWordsWait):
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	text := strings.ReplaceAll(string(s.tail), "\r", "")
	if _, agents, found := strings.Cut(text, stderrBegins+"\n"); found {
		text = agents
	}
	return strings.TrimSpace(text)
}

// readUntil consumes the output up to and including marker, and returns what
// came before it, or before the error.
func (s *stream) readUntil(marker string) (string, error) {
	var text []byte
	for len(text) <= maxChatter {
		line, err := s.out.ReadSlice('\n')
		text = append(text, line...)
		if before, found := bytes.CutSuffix(text, []byte(marker)); found {
			return string(before), nil
		}
		if err != nil && err != bufio.ErrBufferFull {
			s.ended.Store(true)
			return string(text), err
		}
	}
	return "", errChatter
}

// abandon closes a stream whose far end did not answer as it should, and says
// why as well as can be told from stdout, stderr and the error of the read.
func (s *stream) abandon(ctx context.Context, stdout string, err error) error {
	said := lastWords(stdout + "\n" + s.Stderr())
	if ctx.Err() != nil {
		err = errNoAnswer
	} else if err != errChatter {
		err = errEnded
	}
	s.close()
	if said == "" || err == errChatter {
		return err
	}
	return fmt.Errorf("%w, after printing: %s", err, said)
}
