package transport

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// TestMain lets the test binary play the agent: it says which file it was
// started from and by which process, and echoes the rest.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == RelayRole {
		if err := ServeCopy(os.Args[2:]); err != nil {
			panic(err)
		}
		return
	}
	if len(os.Args) < 2 || os.Args[1] != agentRole {
		m.Run()
		return
	}
	var in io.Reader = os.Stdin
	var out io.Writer = os.Stdout
	if ticket := strings.TrimPrefix(os.Getenv(TicketVariable), ":"); ticket != "" {
		conn, err := DialBack(context.Background(), ticket)
		if err != nil {
			panic(err)
		}
		in, out = conn, conn
	} else {
		fmt.Print(Greeting)
	}
	self, _ := os.Executable()
	_, _ = fmt.Fprintln(out, os.Getpid(), self)
	_, _ = io.Copy(out, in)
}

// site is a directory whose remote shell, rsh, "logs in" to this machine with a
// home and a TMPDIR in that directory.
type site struct {
	*testing.T
	dir string
}

const logIn = `exec /bin/sh -c "$2"`

func newSite(t *testing.T, lastLines string) site {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	s := site{t, dir}
	s.write("tmp/.keep", "", 0o600)
	s.write("rsh", quotef("#!/bin/sh\ncd %s\nexport HOME=\"$PWD/home\" TMPDIR=\"$PWD/tmp\" USER=ada PATH=\"$PWD/bin:$PATH\"\n", dir)+lastLines+"\n", 0o700)
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s site) write(name, content string, mode os.FileMode) {
	s.Helper()
	s.check(os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	s.check(os.WriteFile(s.path(name), []byte(content), mode))
}

func (s site) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

// install writes a version of the agent.
func (s site) install(name string, version int) string {
	s.Helper()
	self, err := os.Executable()
	s.check(err)
	content, err := os.ReadFile(self)
	s.check(err)
	s.write(name, string(content)+strings.Repeat("x", version), 0o700)
	return s.path(name)
}

// dialer fills in config. Unless that names a Self, the hosts lack the binary.
func (s site) dialer(config Config, version int) *Dialer {
	s.Helper()
	if config.Self == "" {
		config.Self = s.install("launcher/gorun", version)
		defer func() { s.check(os.Remove(config.Self)) }()
	}
	config.RemoteShell = []string{s.path("rsh")}
	config.Environ = append(config.Environ, "PATH=/usr/bin:/bin")
	d, err := New(config)
	s.check(err)
	s.Cleanup(d.Close)
	return d
}

// start dials a host, checks that the stream is clean both ways, and returns the
// agent's process id and file.
func start(d *Dialer, name string) (pid int, path string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	stream, err := d.Dial(ctx, hostfile.Host{Name: name}, nil)
	cancel() // the stream must outlive it
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = stream.Close() }()
	const sent = "\x00\xff\r$(false)\n"
	_, _ = io.WriteString(stream, sent)
	lines := bufio.NewReader(stream)
	_, _ = fmt.Fscan(lines, &pid)
	path, _ = lines.ReadString('\n')
	if echo, err := lines.ReadString('\n'); echo != sent {
		return 0, "", fmt.Errorf("the agent echoed %q, %v", echo, err)
	}
	return pid, strings.TrimSpace(path), nil
}

// wantAgent checks that a dial starts an agent whose path begins with prefix.
func (s site) wantAgent(d *Dialer, prefix string) string {
	s.Helper()
	_, path, err := start(d, "n1")
	if err != nil || !strings.HasPrefix(path, s.path(prefix)) {
		s.Fatalf("started %q, %v; want %s...", path, err, s.path(prefix))
	}
	return path
}

func (s site) wantFailure(d *Dialer, words string) {
	s.Helper()
	if _, _, err := start(d, "n1"); err == nil || !strings.Contains(err.Error(), words) {
		s.Fatalf("got %v, want an error with %q", err, words)
	}
}
