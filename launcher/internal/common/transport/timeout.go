package transport

import (
	"context"
	"time"
)

type watchdogKey struct{}

// A watchdog ends one Dial when its host has been silent for too long. A nil watchdog does nothing.
type watchdog struct {
	timeout time.Duration
	timer   *time.Timer
}

// WithTimeout bounds one Dial as context.WithTimeoutCause would. But while the host is being given a
// copy of the agent, the time starts again whenever that makes progress. It does not run at all while
// the host waits for another, which has a time-out of its own.
func WithTimeout(ctx context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watchdog{timeout, time.AfterFunc(timeout, func() { cancel(cause) })}
	return context.WithValue(ctx, watchdogKey{}, w), func() {
		w.pause()
		cancel(nil)
	}
}

func watchdogOf(ctx context.Context) *watchdog {
	w, _ := ctx.Value(watchdogKey{}).(*watchdog)
	return w
}

// restart gives the host the whole time-out again.
func (w *watchdog) restart() { w.allow(0) }

// allow is restart for a host that may have good reason to be silent for that long.
func (w *watchdog) allow(silence time.Duration) {
	if w != nil {
		w.timer.Reset(max(w.timeout, silence))
	}
}

// pause stops the time until the next restart.
func (w *watchdog) pause() {
	if w != nil {
		w.timer.Stop()
	}
}
