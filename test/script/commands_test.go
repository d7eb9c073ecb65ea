package script

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/test/cluster"
)

func init() {
	addCommand("exits STATUS PROGRAM ARG...", 2, exits)
	addCommand("start NAME PROGRAM ARG...", 2, start)
	addCommand("signal NAME SIGNAL", 2, signal)
	addCommand("finish NAME STATUS", 2, finish)
	addCommand("await FILE [REGEXP]", 1, await)
	addCommand("port VARIABLE", 1, port)
	addCommand("tool VARIABLE PATH", 2, func(ts *testscript.TestScript, args []string) {
		ts.Setenv(args[0], cluster.Tool(scenarioOf(ts).t, args[1]))
	})
	addCommand("program NAME", 1, func(ts *testscript.TestScript, args []string) {
		cluster.Program(scenarioOf(ts).t, args[0])
	})
}

// addCommand adds a command that takes at least so many arguments, and cannot be negated.
func addCommand(usage string, least int, run func(*testscript.TestScript, []string)) {
	commands[strings.Fields(usage)[0]] = func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < least {
			ts.Fatalf("usage: %s", usage)
		}
		run(ts, args)
	}
}

func exits(ts *testscript.TestScript, args []string) {
	checkStatus(ts, ts.Exec(args[1], args[2:]...), args[0])
}

// checkStatus takes the error of a finished command. A signal counts as in a shell.
func checkStatus(ts *testscript.TestScript, err error, want string) {
	status := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
		if wait := exit.Sys().(syscall.WaitStatus); wait.Signaled() {
			status = 128 + int(wait.Signal())
		}
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != want {
		ts.Fatalf("the exit status is %d, want %s", status, want)
	}
}

// background is a program that start has started.
type background struct {
	process *os.Process
	exited  chan error
}

func start(ts *testscript.TestScript, args []string) {
	name := args[0]
	// testscript does not give its environment away, but a child can print it.
	ts.Check(ts.Exec("/bin/sh", "-c", `env -0 >"$1"`, "sh", ts.Getenv("TMPDIR")+"/.environ"))
	env := ts.ReadFile(ts.Getenv("TMPDIR") + "/.environ")
	ts.Check(os.Remove(ts.Getenv("TMPDIR") + "/.environ"))
	cmd := exec.Command("/bin/sh", append([]string{"-c", `exec "$@"`, "sh"}, args[1:]...)...)
	cmd.Dir, cmd.Env = ts.MkAbs("."), strings.Split(strings.TrimSuffix(env, "\x00"), "\x00")
	stdout, err := os.Create(ts.Getenv("WORK") + "/" + name + ".out")
	ts.Check(err)
	defer func() { _ = stdout.Close() }()
	stderr, err := os.Create(ts.Getenv("WORK") + "/" + name + ".err")
	ts.Check(err)
	defer func() { _ = stderr.Close() }()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	ts.Check(cmd.Start())
	b := &background{process: cmd.Process, exited: make(chan error, 1)}
	scenarioOf(ts).started[name] = b
	go func() { b.exited <- cmd.Wait() }()
}

func started(ts *testscript.TestScript, name string) *background {
	b := scenarioOf(ts).started[name]
	if b == nil {
		ts.Fatalf("nothing named %s has been started", name)
	}
	return b
}

func signal(ts *testscript.TestScript, args []string) {
	sig := unix.SignalNum("SIG" + args[1])
	if sig == 0 {
		ts.Fatalf("there is no signal %s", args[1])
	}
	ts.Check(started(ts, args[0]).process.Signal(sig))
}

func finish(ts *testscript.TestScript, args []string) {
	var err error
	select {
	case err = <-started(ts, args[0]).exited:
	case <-time.After(patience):
		err = errors.New(args[0] + " did not exit")
	}
	files := ts.Getenv("WORK") + "/" + args[0]
	_, _ = ts.Stdout().Write([]byte(ts.ReadFile(files + ".out")))
	_, _ = ts.Stderr().Write([]byte(ts.ReadFile(files + ".err")))
	checkStatus(ts, err, args[1])
}

func await(ts *testscript.TestScript, args []string) {
	pattern, err := regexp.Compile("(?m)" + strings.Join(args[1:], " "))
	ts.Check(err)
	deadline := time.Now().Add(patience)
	for {
		text, err := os.ReadFile(ts.MkAbs(args[0]))
		if err == nil && pattern.Match(text) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("%s never matched %s (%v):\n%s", args[0], pattern, err, text)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func port(ts *testscript.TestScript, args []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Setenv(args[0], strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	ts.Check(listener.Close())
}
