// Package interrupt cuts a wait short, at a signal before the job runs or at a time limit.
package interrupt

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// Context returns a context that ends with the first signal that would stop a job, other
// than the ignored ones. Stop ends it too, and returns that signal, or 0. The end of the
// parent counts as TERM.
func Context(parent context.Context, signals <-chan os.Signal, ignored ...syscall.Signal) (_ context.Context, stop func() syscall.Signal) {
	ctx, cancel := context.WithCancel(parent)
	received := make(chan syscall.Signal, 1)
	go func() {
		defer close(received)
		defer cancel()
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case s := <-signals:
				if sig, _ := s.(syscall.Signal); !proctree.ForRanks(sig) && !slices.Contains(ignored, sig) {
					received <- sig
					return
				}
			}
		}
	}()
	return ctx, sync.OnceValue(func() syscall.Signal {
		cancel()
		sig := <-received
		if sig == 0 && parent.Err() != nil {
			return syscall.SIGTERM
		}
		return sig
	})
}

// Unless returns the error of do, or a Stopped as soon as a signal comes. It does not then
// wait for do, which may be stuck on a file server, so the caller must not use its results.
func Unless(ctx context.Context, signals <-chan os.Signal, do func(context.Context) error) (err error) {
	ctx, stop := Context(ctx, signals)
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	if sig := stop(); sig != 0 {
		return Stopped(sig)
	}
	return err
}

// After runs work, and reports whether it has finished within the limit. Work that takes
// longer, as on a file server that hangs, goes on in the background.
func After(limit time.Duration, work func()) (finished bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return Await(done, limit)
}

// Await reports whether done was closed within the limit.
func Await(done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// Sleep reports whether the whole pause has passed before ctx ended.
func Sleep(ctx context.Context, pause time.Duration) bool { return !Await(ctx.Done(), pause) }

// Stopped is the error of work that this signal has cut short.
type Stopped syscall.Signal

func (s Stopped) Error() string {
	return "stopped by " + proctree.SignalName(syscall.Signal(s)) + " before anything had started"
}

// Status returns the exit status for an error: 128 plus the signal if it is a Stopped, and the
// given status if not.
func Status(err error, otherwise int) int {
	if s, ok := errors.AsType[Stopped](err); ok {
		return 128 + int(s)
	}
	return otherwise
}
