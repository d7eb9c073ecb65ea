package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

func TestQuoteSurvivesARealShell(t *testing.T) {
	pieces := []string{"", " ", "'", `"`, `\`, "$HOME", "`id`", "\n", "*", "~", "#", ";", "!", "a", "=", "{a,b}", "é", "\xff", "-"}
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{""}
	for range 500 {
		word := ""
		for range random.IntN(4) {
			word += pieces[random.IntN(len(pieces))]
		}
		words = append(words, word)
	}
	for _, shell := range []string{"sh", "bash"} {
		out, err := exec.Command(shell, "-c", Quote(append([]string{"printf", `%s\0`}, words...))).Output()
		if got := strings.Split(string(out), "\x00"); err != nil || !slices.Equal(got[:len(got)-1], words) {
			t.Errorf("%s read %q, %v; want %q", shell, got, err, words)
		}
	}
	if got, want := Quote([]string{"A=1", "-x", "B=2", "/a/b.py"}), "'A=1' -x B=2 /a/b.py"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	for words, config := range map[string]Config{
		"use auto, builtin or system": {Client: "openssh"},
		"use 1 to 65535":              {Port: 70000},
		"no ssh on PATH":              {Client: "system", Environ: []string{"PATH=/none"}},
		"/no/key: no such file":       {IdentityFile: "/no/key"},
		`remote shell "nope"`:         {RemoteShell: []string{"nope"}},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("New(%+v) = %v, want an error with %q", config, err, words)
		}
	}
}

func TestIsLocal(t *testing.T) {
	self, _ := os.Hostname()
	for _, c := range []struct {
		host hostfile.Host
		port int
		want bool
	}{
		{hostfile.Host{Name: "localhost"}, 0, true},
		{hostfile.Host{Name: "LocalHost"}, 2222, true},
		{hostfile.Host{Name: "::1"}, 0, true},
		{hostfile.Host{Name: "127.0.0.9"}, 0, true},
		{hostfile.Host{Name: "127.0.0.9"}, 2222, false},
		{hostfile.Host{Name: strings.ToUpper(self)}, 2222, true},
		{hostfile.Host{Name: "localhost", Port: 22}, 0, false},
		{hostfile.Host{Name: "localhost", User: "somebody-else"}, 0, false},
		{hostfile.Host{Name: "203.0.113.77"}, 0, false},
		{hostfile.Host{Name: self + ".elsewhere.invalid"}, 0, false},
	} {
		d, _ := New(Config{Port: c.port})
		if got := d.IsLocal(c.host); got != c.want {
			t.Errorf("IsLocal(%+v) with -p %d = %v", c.host, c.port, got)
		}
	}
}

func TestLocalAgentIsGoneAfterClose(t *testing.T) {
	s := newSite(t, "exit 1")
	pid, _, err := start(s.dialer(Config{Self: s.install("gorun", 0)}, 0), "localhost")
	s.check(err)
	if err := syscall.Kill(pid, 0); err != syscall.ESRCH {
		t.Errorf("signalling the agent gave %v", err)
	}
}

func TestRemoteShellBecomesTheAgent(t *testing.T) {
	s := newSite(t, `echo $$ >pid; printf '%s' "$1" >host; head -c 300000 /dev/zero; printf 'no newline'; echo noise >&2; `+logIn)
	const name = "n1; $(touch ran)"
	pid, _, err := start(s.dialer(Config{}, 0), name)
	s.check(err)
	if s.read("pid") != fmt.Sprintln(pid) || s.read("host") != name {
		t.Errorf("agent %d on %q, want %s on %q", pid, s.read("host"), s.read("pid"), name)
	}
}

func TestRemoteShellFailures(t *testing.T) {
	for script, words := range map[string]string{
		`echo 'no pod of that name' >&2; exit 1`:       "it ended, after printing: no pod of that name",
		`echo 'This account is not available'; exit 1`: "This account is not available",
		`exec yes`: "over 1 MiB",
		`echo 'ada@n1: Permission denied (publickey).' >&2`: "permission denied",
	} {
		s := newSite(t, "echo >>tries; "+script)
		s.wantFailure(s.dialer(Config{AgentPath: "gorun"}, 0), words)
		if s.read("tries") != "\n" {
			t.Errorf("%s was tried again", script)
		}
	}
	s := newSite(t, logIn)
	if _, _, err := start(s.dialer(Config{}, 0), "-oProxyCommand=x"); err == nil {
		t.Error("a host name that reads as an option was passed on")
	}
}

func TestHostThatIsNotUpIsTriedAgain(t *testing.T) {
	s := newSite(t, `[ -e up ] || { echo "ssh: connect to host $1 port 22: Connection refused" >&2; exit 255; }; `+logIn)
	d := s.dialer(Config{}, 0)

	ctx, cancel := context.WithCancel(t.Context())
	_, err := d.Dial(ctx, hostfile.Host{Name: "n1"}, func(string) { cancel() })
	if !errors.Is(err, syscall.ECONNREFUSED) || strings.Contains(err.Error(), "n1") {
		t.Errorf("got %v, want the last cause, without the host's name", err)
	}
	stream, err := d.Dial(t.Context(), hostfile.Host{Name: "n1"}, func(string) { s.write("up", "", 0o600) })
	s.check(err)
	s.check(stream.Close())
}

func TestStuckRemoteShellIsEndedWithTheDial(t *testing.T) {
	s := newSite(t, "echo $$ >pid; exec sleep 600")
	s.check(syscall.Mkfifo(s.path("pid"), 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	started := make(chan int, 1)
	go func() {
		pid, _ := strconv.Atoi(strings.TrimSpace(s.read("pid")))
		started <- pid
		cancel()
	}()
	_, err := s.dialer(Config{}, 0).Dial(ctx, hostfile.Host{Name: "n1"}, nil)
	if alive := syscall.Kill(<-started, 0) == nil; alive || !errors.Is(err, errNoAnswer) {
		t.Errorf("got %v, with the process alive: %v", err, alive)
	}
}

func TestRemoteShellWithoutStdin(t *testing.T) {
	s := newSite(t, `set -x; /bin/sh -c "$2" </dev/null`)
	s.wantAgent(s.dialer(Config{Self: s.install("image/gorun", 0)}, 0), "image/gorun")
	s.wantFailure(s.dialer(Config{}, 0), "passes no stdin")
	s.install("bin/gorun", 0)
	s.wantAgent(s.dialer(Config{}, 0), "bin/gorun")
}

func TestSSHCommand(t *testing.T) {
	host := hostfile.Host{Name: "n1", User: "ada"}
	for want, config := range map[string]Config{
		"ssh -l ada -p 2222 -i /dev/null -- n1": {Port: 2222, IdentityFile: "/dev/null"},
		"/bin/sh -e ada@n1":                     {RemoteShell: []string{"/bin/sh", "-e"}},
	} {
		if d, _ := New(config); Quote(d.SSHCommand(host)) != want {
			t.Errorf("got %q, want %s", d.SSHCommand(host), want)
		}
	}
}
