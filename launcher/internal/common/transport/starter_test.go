package transport

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

func TestStarter(t *testing.T) {
	own, _ := os.Hostname()
	first, _, _ := strings.Cut(own, ".")
	first += ".invalid"
	s := newSite(t, logIn)
	s.write("home/.keep", "", 0o600)
	self, err := os.Executable()
	s.check(err)
	d := s.dialer(Config{Self: self, Environ: []string{"HOME=" + s.path("home")}, Starter: &Starter{
		Name: "spawn", Hosts: []string{first, "works.example", "refuses", "hangs"},
		Commands: [][]string{{"false"}, {"env", "-i"}, {"false"}, {"sh", "-c", "exec cat"}},
	}}, 0)

	for _, test := range []struct {
		host hostfile.Host
		via  string
	}{
		{hostfile.Host{Name: first}, ViaLocal},
		{hostfile.Host{Name: "WORKS"}, "spawn"},
		{hostfile.Host{Name: "works", User: "ada"}, ViaRsh},
		{hostfile.Host{Name: "refuses"}, ViaRsh},
		{hostfile.Host{Name: "outside"}, ViaRsh},
	} {
		if test.host.Name == first && strings.Contains(own, ".") {
			continue // two different domains are two hosts
		}
		stream, err := d.Dial(t.Context(), test.host, nil)
		s.check(err)
		if got := stream.Route().Via; got != test.via {
			t.Errorf("%+v was reached by %s, want %s", test.host, got, test.via)
		}
		s.check(stream.Close())
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = d.Dial(ctx, hostfile.Host{Name: "hangs"}, func(string) { cancel() })
	if err == nil || !strings.Contains(err.Error(), "with spawn: no answer") {
		t.Errorf("a task that hangs gave %v", err)
	}
	if left, _ := filepath.Glob(s.path("home/.gorun-task-*")); left != nil {
		t.Errorf("left behind: %s", left)
	}
}
