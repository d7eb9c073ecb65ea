package agent

import (
	"context"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// Main runs the agent, given the arguments after task.AgentRole.
func Main(args []string, capabilities []func(*Agent) Hook) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, proctree.JobSignals()...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // an error, not a sudden death
	if len(args) == 1 && args[0] == guarded {
		return 0, serve(signals, capabilities)
	}
	return guard(signals)
}

func serve(signals <-chan os.Signal, capabilities []func(*Agent) Hook) error {
	// A thread whose child is stuck in exec keeps its share of the scheduler.
	if runtime.GOMAXPROCS(0) < 2 {
		runtime.GOMAXPROCS(2)
	}
	syscall.CloseOnExec(guardFD)
	guard := os.NewFile(guardFD, "guard")
	defer transport.HoldCopy(guardLink{guard}.Own)()
	stream, err := connect()
	if err != nil {
		return err
	}
	a := New(stream, Host{Environ: os.Environ(), Processes: func() Processes { return proctree.New() }, Guard: guardLink{guard}, Capabilities: capabilities})
	go func() {
		for sig := range signals {
			a.signalled(sig.(syscall.Signal), fromOutside)
		}
	}()
	go func() {
		sig := make([]byte, 1)
		for {
			if _, err := guard.Read(sig); err != nil {
				a.Fail(errGuard)
				return
			}
			a.guardSignalled(syscall.Signal(sig[0]))
		}
	}()
	return a.Serve()
}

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

// WidenConnection prepares for large files, if the connection to the launcher is two pipes.
// It is not done for every job, because all of a user's pipes share one allowance of memory.
func WidenConnection() {
	proctree.Widen(syscall.Stdin)
	proctree.Widen(syscall.Stdout)
}

type unclosed struct {
	io.Reader
	io.Writer
}

func (unclosed) Close() error { return nil }
