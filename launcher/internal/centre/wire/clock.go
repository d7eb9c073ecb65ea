package wire

import (
	"math"
	"sync"
	"time"
)

// clock relates the other side's monotonic clock to ours, so that failures on
// different hosts can be put in order whatever their wall clocks say.
//
// A frame's lag is the time of its arrival less that of its sending, each read
// from its own clock. The least lag seen is the clocks' offset plus the link's
// latency, and the other side's least lag is that latency minus the offset.
type clock struct {
	mu      sync.Mutex
	epoch   time.Time
	lag     time.Duration
	updated time.Duration
}

const (
	unknownLag = time.Duration(math.MaxInt64)
	// Quartz clocks drift apart by less than one part in this many.
	drift = 5000
)

func newClock() *clock { return &clock{epoch: time.Now(), lag: unknownLag} }

func (c *clock) stamp() (now, lag time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.epoch), c.lag
}

// place returns when a frame that has just arrived was sent.
func (c *clock) place(sent, theirLag time.Duration) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch.Add(c.observe(time.Since(c.epoch), sent, theirLag))
}

func (c *clock) observe(now, sent, theirLag time.Duration) time.Duration {
	if c.lag != unknownLag {
		c.lag += (now - c.updated) / drift
	}
	c.lag, c.updated = min(c.lag, now-sent), now
	if theirLag == unknownLag {
		return sent + c.lag
	}
	return min(now, sent+(c.lag-theirLag)/2)
}
