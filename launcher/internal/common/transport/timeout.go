package transport

import (
	"context"
	"time"
)

type extendKey struct{}

// WithTimeout bounds one Dial as context.WithTimeoutCause would. But the time doubles if the host waits
// for another's copy of the agent, so that a wait in vain does not use up the time for an upload.
func WithTimeout(ctx context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	deadline := time.Now().Add(timeout)
	timer := time.AfterFunc(timeout, func() { cancel(cause) })
	extend := func() time.Duration {
		timer.Reset(time.Until(deadline.Add(timeout)))
		return timeout
	}
	return context.WithValue(ctx, extendKey{}, extend), func() {
		timer.Stop()
		cancel(nil)
	}
}

// extendTimeout doubles the time that WithTimeout gave, however often it is called. It returns the
// time that a relay may take.
func extendTimeout(ctx context.Context) time.Duration {
	extend, ok := ctx.Value(extendKey{}).(func() time.Duration)
	if !ok {
		return time.Minute
	}
	return extend()
}
