package cluster

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// A Result is how a command ended. Its checks return it, so that they chain.
type Result struct {
	Status         int // as a shell has it: 128 plus the signal, if one killed it
	Stdout, Stderr string
	Elapsed        time.Duration
	State          *os.ProcessState

	process *Process
}

// String describes the command and its ending, for a failing test.
func (r Result) String() string {
	return fmt.Sprintf("%v ended with status %d\n%s", r.process, r.Status, streams(r.Stdout, r.Stderr))
}

// Want stops the test unless the command ended with that status.
func (r Result) Want(status int) Result {
	t := r.process.host.c.t
	t.Helper()
	if r.Status != status {
		t.Fatalf("want status %d, but %s", status, r)
	}
	return r
}

// WantStdout stops the test unless the standard output has all of the texts.
func (r Result) WantStdout(texts ...string) Result {
	r.process.host.c.t.Helper()
	return r.contains("stdout", r.Stdout, texts)
}

// WantStderr stops the test unless the standard error has all of the texts.
func (r Result) WantStderr(texts ...string) Result {
	r.process.host.c.t.Helper()
	return r.contains("stderr", r.Stderr, texts)
}

// WantNo stops the test if either stream has any of the texts.
func (r Result) WantNo(texts ...string) Result {
	t := r.process.host.c.t
	t.Helper()
	for _, text := range texts {
		if strings.Contains(r.Stdout, text) || strings.Contains(r.Stderr, text) {
			t.Fatalf("want no %q, but %s", text, r)
		}
	}
	return r
}

func (r Result) contains(name, stream string, texts []string) Result {
	t := r.process.host.c.t
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(stream, text) {
			t.Fatalf("want %q on %s, but %s", text, name, r)
		}
	}
	return r
}

func streams(stdout, stderr string) string {
	clip := func(s string) string {
		const keep = 4000
		if len(s) > 2*keep {
			s = fmt.Sprintf("%s\n[%d bytes left out]\n%s", s[:keep], len(s)-2*keep, s[len(s)-keep:])
		}
		if s != "" && !strings.HasSuffix(s, "\n") {
			s += "\n"
		}
		return s
	}
	return "--- stdout\n" + clip(stdout) + "--- stderr\n" + clip(stderr)
}

// A transcript collects one stream, and lets others wait for more of it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
	more chan struct{}
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.more != nil {
		close(t.more)
		t.more = nil
	}
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// grown returns a channel that the next write closes.
func (t *transcript) grown() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.more == nil {
		t.more = make(chan struct{})
	}
	return t.more
}
