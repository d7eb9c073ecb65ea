package transport

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// shortcutTo gives the command of an SSH session to a shell, and returns the path of the agent
// that it started, or "" if it left a shell.
func (s site) shortcutTo(d *Dialer) string {
	s.Helper()
	output, err := exec.Command(s.path("rsh"), "n1", (&login{Dialer: d}).sshLine()).Output()
	s.check(err)
	_, answer, answered := strings.Cut(string(output), shellIsOpen+agentFound)
	path, rest, _ := strings.Cut(answer, "\n")
	path = strings.TrimSpace(path)
	if !answered || strings.Contains(rest, Greeting) != (path != "") {
		s.Fatalf("the shell printed %q", output)
	}
	return path
}

func TestTheShortcutStartsOnlyAnUntouchedCopy(t *testing.T) {
	needGNU(t)
	s := newSite(t, logIn)
	d := s.dialer(Config{}, 0)
	if path := s.shortcutTo(d); path != "" {
		t.Errorf("with no copy it started %s", path)
	}
	for _, spoil := range append(waysToSpoil, `printf '#!/bin/sh\necho Linux ppc\n' >"$1"; chmod 700 "$1"`) {
		path := s.wantAgent(d, cached)
		if got := s.shortcutTo(d); got != path {
			t.Fatalf("it started %q, want %s", got, path)
		}
		if got := s.shortcutTo(s.dialer(Config{DisableCache: true}, 0)); got != "" {
			t.Errorf("DisableCache: it started %s", got)
		}
		s.check(os.MkdirAll(s.path("bin"), 0o700))
		s.check(exec.Command("sh", "-c", spoil, path, s.path("bin/uname")).Run())
		if got := s.shortcutTo(d); got != "" {
			t.Errorf("after %s, it started %s", spoil, got)
		}
	}
}

func TestTheShortcutStartsOnlyTheLaunchersOwnFile(t *testing.T) {
	needGNU(t)
	for _, spoil := range []string{`echo >>"$0"`, `touch -d @5 "$0"`, `chmod 777 "$(dirname "$0")"`, `rm "$0"`} {
		s := newSite(t, logIn)
		self := s.install("opt/gorun", 0)
		d := s.dialer(Config{Self: self}, 0)
		if got := s.shortcutTo(d); got != self {
			t.Fatalf("it started %q, want %s", got, self)
		}
		s.check(exec.Command("sh", "-c", spoil, self).Run())
		if got := s.shortcutTo(d); got != "" {
			t.Errorf("after %s, it started %s", spoil, got)
		}
	}
	s := newSite(t, logIn)
	if got := s.shortcutTo(s.dialer(Config{Self: s.install("it's $(echo opt)/gorun", 0)}, 0)); got != "" {
		t.Errorf("it started %s, whose path no login shell may be given", got)
	}
}
