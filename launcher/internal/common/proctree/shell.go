package proctree

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// guardedScript runs the shell text in $1. Its process group is killed if descriptor 3 closes
// before a line has come. The watcher is no child of the command, which might wait for all of its own.
const guardedScript = `( { read -r _ <&3 || kill -KILL 0; } >/dev/null 2>&1 & ); exec /bin/sh -c "$1" 3<&-`

// A Shell is a user's shell command that the launcher runs by itself. It is killed with its process
// group when its context ends, and also if the launcher is killed.
type Shell struct {
	*exec.Cmd
	// LeaveBackground spares what the command has left running when it exits.
	LeaveBackground bool
}

// NewShell returns a command whose caller sets its variables and its streams.
func NewShell(ctx context.Context, script string) *Shell {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", guardedScript, "sh", script)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, 200*time.Millisecond
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return &Shell{Cmd: cmd}
}

// Run returns what exec.Cmd's Run does.
func (s *Shell) Run() error {
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = watched.Close(), lifeline.Close() }()
	s.ExtraFiles = []*os.File{watched}
	err = s.Cmd.Run()
	if s.LeaveBackground {
		_, _ = lifeline.WriteString("\n") // The pipe is empty, and its other end is still open.
	}
	return err
}
