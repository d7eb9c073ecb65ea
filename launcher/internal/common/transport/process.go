package transport

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// exitWait is how long a process has to exit once its input has ended.
const exitWait = 2 * time.Second

// startProcess runs argv with a stream as its stdin and stdout. Its own session
// keeps it from the terminal, so it gets no Ctrl-C and cannot prompt.
func startProcess(route Route, dir string, argv, environ []string) (*stream, error) {
	var ours, theirs [3]*os.File
	defer func() { closeFiles(theirs[:]) }()
	var errs [3]error
	theirs[0], ours[0], errs[0] = os.Pipe()
	ours[1], theirs[1], errs[1] = os.Pipe()
	ours[2], theirs[2], errs[2] = os.Pipe()

	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, environ
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if route.Via == ViaSystem {
		dieWithParent(cmd.SysProcAttr)
	}
	err := errors.Join(errs[:]...)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		closeFiles(ours[:])
		return nil, err
	}
	var s *stream
	s = newStream(route, ours[0], ours[1], ours[2], func() {
		closeFiles(ours[:2])
		// A local agent's child must outlive it, to end the ranks.
		target := -cmd.Process.Pid
		if route.Via == ViaLocal {
			target = cmd.Process.Pid
		}
		timer := time.AfterFunc(exitWait, func() { _ = syscall.Kill(target, syscall.SIGKILL) })
		_ = cmd.Wait()
		timer.Stop()
		s.status = cmd.ProcessState.ExitCode()
		time.AfterFunc(lastWordsWait, func() { closeFiles(ours[2:]) })
	})
	return s, nil
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
