// Package admit serves a listener that anybody can reach, but that is meant only for the
// holders of a secret. It has the one accept loop of all such ports, and their TLS.
package admit

import (
	"container/list"
	"errors"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// These are values for Serve's maxUnproven.
const (
	// Few suits a port whose rightful callers come a few at a time, or try again.
	Few = 256
	// Many suits one that all of a job's hosts call at the same moment, and only once.
	Many = math.MaxInt
)

// A Handler serves one caller, and owns conn. It calls proven once the caller has shown the
// secret. If that returns false, the connection has been closed, and the handler must give up.
type Handler func(conn net.Conn, proven func() bool)

// Serve runs handle on a goroutine of its own for each caller, until listener is closed.
// It then hangs up on the callers that are still unproven, and returns.
//
// At most maxUnproven callers are unproven at a time, and they never take more than half
// of the process's descriptors. The oldest is dropped to make room for a new one. So
// callers that stay silent can neither lock the owner out nor starve the job.
func Serve(listener net.Listener, maxUnproven int, handle Handler) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		maxUnproven = int(min(uint64(maxUnproven), limit.Cur/2))
	}
	var waiting unproven
	defer waiting.trim(0)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // The process is out of descriptors, for now.
			continue
		}
		leave := waiting.add(conn)
		waiting.trim(maxUnproven)
		go func() {
			defer leave()
			handle(conn, leave)
		}()
	}
}

// unproven holds connections, the oldest first.
type unproven struct {
	mu    sync.Mutex
	conns list.List
}

// add returns a function that takes conn out, and reports whether it was still there.
func (u *unproven) add(conn net.Conn) (leave func() bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	entry := u.conns.PushBack(conn)
	return func() bool {
		u.mu.Lock()
		defer u.mu.Unlock()
		before := u.conns.Len()
		u.conns.Remove(entry)
		return u.conns.Len() < before
	}
}

// trim closes the oldest connections until at most keep are left.
func (u *unproven) trim(keep int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.conns.Len() > keep {
		_ = u.conns.Remove(u.conns.Front()).(net.Conn).Close()
	}
}
