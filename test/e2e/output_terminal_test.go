package e2e

import (
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/gorun/gorun/test/cluster"
)

// An outputTerminal is a command on the head, with a user's terminal around it.
type outputTerminal struct {
	job    *cluster.Process
	t      *testing.T
	c      *cluster.Cluster
	master *os.File

	mu     sync.Mutex
	screen strings.Builder
}

func newOutputTerminal(t *testing.T, c *cluster.Cluster, env []string, args ...string) *outputTerminal {
	t.Helper()
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	term := &outputTerminal{t: t, c: c, master: master}
	term.job = c.Head.Start(cluster.Cmd{Args: args, Env: append([]string{"TERM=xterm"}, env...),
		Stdin: tty, Stdout: tty, Stderr: tty, Terminal: true})
	_ = tty.Close()
	go func() { _, _ = io.Copy(term, master) }()
	t.Cleanup(func() {
		_ = master.Close()
		if t.Failed() {
			t.Logf("the terminal received %q", term)
		}
	})
	return term
}

func (term *outputTerminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(p)
}

func (term *outputTerminal) String() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.String()
}

func (term *outputTerminal) await(text string) {
	term.t.Helper()
	term.c.Eventually(text, func() bool { return strings.Contains(term.String(), text) })
}

func (term *outputTerminal) enter(line string) {
	term.t.Helper()
	if _, err := io.WriteString(term.master, line+"\n"); err != nil {
		term.t.Fatal(err)
	}
}

func TestOutputOnATerminalHasColourAndALiveLine(t *testing.T) {
	c := newCluster(t, "a", "late")
	c.Host("late").StopSSHD()
	args := []string{"gorun", "--gloo", "-H", "a,late", "--start-timeout", "80", "printenv", "HOROVOD_HOSTNAME"}
	coloured := newOutputTerminal(t, c, nil, args...)
	plain := newOutputTerminal(t, c, []string{"NO_COLOR=1"}, args...)
	piped := c.Head.Start(cluster.Cmd{Args: args, Env: []string{"TERM=xterm"}})

	// Each says what it is waiting for, in its own way.
	coloured.await("late")
	plain.await("late")
	piped.Await("late")
	wantEqual(t, "lines used by the live line", strings.Count(strings.ReplaceAll(coloured.String(), "\n\x1b[1A", ""), "\n"), 0)
	c.Host("late").StartSSHD()

	coloured.await("\x1b[32m[1]<stdout>:\x1b[0mlate\r\n")
	coloured.job.Wait().Want(0)
	before, _, _ := strings.Cut(coloured.String(), "<stdout>")
	if !strings.HasSuffix(strings.TrimRight(before, "\x1b[]m0123456789"), "\r\x1b[K") {
		t.Error("the live line was not erased before the ranks' output")
	}
	plain.await("[1]<stdout>:late\r\n")
	plain.job.Wait().Want(0)
	wantEqual(t, "escapes under NO_COLOR", strings.Count(plain.String(), "\x1b"), 0)
	piped.Wait().Want(0).WantNo("\x1b", "\r")
}

func TestOutputShowsAPromptOnATerminal(t *testing.T) {
	c := newCluster(t, "a")
	term := newOutputTerminal(t, c, nil, "gorun", "-H", "a", "sh", "-c", `printf 'name? '; read name; echo "hello $name"`)
	term.await("name? ")
	term.enter("gorun")
	term.await("hello gorun")
	term.job.Wait().Want(0)
}

func TestOutputInAShellsBackground(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("job.sh", outputAwait+`echo started; await go; echo running; read word; echo "got $word"`, 0o644)
	shell := newOutputTerminal(t, c, nil, "bash", "--norc", "--noediting", "-i")
	shell.enter("gorun -H a --prefix '' sh job.sh &")
	shell.await("started")

	// What is typed now is the shell's, and gorun is not stopped for wanting it.
	shell.enter("touch go; echo shell $((6*7))")
	shell.await("shell 42")
	shell.await("running")

	shell.enter("fg; echo status $?")
	shell.await("job.sh\r\n")
	shell.enter("this")
	shell.await("got this")
	shell.await("status 0")
	wantEqual(t, "times that gorun was stopped", strings.Count(shell.String(), "Stopped"), 0)
}
