package preload

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// Pool is one host's waiting Pythons. Its zero value is empty. One goroutine at a
// time may call Start and Refill, and any may call PIDs.
type Pool struct {
	// wanted are the ranks that have started since the last Refill.
	wanted []*python

	mu sync.Mutex
	// waiting are by local rank.
	waiting map[int]*python
}

// A python is a process that waits to become the next attempt's rank with this spec and slot.
type python struct {
	spec   proctree.Spec
	slot   hostfile.Slot
	pid    int
	socket *os.File
	// ended is closed when the process has exited, and status is set by then.
	ended  chan struct{}
	status proctree.Status
}

func (w *python) alive() bool { return !fleet.IsClosed(w.ended) }

// PIDs lists the Pythons that are waiting.
func (p *Pool) PIDs() (pids []int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.waiting {
		if w.alive() {
			pids = append(pids, w.pid)
		}
	}
	return pids
}

// Start starts a rank as tree.Start does, in a waiting Python if one fits. Libraries
// size their threads at import, so it must have the same share of the host.
func (p *Pool) Start(tree agent.Processes, slot hostfile.Slot, spec proctree.Spec, exited func(proctree.Status)) (pid int, err error) {
	p.wanted = append(p.wanted, &python{spec: spec, slot: slot})
	p.mu.Lock()
	w := p.waiting[slot.LocalRank]
	delete(p.waiting, slot.LocalRank)
	p.mu.Unlock()
	if w == nil {
		return tree.Start(spec, exited)
	}
	if w.slot.LocalSize != slot.LocalSize || w.spec.Path != spec.Path || !slices.Equal(w.spec.CPUs, spec.CPUs) || !w.alive() || w.handOver(spec) != nil {
		w.discard(tree)
		return tree.Start(spec, exited)
	}
	go func() {
		<-w.ended
		_ = w.socket.Close()
		exited(w.status)
	}()
	return w.pid, nil
}

// Refill has a Python wait for each rank that has started since the last call, and
// for no other. After an error, the ranks that have no waiting Python start as usual.
func (p *Pool) Refill(tree agent.Processes, modules []string) (err error) {
	waiting := map[int]*python{}
	for _, w := range p.wanted {
		err = w.start(tree, modules)
		if err != nil {
			break
		}
		waiting[w.slot.LocalRank] = w
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.waiting {
		w.discard(tree)
	}
	p.waiting, p.wanted = waiting, nil
	return err
}

func (w *python) discard(tree agent.Processes) {
	_ = w.socket.Close()
	if w.alive() {
		tree.Signal(-w.pid, syscall.SIGKILL)
	}
}

// ofOneAttempt picks out the variables by which a process joins a running attempt.
// A waiting Python lacks them, so that an import can neither do that nor keep them.
func ofOneAttempt(entry string) bool {
	return slices.ContainsFunc([]string{"PMI_", "PMIX_", "MASTER_", "HOROVOD_GLOO_RENDEZVOUS_", "GORUN_RESTART_COUNT=", "TORCHELASTIC_RESTART_COUNT=", "TF_CONFIG="},
		func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
}

func (w *python) start(tree agent.Processes, modules []string) error {
	c, err := parse(w.spec.Args)
	if err != nil {
		return err
	}
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		return err
	}
	w.socket, w.ended = ours, make(chan struct{})
	w.spec.Env, w.spec.Files = slices.DeleteFunc(slices.Clone(w.spec.Env), ofOneAttempt), []*os.File{theirs}
	defer func() {
		for _, f := range w.spec.Files {
			_ = f.Close() // the child has its own copies
		}
		if w.pid == 0 {
			_ = ours.Close()
		}
	}()
	for range 2 {
		// What the imports print is kept here until there is a rank to print it.
		output, err := os.CreateTemp("", "gorun-")
		if err != nil {
			return err
		}
		w.spec.Files = append(w.spec.Files, output)
		_ = os.Remove(output.Name())
	}
	var source string
	w.spec.Args, source = c.waiter(modules)
	if _, err := ours.WriteString(source); err != nil {
		return err
	}
	w.pid, err = tree.Start(w.spec, func(status proctree.Status) {
		w.status = status
		close(w.ended)
	})
	return err
}

// handOver sends the message that wait.py describes. It does not wait, as the
// Python may still be importing.
func (w *python) handOver(spec proctree.Spec) error {
	var numbers []string
	var fds []int
	for number, f := range spec.Files {
		if f != nil {
			numbers, fds = append(numbers, strconv.Itoa(number)), append(fds, int(f.Fd()))
		}
	}
	fields := slices.Concat([]string{strings.Join(numbers, " "), spec.Dir, strconv.Itoa(len(spec.Args))}, spec.Args)
	// Only changes are sent, so that what the imports have set stays.
	change := environ.Diff(environ.From(w.spec.Env), environ.From(spec.Env))
	message := []byte(strings.Join(slices.Concat(fields, change.Set, change.Unset), "\x00") + "\x00")
	var err error
	controlErr := proctree.WithDescriptor(w.socket, func(fd int) {
		var n int
		n, err = syscall.SendmsgN(fd, message, syscall.UnixRights(fds...), nil, 0)
		if err == nil && n < len(message) {
			err = fmt.Errorf("the socket took %d of %d bytes", n, len(message))
		} else if err == nil {
			err = syscall.Shutdown(fd, syscall.SHUT_WR)
		}
	})
	return errors.Join(controlErr, err)
}
