package container

import (
	"bufio"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// Container is a stream to the gorun inside, which exits when that is closed. The
// container then ends too, so it does not depend on any process outside to be stopped.
type Container struct {
	io.Reader
	io.WriteCloser
	agent.Remains

	tree    agent.Processes
	runtime string
	advice  string
	output  *tail.Pipe
	stdout  *os.File
	greeted bool
	// exited is closed when the runtime has exited, and status is set by then.
	exited chan struct{}
	status proctree.Status
}

// Start starts the runtime, whose own messages go to output. End must follow.
func Start(tree agent.Processes, command Command, output *tail.Pipe) (*Container, error) {
	c := &Container{tree: tree, runtime: filepath.Base(command.Run[0]), advice: command.Advice, output: output, exited: make(chan struct{}),
		Remains: agent.Remains{Remove: command.Remove, Env: command.Env}}
	var theirs [3]*os.File
	var stdin *os.File
	var errs [3]error
	theirs[0], stdin, errs[0] = os.Pipe()
	c.stdout, theirs[1], errs[1] = os.Pipe()
	theirs[2], errs[2] = output.Open()
	err := errors.Join(errs[:]...)
	if err == nil {
		// Should this process be killed, it is the runtime that removes the container.
		spec := proctree.Spec{Path: command.Run[0], Args: command.Run, Env: command.Env, Dir: command.Dir, Files: theirs[:], Outlive: true}
		c.PID, err = tree.Start(spec, func(status proctree.Status) {
			c.status = status
			close(c.exited)
		})
	}
	for _, f := range theirs {
		_ = f.Close() // the runtime has its own copies
	}
	if err != nil {
		_, _ = stdin.Close(), c.stdout.Close()
		return nil, fmt.Errorf("cannot start %s: %w", command.Run[0], err)
	}
	c.WriteCloser = stdin
	go func() {
		<-c.exited
		_, _ = stdin.Close(), c.stdout.SetReadDeadline(time.Now().Add(tail.DrainTime)) // what it started may hold the pipes
	}()
	return c, nil
}

// Await returns when gorun has started inside, however long the image takes to pull.
func (c *Container) Await(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = c.stdout.Close() })()
	lines := bufio.NewReader(c.stdout)
	for {
		line, err := lines.ReadSlice('\n')
		if string(line) == strings.TrimPrefix(transport.Greeting, "\n") {
			c.Reader, c.greeted = lines, true
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			fate, words := c.Fate(), c.output.LastWords()
			if strings.Contains(words, selfInside) && needsLibraries() {
				words += "\n  This gorun needs the host's C library, which the image may lack. Use a release, or build it with CGO_ENABLED=0."
			} else if c.advice != "" && strings.Contains(words, "permission denied") {
				words += "\n  " + c.advice
			}
			return fmt.Errorf("the container did not start: %s%s", fate, words)
		}
		c.output.Add(line)
	}
}

// needsLibraries reports whether this program is linked dynamically.
func needsLibraries() bool {
	self, err := elf.Open("/proc/self/exe")
	if err != nil {
		return false
	}
	defer func() { _ = self.Close() }()
	return self.Section(".interp") != nil
}

// Fate says what became of the runtime, once its stream has ended.
func (c *Container) Fate() string {
	if !interrupt.Await(c.exited, tail.DrainTime) {
		return c.runtime + " closed its output"
	}
	return c.runtime + " " + outcome.Exited(c.status.Code, c.status.Signal)
}

// End returns when the container is gone. If Await succeeded, the gorun inside must
// have been told to exit, or its stream closed.
func (c *Container) End() {
	defer func() { _ = c.stdout.Close() }()
	if !c.greeted {
		_ = c.Close() // in case it is just starting
		c.tree.Signal(-c.PID, syscall.SIGTERM)
	}
	if !interrupt.Await(c.exited, agent.RemovalPatience) {
		c.tree.Signal(-c.PID, syscall.SIGKILL)
	} else if c.greeted && c.status.Code == 0 {
		return
	}
	c.RunRemove(c.tree)
}
