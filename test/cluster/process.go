package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience bounds every wait. It is long because it only ends a failing test.
const patience = 90 * time.Second

// Cmd describes a command to run on a host, in a session of its own.
type Cmd struct {
	Args []string
	Env  []string // NAME=value, on top of HOME, USER, LOGNAME, SHELL and PATH
	Dir  string   // the user's home by default
	User string   // [User] by default, [OtherUser] or "root"

	Stdin          io.Reader // /dev/null by default
	Stdout, Stderr io.Writer // collected by default
	Terminal       bool      // Stdin is a terminal, and becomes the controlling one

	Limit time.Duration // for each Wait or Await; 90 seconds by default
}

// A Process is a command that has started.
type Process struct {
	host           *Host
	cmd            *exec.Cmd
	limit          time.Duration
	stdout, stderr transcript
	exited         chan struct{} // the process has gone
	drained        chan struct{} // and its output has been read
	started        time.Time
	elapsed        time.Duration
}

// Run runs a program as the user, to its end.
func (h *Host) Run(args ...string) Result {
	h.c.t.Helper()
	return h.Start(Cmd{Args: args}).Wait()
}

// Sh runs a shell script as the user, with args as $1 and up. It must succeed.
// Sh returns its output without the space around it.
func (h *Host) Sh(script string, args ...string) string {
	h.c.t.Helper()
	return h.script(User, script, args)
}

// Root is [Host.Sh] as root.
func (h *Host) Root(script string, args ...string) string {
	h.c.t.Helper()
	return h.script("root", script, args)
}

func (h *Host) script(user, script string, args []string) string {
	h.c.t.Helper()
	cmd := Cmd{Args: append([]string{"sh", "-ec", script, "sh"}, args...), User: user}
	return strings.TrimSpace(h.Start(cmd).Wait().Want(0).Stdout)
}

// Start starts a command. It ends with the cluster, if not before.
func (h *Host) Start(cmd Cmd) *Process {
	h.c.t.Helper()
	p, err := h.start(cmd)
	h.c.check(err)
	return p
}

func (h *Host) start(spec Cmd) (*Process, error) {
	user := cmp.Or(spec.User, User)
	uid, ok := uids[user]
	if !ok {
		return nil, fmt.Errorf("there is no user %q", user)
	}
	home, path := h.c.homeOf(user), Path
	if user == "root" {
		home, path = "/root", rootPath
	}
	for _, entry := range spec.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			path = value
		}
	}
	env := []string{"HOME=" + home, "USER=" + user, "LOGNAME=" + user, "SHELL=" + h.c.shell(), "PATH=" + path}
	if raceBuild() {
		env = append(env, "GORACE="+raceOptions)
	}
	if h.c.active && h == h.c.Head && user == User {
		path = UntidyVenv + "/bin:" + path
		spec.Env = slices.Concat(untidyEnv, spec.Env, []string{"PATH=" + path})
		spec.Dir = cmp.Or(spec.Dir, UntidyWork)
	}
	cmd := &exec.Cmd{
		Args:  spec.Args,
		Env:   append(env, spec.Env...),
		Dir:   absolute(cmp.Or(spec.Dir, home)),
		Stdin: spec.Stdin, Stdout: spec.Stdout, Stderr: spec.Stderr,
		WaitDelay: drainTime,
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Setctty:    spec.Terminal,
			Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)},
		},
	}
	p := &Process{
		host: h, cmd: cmd, limit: cmp.Or(spec.Limit, patience),
		exited: make(chan struct{}), drained: make(chan struct{}),
	}
	var readers sync.WaitGroup
	for stream, into := range map[*io.Writer]*transcript{&cmd.Stdout: &p.stdout, &cmd.Stderr: &p.stderr} {
		if *stream != nil {
			continue
		}
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer func() { _ = w.Close() }()
		*stream = w
		readers.Go(func() {
			_, _ = io.Copy(into, r)
			_ = r.Close()
		})
	}
	err := h.Do(func() error {
		cmd.Path = lookPath(spec.Args[0], path)
		if cmd.Path == "" {
			return exec.ErrNotFound
		}
		p.started = time.Now()
		return cmd.Start()
	})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", p, err)
	}
	go func() {
		_ = cmd.Wait()
		p.elapsed = time.Since(p.started)
		close(p.exited)
		readers.Wait()
		close(p.drained)
	}()
	return p, nil
}

// drainTime is how long a finished command's children may hold its output open.
const drainTime = 5 * time.Second

func (p *Process) String() string {
	return fmt.Sprintf("%.300q on %s", p.cmd.Args, p.host.Name)
}

// Pid returns the process's number on the machine, not the one on its host.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool { return !closed(p.exited) }

// Signal sends the process a signal, unless it has exited.
func (p *Process) Signal(sig os.Signal) {
	p.host.c.t.Helper()
	if err := p.cmd.Process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		p.host.c.check(err)
	}
}

// Await waits until the process has printed text, on either stream.
func (p *Process) Await(text string) {
	p.host.c.t.Helper()
	p.AwaitCount(text, 1)
}

// AwaitCount waits until the process has printed text n times.
func (p *Process) AwaitCount(text string, n int) {
	p.host.c.t.Helper()
	p.host.c.check(p.await(text, n))
}

func (p *Process) await(text string, n int) error {
	timeout := time.After(p.limit)
	for {
		over, outGrown, errGrown := closed(p.drained), p.stdout.grown(), p.stderr.grown()
		if strings.Count(p.Stdout(), text)+strings.Count(p.Stderr(), text) >= n {
			return nil
		}
		if over {
			return fmt.Errorf("waiting for %d of %q: %s", n, text, p.result())
		}
		select {
		case <-outGrown:
		case <-errGrown:
		case <-p.drained:
		case <-timeout:
			return p.stuck(fmt.Sprintf("print %d of %q", n, text))
		}
	}
}

// Wait waits for the process to exit.
func (p *Process) Wait() Result {
	p.host.c.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(p.limit):
		p.host.c.check(p.stuck("exit"))
	}
	select {
	case <-p.drained:
	case <-time.After(drainTime):
	}
	return p.result()
}

func (p *Process) stuck(goal string) error {
	return fmt.Errorf("%s did not %s within %v\n%s--- processes\n%s",
		p, goal, p.limit, streams(p.Stdout(), p.Stderr()), p.host.c.tree())
}

func (p *Process) result() Result {
	r := Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Elapsed: p.elapsed, State: p.cmd.ProcessState, process: p}
	r.Status = r.State.ExitCode()
	if status := r.State.Sys().(syscall.WaitStatus); status.Signaled() {
		r.Status = 128 + int(status.Signal())
	}
	return r
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
