package fleet

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// arrivals are the hosts that are being reached together. It is safe for concurrent use.
type arrivals struct {
	hosts []hostfile.Host

	mu sync.Mutex
	// agents are by index in hosts, and nil until they answer. Any further agents are on hosts that a
	// scheduler chose.
	agents []*Host
	// pending says what each host that is still awaited was last found doing.
	pending  map[int]string
	failures map[int]error
	// giveUp, if set, runs after a failure, once nothing else has happened for
	// failureWindow. Later failures are caused by giveUp itself, and are not recorded.
	giveUp func()
	timer  *time.Timer
	gaveUp bool
}

func newArrivals(hosts []hostfile.Host) *arrivals {
	a := &arrivals{hosts: hosts, failures: map[int]error{}}
	a.reset("")
	return a
}

// reset awaits every host again.
func (a *arrivals) reset(why string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.agents, a.pending = make([]*Host, len(a.hosts)), map[int]string{}
	for i := range a.hosts {
		a.pending[i] = why
	}
}

// note says what a host, or for -1 every host, is waiting for.
func (a *arrivals) note(i int, why string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, pending := a.pending[i]; pending {
		a.pending[i] = why
	} else if i < 0 {
		for i := range a.pending {
			a.pending[i] = why
		}
	}
}

// arrive takes the agent of the i-th host or, for -1, of one more.
func (a *arrivals) arrive(i int, h *Host) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i < 0 {
		a.agents = append(a.agents, h)
		return
	}
	a.agents[i] = h
	a.settle(i)
}

func (a *arrivals) fail(i int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.gaveUp {
		a.failures[i] = err
		a.settle(i)
	}
}

func (a *arrivals) settle(i int) {
	delete(a.pending, i)
	switch {
	case a.giveUp == nil || len(a.failures) == 0:
	case a.timer != nil:
		a.timer.Reset(failureWindow)
	default:
		a.timer = time.AfterFunc(failureWindow, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.gaveUp = true
			a.giveUp()
		})
	}
}

func (a *arrivals) awaits(i int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, pending := a.pending[i]
	return pending
}

func (a *arrivals) complete() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.pending) == 0
}

// describe names the hosts that have yet to answer.
func (a *arrivals) describe() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	var names []string
	why := ""
	for _, i := range slices.Sorted(maps.Keys(a.pending)) {
		names = append(names, a.hosts[i].Name)
		if why == "" && a.pending[i] != "" {
			why = ": " + a.pending[i]
		}
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf("%s (%d of %d hosts)%s", hostfile.Fold(names), len(names), len(a.hosts), why)
}

// result returns the agents and the failures, by index in hosts.
func (a *arrivals) result() ([]*Host, map[int]error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.agents), maps.Clone(a.failures)
}

func (a *arrivals) arrived() []*Host {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.agents), func(h *Host) bool { return h == nil })
}
