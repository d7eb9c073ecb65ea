package agent

import (
	"context"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// Work is something slow that a hook does for the launcher, such as starting a container.
// It goes on when the launcher stops waiting, so that the next call need not begin again.
// The zero value has done nothing.
type Work[R any] struct {
	mu     sync.Mutex
	last   *workRun[R]
	closed bool
}

type workRun[R any] struct {
	key    string
	cancel context.CancelFunc
	// done is closed when result and err are set.
	done   chan struct{}
	result R
	err    error
}

// Do returns the result of the latest run, if that had the same key and has not failed.
// Otherwise it cancels that run's context and begins another. While that goes on, the
// launcher is shown the latest line of its output.
func (w *Work[R]) Do(a *Agent, doing, key string, run func(context.Context, *tail.Pipe) (R, error)) (none R, _ error) {
	w.mu.Lock()
	last, closed := w.last, w.closed
	if !closed && (last == nil || last.key != key || last.failed()) {
		ctx, cancel := context.WithCancel(context.Background())
		next, output := &workRun[R]{key: key, cancel: cancel, done: make(chan struct{})}, tail.NewPipe()
		w.last = next
		go func() {
			defer close(next.done)
			last.end()
			defer a.showProgress(doing, output)()
			next.result, next.err = run(ctx, output)
		}()
	}
	current := w.last
	w.mu.Unlock()
	if closed {
		return none, errEnding
	}
	<-current.done
	return current.result, current.err
}

// Close cancels the latest run's context, and waits for that run to end.
func (w *Work[R]) Close() {
	w.mu.Lock()
	last := w.last
	w.closed = true
	w.mu.Unlock()
	last.end()
}

func (r *workRun[R]) failed() bool {
	select {
	case <-r.done:
		return r.err != nil
	default:
		return false
	}
}

func (r *workRun[R]) end() {
	if r != nil {
		r.cancel()
		<-r.done
	}
}

// showProgress sends the latest line twice a second if that has changed, and once more at stop.
func (a *Agent) showProgress(doing string, output *tail.Pipe) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		shown := ""
		for last := false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(time.Second / 2):
			}
			if line := output.Last(); line != shown {
				shown = line
				a.conn.Send(wire.Progress{Doing: doing, Printed: line})
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
