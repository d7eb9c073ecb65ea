package agent

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"syscall"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// Hook is the agent's side of a capability. Any field may be nil. Hooks are asked in
// order, and before the agent itself.
type Hook struct {
	// Intercept sees each message before the hook's own Handlers, and reports whether it
	// has taken it. It must not wait.
	Intercept func(wire.Frame) bool
	Handlers  []Handler
	// GuardSignalled hears of a signal that the guard got, and reports whether it has taken it.
	GuardSignalled func(syscall.Signal) bool

	// These five are called one at a time. Starting is called before a group of ranks is started, and
	// Started is called afterwards. Streams may give a rank other standard streams than pipes, Environ
	// may change its variables, and Spawn may start its process in place of tree.Start.
	Starting func()
	Streams  func(id int) Streams
	Environ  func(environ.Env)
	Spawn    func(tree Processes, slot hostfile.Slot, spec proctree.Spec, exited func(proctree.Status)) (pid int, err error)
	Started  func(Started) (warnings []string)

	// Children lists the hook's own processes, which outlast a generation. Idle, which is
	// called in turn with the five above, says that the next generation is not on this host.
	Children func() []int
	Idle     func()
	// Retire comes when a generation gives way to the next. No call of Examine is under way.
	Retire func()
	// Ending is called before the job's last processes are ended, and Ended is called afterwards.
	Ending, Ended func()
}

// Streams are the two ends of a rank's first three descriptors. One that is nil becomes a
// pipe, and the others are terminals. The agent closes them all.
type Streams struct {
	Ours, Theirs [standardFiles]*os.File
	// Prompted, if set, is called when the rank has printed an unfinished line.
	Prompted func()
}

// Started describes the ranks that have just been started.
type Started struct {
	Ranks []Rank
	Site  *site.Host
	// Lasting ends with their generation. Until then, Send passes a message to the launcher.
	Lasting context.Context
	Send    func(message any)
}

// Rank is a running rank, as a Hook sees it.
type Rank struct {
	ID, PID int
	Slot    hostfile.Slot
	Env     []string
	// Gone is closed when it has exited.
	Gone <-chan struct{}
}

// A Handler takes one type of message.
type Handler struct {
	kind   reflect.Type
	handle func(message any) (reply any, err error)
}

// On handles a message whose reply, if it is a call, has only an error. Messages that are not calls are
// handled in order, so handle must not wait, and an error ends the connection.
func On[M any](handle func(M) error) Handler {
	return Answer(func(m M) (wire.Reply, error) { return wire.Reply{}, handle(m) })
}

// Answer handles a call, on a goroutine of its own. The caller gets an error as its text.
func Answer[M, R any](answer func(M) (R, error)) Handler {
	return Handler{reflect.TypeFor[M](), func(message any) (any, error) { return answer(message.(M)) }}
}

// dispatch gives a message to the first hook that takes it.
func (a *Agent) dispatch(frame wire.Frame) {
	kind := reflect.TypeOf(frame.Message)
	handle := func(any) (any, error) { return nil, fmt.Errorf("unexpected message %s", kind) }
	for _, hook := range a.hooks {
		if hook.Intercept != nil && hook.Intercept(frame) {
			return
		}
		if i := slices.IndexFunc(hook.Handlers, func(h Handler) bool { return h.kind == kind }); i >= 0 {
			handle = hook.Handlers[i].handle
			break
		}
	}
	if frame.Call == 0 {
		if _, err := handle(frame.Message); err != nil {
			a.conn.Fail(err)
		}
		return
	}
	go func() {
		reply, err := handle(frame.Message)
		if err != nil {
			reply = wire.Reply{Error: err.Error()}
		}
		a.conn.SendCall(frame.Call, reply)
	}()
}

// tell calls one function of each hook that has it.
func (a *Agent) tell(pick func(Hook) func()) {
	for _, hook := range a.hooks {
		if f := pick(hook); f != nil {
			f()
		}
	}
}

// children lists the hooks' own processes.
func (a *Agent) children() (pids []int) {
	for _, hook := range a.hooks {
		if hook.Children != nil {
			pids = append(pids, hook.Children()...)
		}
	}
	return pids
}
