package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/queue"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// ErrGone is the outcome of a call to an agent whose connection has ended.
var ErrGone = errors.New("the connection to its agent ended")

// Agent is a connection to one agent. It is safe for concurrent use.
type Agent struct {
	wire.Hello
	Route transport.Route

	stream transport.Stream
	conn   *wire.Conn
	// beacon is nil until the agent has offered one.
	beacon atomic.Pointer[wire.Beacon]

	mu       sync.Mutex
	lastCall uint32
	calls    map[uint32]chan any
}

// Greet waits for the agent at the far end of stream, which it then owns.
func Greet(ctx context.Context, stream transport.Stream) (*Agent, error) {
	a := &Agent{Route: stream.Route(), stream: stream, conn: wire.NewConn(stream), calls: map[uint32]chan any{}}
	defer context.AfterFunc(ctx, func() { a.conn.Fail(errors.New("no answer")) })()
	frame, err := a.conn.Receive()
	a.Hello, _ = frame.Message.(wire.Hello)
	remedy := ""
	if err == nil && a.Mismatch() != nil {
		err, remedy = a.Mismatch(), "install the same version of gorun there"
	}
	if err != nil {
		a.conn.Fail(err)
		return nil, &transport.DialError{Route: a.Route, Step: "greeting gorun's agent", Err: err, Remedy: remedy}
	}
	return a, nil
}

// Handler receives what an agent says unasked.
type Handler struct {
	// Output must not wait for the console. It returns the part that may wait as show, which may be nil.
	// Each show is called later, in order, and slow ones eventually block the agent's ranks.
	Output func(wire.Output) (show func())
	// Message must not wait for the console either. An error from it ends the connection.
	Message func(wire.Frame) error
	// Gone is called after the last Message. Why can follow the host's name in a sentence.
	Gone func(why string, silent bool)
	// Drained is called after Gone and the last show.
	Drained func()
}

// Serve starts the heartbeats, and calls h until the connection has ended.
func (a *Agent) Serve(settings wire.Settings, h Handler) {
	settings.Beacon = a.Route.Address != ""
	a.conn.Send(settings)
	go a.conn.KeepAlive(settings, func() bool {
		beacon := a.beacon.Load()
		return beacon != nil && beacon.Call(a.Route.Address, settings.Timeout/50)
	})
	outputs, gone := queue.New[chunk](), make(chan struct{})
	go func() {
		a.receive(outputs, h)
		h.Gone(a.explain(settings.Timeout), errors.Is(a.conn.Err(), wire.ErrSilent))
		close(gone)
	}()
	go func() {
		a.pump(outputs, gone, settings.Window)
		h.Drained()
	}()
}

// chunk is output that waits to be shown. The window bounds their queue.
type chunk struct {
	bytes int
	show  func()
}

func (a *Agent) receive(outputs *queue.Queue[chunk], h Handler) {
	for {
		frame, err := a.conn.Receive()
		if err != nil {
			return
		}
		if output, ok := frame.Message.(wire.Output); ok {
			outputs.Put(chunk{len(output.Data), h.Output(output)})
		} else if beacon, ok := frame.Message.(wire.Beacon); ok {
			a.beacon.Store(&beacon)
		} else if frame.Call != 0 {
			a.mu.Lock()
			if reply := a.calls[frame.Call]; reply != nil {
				reply <- frame.Message
				delete(a.calls, frame.Call)
			}
			a.mu.Unlock()
		} else if err := h.Message(frame); err != nil {
			a.conn.Fail(err)
		}
	}
}

// pump gives credit for output once it has been passed on, in portions large
// enough that a job which prints little causes no traffic.
func (a *Agent) pump(outputs *queue.Queue[chunk], gone <-chan struct{}, window int) {
	owed := 0
	for last := false; !last; {
		select {
		case <-outputs.Ready():
		case <-gone:
			last = true
		}
		for _, output := range outputs.Take() {
			if output.show != nil {
				output.show()
			}
			owed += output.bytes
			if owed >= window/4 {
				a.conn.Send(wire.Credit{Bytes: owed})
				owed = 0
			}
		}
	}
}

func (a *Agent) explain(timeout time.Duration) string {
	err := a.conn.Err()
	if errors.Is(err, wire.ErrSilent) {
		return fmt.Sprintf("was silent for %v (--host-timeout)", timeout)
	}
	lines := strings.Split(a.stream.Stderr(), "\n")
	if said := strings.TrimPrefix(lines[len(lines)-1], "gorun: "); said != "" {
		return "closed the connection: " + said
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "closed the connection: it went down, or gorun's agent there was killed"
	}
	return fmt.Sprintf("broke the connection: %v", err)
}

// Send queues a message, and never blocks.
func (a *Agent) Send(message any) { a.conn.Send(message) }

// HangUp drops the connection, upon which the agent ends all that it started.
func (a *Agent) HangUp() { a.conn.Fail(io.EOF) }

// Call sends a request and waits for its reply, of type R.
func Call[R any](ctx context.Context, a *Agent, request any) (none R, _ error) {
	replies := make(chan any, 1)
	a.mu.Lock()
	a.lastCall++
	a.calls[a.lastCall] = replies
	a.conn.SendCall(a.lastCall, request)
	call := a.lastCall
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.calls, call)
	}()
	select {
	case <-ctx.Done():
		return none, context.Cause(ctx)
	case <-a.conn.Closed():
		return none, ErrGone
	case message := <-replies:
		if failed, ok := message.(wire.Reply); ok && failed.Error != "" {
			return none, errors.New(failed.Error)
		}
		if reply, ok := message.(R); ok {
			return reply, nil
		}
		return none, fmt.Errorf("the agent answered %T with %T", request, message)
	}
}

// Window shares the launcher's memory for output among a job's hosts.
func Window(hosts int) int {
	const total, least, most = 32 << 20, 16 << 10, 1 << 20
	return min(max(total/max(hosts, 1), least), most)
}
