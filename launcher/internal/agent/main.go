package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/queue"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/transport"
)

// The agent is two processes, so that whichever is killed the other ends the
// job. The guard comes first, and starts the agent proper with this argument
// and a socket. It writes the signals that it gets there, and reads the names
// of directories to remove.
const (
	guarded = "guarded"
	guardFD = 3
)

// Main runs the agent, given the arguments after task.AgentRole.
func Main(args []string) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, proctree.JobSignals()...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // an error, not a sudden death
	if len(args) == 1 && args[0] == guarded {
		return 0, serve(signals)
	}
	return guard(signals)
}

func guard(signals <-chan os.Signal) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		return 0, err
	}
	tree := proctree.New()
	exited := make(chan proctree.Status, 1)
	_, err = tree.Start(proctree.Spec{
		Path: self, Args: []string{os.Args[0], task.AgentRole, guarded}, Env: os.Environ(),
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr, guardFD: theirs}, Outlive: true,
	}, func(status proctree.Status) { exited <- status })
	if err != nil {
		return 0, fmt.Errorf("starting %s: %w", self, err)
	}
	_ = theirs.Close()
	proctree.Rename("job-guard") // survives "pkill -9 gorun", to clean up after it
	go func() {
		for sig := range signals {
			_, _ = ours.Write([]byte{byte(sig.(syscall.Signal))}) // the agent may have gone
		}
	}()

	began := time.Now()
	status := <-exited
	proctree.Kill(func() []proctree.Process { return tree.Descendants(nil) })
	dirs, _ := io.ReadAll(ours)
	removeAll(strings.Fields(string(dirs)))
	if status.Signal != "" {
		removeLitter(began)
		return 0, errors.New("the agent was killed by " + status.Signal)
	}
	return status.Code, nil
}

func removeAll(dirs []string) {
	for _, dir := range dirs {
		_ = os.RemoveAll(dir) // there is nobody left to tell
	}
}

func serve(signals <-chan os.Signal) error {
	syscall.CloseOnExec(guardFD)
	guard := os.NewFile(guardFD, "guard")
	stream, err := connect()
	if err != nil {
		return err
	}
	dirs := queue.New[string]()
	defer func() { removeAll(dirs.Take()) }()
	a := New(stream, Host{
		Environ:   os.Environ(),
		Processes: func() Processes { return proctree.New() },
		Temporary: func(dir string) {
			dirs.Put(dir)
			_, _ = fmt.Fprintln(guard, dir)
		},
	})
	go func() {
		for sig := range signals {
			a.signalled(sig.(syscall.Signal), fromOutside)
		}
	}()
	go func() {
		sig := make([]byte, 1)
		for {
			if _, err := guard.Read(sig); err != nil {
				a.conn.Fail(errGuard)
				return
			}
			a.signalled(syscall.Signal(sig[0]), fromGuard)
		}
	}()
	began := time.Now()
	err = a.Serve()
	if a.cutShort() {
		removeLitter(began)
	}
	return err
}

var errGuard = errors.New("the agent's guard was killed")

// connect returns the stream to the launcher. It ends only as the agent
// exits, which tells the launcher that the host is clean.
func connect() (io.ReadWriteCloser, error) {
	if _, ticket := task.Job(); ticket != "" {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		conn, err := transport.DialBack(ctx, ticket)
		return unclosed{conn, conn}, err
	}
	_, err := os.Stdout.WriteString(transport.Greeting)
	return unclosed{os.Stdin, os.Stdout}, err
}

type unclosed struct {
	io.Reader
	io.Writer
}

func (unclosed) Close() error { return nil }
