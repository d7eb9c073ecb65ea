package agent

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/stdin"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// launcher is the other end of a real agent, whose ranks are real shells. Its tests
// cannot be parallel, as the agent reaps every child of the process.
type launcher struct {
	*testing.T
	conn *wire.Conn
	// printed is each process's output so far, by id.
	printed map[int]string
}

type noGuard struct{}

func (noGuard) Clear(Remains)        {}
func (noGuard) Own(string)           {}
func (noGuard) Disown(string)        {}
func (noGuard) Expect(time.Duration) {}

func realProcesses(t *testing.T) Processes {
	tree := proctree.New()
	t.Cleanup(tree.Close)
	return tree
}

func newLauncher(t *testing.T, window int, processes Processes) *launcher {
	ours, theirs := net.Pipe()
	a, served := New(theirs, Host{Environ: os.Environ(), Processes: func() Processes { return processes }, Guard: noGuard{}}), make(chan error)
	go func() { served <- a.Serve() }()
	l := &launcher{t, wire.NewConn(ours), map[int]string{}}
	t.Cleanup(func() {
		l.conn.Fail(io.EOF)
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	l.conn.Send(wire.Settings{Timeout: time.Hour, Window: window, JobID: "test", Mark: "test-1"})
	return l
}

// await returns the next message of type M.
func await[M any](l *launcher) M {
	l.Helper()
	for {
		frame, err := l.conn.Receive()
		if err != nil {
			l.Fatalf("waiting for %v: %v", reflect.TypeFor[M](), err)
		}
		if output, ok := frame.Message.(wire.Output); ok {
			l.printed[output.ID] += string(output.Data)
		} else if reply, ok := frame.Message.(wire.Reply); ok && reply.Error != "" {
			l.Fatal(reply.Error)
		}
		if message, ok := frame.Message.(M); ok {
			return message
		}
	}
}

func (l *launcher) awaitLine(id int) string {
	for !strings.Contains(l.printed[id], "\n") {
		await[wire.Output](l)
	}
	return strings.TrimSpace(l.printed[id])
}

// start begins a generation of one rank.
func (l *launcher) start(id int, script string, args ...string) {
	recipe := site.Recipe{Command: append([]string{"/bin/sh", "-c", script, "sh"}, args...), Dir: "/"}
	l.conn.SendCall(1, wire.Setup{Request: site.Request{Recipe: recipe, Host: hostfile.Host{Name: "here", Slots: 1}, Alone: true}})
	await[site.Report](l)
	l.conn.Send(wire.Start{Ranks: []wire.Rank{{ID: id, Slot: hostfile.Slot{Size: 1, LocalSize: 1}, Stdin: true}}})
}

func (l *launcher) finish() {
	l.conn.SendCall(1, wire.Finish{})
	await[wire.Reply](l)
}

func TestAFailedRanksLastWordsComeBeforeItsExitThoughTheConsoleIsStuck(t *testing.T) {
	l := newLauncher(t, 1, realProcesses(t))
	l.start(1, "seq 3000; echo last words >&2; exit 7")
	if exit := await[wire.Exit](l); exit.Status != 7 || !strings.Contains(l.printed[1], "last words\n") || !strings.Contains(l.printed[1], "3000\n") {
		t.Errorf("%+v came after %d bytes", exit, len(l.printed[1]))
	}
}

func TestAGenerationLeavesNothingForTheNext(t *testing.T) {
	l := newLauncher(t, 1<<20, realProcesses(t))
	for id := 1; id <= 3; id++ {
		l.start(id, `sleep 600 >/dev/null 2>&1 & echo $!; exit "$1"`, strconv.Itoa(id))
		if exit := await[wire.Exit](l); exit.ID != id || exit.Status != id {
			t.Fatalf("generation %d ended with %+v", id, exit)
		}
		daemon, _ := strconv.Atoi(l.awaitLine(id))
		l.finish()
		if syscall.Kill(daemon, 0) != syscall.ESRCH {
			t.Errorf("process %d outlived generation %d", daemon, id)
		}
	}
}

func TestAStopOfOneRankLeavesAWrappedProgramItsGrace(t *testing.T) {
	l := newLauncher(t, 1<<20, realProcesses(t))
	// The wrapper dies of TERM at once, and saving takes longer than shortGrace.
	l.start(1, `sh -c "$1"; echo unreached`, `trap 'sleep 1; echo saved; exit' TERM; echo ready; while :; do sleep 0.05; done`)
	l.awaitLine(1)
	l.conn.Send(wire.Stop{IDs: []int{1}, Grace: time.Hour})
	if exit := await[wire.Exit](l); !exit.Stopped {
		t.Errorf("%+v", exit)
	}
	l.finish()
	if !strings.Contains(l.printed[1], "saved") {
		t.Errorf("it printed %q", l.printed[1])
	}
}

// stalled stands for a file system that holds up a start until it is told.
type stalled struct {
	Processes
	entered, resume chan struct{}
}

func (s stalled) Start(spec proctree.Spec, exited func(proctree.Status)) (int, error) {
	close(s.entered)
	<-s.resume
	return s.Processes.Start(spec, exited)
}

func TestASlowStartHoldsUpNoMessage(t *testing.T) {
	entered, resume := make(chan struct{}), make(chan struct{})
	l := newLauncher(t, 1<<20, stalled{realProcesses(t), entered, resume})
	l.start(1, "sleep 600")
	<-entered
	l.conn.Send(wire.Stop{Grace: time.Hour})
	l.conn.SendCall(1, wire.Sweep{})
	await[wire.Reply](l)
	close(resume)
	if exit := await[wire.Exit](l); !exit.Stopped || exit.Signal != "SIGTERM" {
		t.Errorf("%+v", exit)
	}
}

func TestAWholeWindowOfInputNeedsNoAnswer(t *testing.T) {
	l := newLauncher(t, 1<<20, realProcesses(t))
	l.start(1, "wc -c")
	for range stdin.Window >> 16 {
		l.conn.Send(wire.Input{ID: 1, Data: make([]byte, 64<<10)})
	}
	l.conn.Send(wire.Input{ID: 1})
	if got, want := l.awaitLine(1), strconv.Itoa(stdin.Window); got != want {
		t.Errorf("the rank read %s bytes of %s", got, want)
	}
}

func TestScratchIsRemovedWithTheToolsAndNothingBesideIt(t *testing.T) {
	l, parent := newLauncher(t, 1, realProcesses(t)), t.TempDir()
	users, dir := filepath.Join(parent, "data"), filepath.Join(parent, "data tmp")
	if err := os.Mkdir(users, 0o700); err != nil {
		t.Fatal(err)
	}
	l.conn.SendCall(1, wire.Scratch{Dir: dir, Files: map[string]string{dir + "/nodes": "a\n"}})
	await[wire.Reply](l)
	if text, err := os.ReadFile(dir + "/nodes"); string(text) != "a\n" {
		t.Errorf("the file holds %q: %v", text, err)
	}
	l.conn.SendCall(1, wire.EndTools{})
	await[wire.Reply](l)
	if left, _ := filepath.Glob(parent + "/*"); len(left) != 1 || left[0] != users {
		t.Errorf("left %q", left)
	}
}

func TestASignalThatComesWhileARankIsBeingStartedReachesIt(t *testing.T) {
	entered, resume := make(chan struct{}), make(chan struct{})
	l := newLauncher(t, 1<<20, stalled{realProcesses(t), entered, resume})
	l.start(1, "exec sleep 20")
	<-entered
	l.conn.Send(wire.Signal{Name: "SIGUSR1"})
	l.conn.SendCall(1, wire.Sweep{}) // Its reply shows that the signal has been read.
	await[wire.Reply](l)
	close(resume)
	if exit := await[wire.Exit](l); exit.Signal != "SIGUSR1" {
		t.Errorf("%+v", exit)
	}
}
