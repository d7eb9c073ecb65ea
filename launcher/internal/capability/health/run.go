package health

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// A Runner runs a program until it or ctx ends, and returns the end of what it
// printed. The error reads on from the program's name.
type Runner func(ctx context.Context, dir string, env []string, args ...string) (string, error)

// ExitError is a program that ran, and failed.
type ExitError struct{ proctree.Status }

func (e ExitError) Error() string { return outcome.Exited(e.Code, e.Signal) }

// RunIn returns a Runner that kills each program's process group when it is done.
func RunIn(open func() (agent.Processes, error)) Runner {
	return func(ctx context.Context, dir string, env []string, args ...string) (string, error) {
		tree, err := open()
		if err != nil {
			return "", err
		}
		null, err := os.Open(os.DevNull)
		if err != nil {
			return "", err
		}
		defer func() { _ = null.Close() }()
		ours, theirs, err := os.Pipe()
		if err != nil {
			return "", err
		}
		defer func() { _ = ours.Close() }()
		exits := make(chan proctree.Status, 1)
		pid, err := tree.Start(proctree.Spec{Path: args[0], Args: args, Env: env, Dir: dir, Files: []*os.File{null, theirs, theirs}},
			func(status proctree.Status) { exits <- status })
		_ = theirs.Close()
		if err != nil {
			return "", errors.New("could not be started: " + err.Error())
		}
		printed := make(chan string, 1)
		go func() { printed <- readEnd(ours) }()
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case status := <-exits:
			if status.Code != 0 {
				err = ExitError{status}
			}
		}
		tree.Signal(-pid, syscall.SIGKILL)
		_ = ours.SetReadDeadline(time.Now().Add(time.Second)) // a daemon may hold the pipe
		return <-printed, err
	}
}

// readEnd reads a pipe to its end, and keeps the last 16 KiB.
func readEnd(pipe *os.File) string {
	const keep = 16 << 10
	var text []byte
	for buffer := make([]byte, keep); ; {
		n, err := pipe.Read(buffer)
		text = append(text, buffer[:n]...)
		if len(text) > keep {
			text = text[len(text)-keep:]
		}
		if err != nil {
			return string(text)
		}
	}
}
