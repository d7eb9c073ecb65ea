//go:build !linux

package cluster

import "time"

// Delay needs Linux, as every cluster does.
func (h *Host) Delay(time.Duration) { NeedRoot(h.c.t) }
