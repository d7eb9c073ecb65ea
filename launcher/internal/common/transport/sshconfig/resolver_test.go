package sshconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/test/cluster"
)

// withConfig returns a real ssh that reads only config, and a count of its runs.
func withConfig(t *testing.T, config string) (ssh string, runs func() int) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"ssh":      fmt.Sprintf("#!/bin/sh\necho >>'%s/runs'\nexec %s -F '%[1]s/config' \"$@\"\n", dir, cluster.Program(t, "ssh")),
		"config":   strings.ReplaceAll(config, "DIR", dir),
		"included": "Host n2\n Port 2\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "ssh"), func() int {
		log, _ := os.ReadFile(filepath.Join(dir, "runs"))
		return len(log)
	}
}

func lookUp(t *testing.T, r *Resolver, target Target) *Settings {
	t.Helper()
	s, err := r.Lookup(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSharedAnswersAreWhatSSHSays(t *testing.T) {
	names := []string{"n1", "n2", "n3", "m1", "N2"}
	for config, wantRuns := range map[string]int{
		"Host *\n User ada\n IdentityFile ~/%h.key\n ControlPath ~/%C": 2,
		"Match final all\n User ada":                                   2,
		"Host n* !n2\r\n\tPort 7\r\n":                                  4,
		"host=n?\n port=7":                                             3,
		"Host n*\n HostName n1":                                        5,
		"Host n*\n HostName 192.0.2.1":                                 5,
		"HostName %h.example.org":                                      5,
		"UserKnownHostsFile /keys/%h":                                  5,
		"Match host n3\n Port 3":                                       5,
		"Host \"n3\"\n Port 3":                                         5,
		"Host n2 n3\n Include DIR/included":                            4,
		"Host N2\n Port 4":                                             3,
	} {
		ssh, runs := withConfig(t, config)
		shared, got := NewResolver(ssh, nil, true), map[string]*Settings{}
		for _, name := range names {
			got[name] = lookUp(t, shared, Target{Name: name})
		}
		if runs() != wantRuns {
			t.Errorf("%q: ssh ran %d times, want %d", config, runs(), wantRuns)
		}
		exact := NewResolver(ssh, nil, false)
		for _, name := range names {
			if diff := cmp.Diff(lookUp(t, exact, Target{Name: name}), got[name]); diff != "" {
				t.Errorf("%q, host %s (-ssh +shared):\n%s", config, name, diff)
			}
		}
	}
}

func TestSettingsFollowTheConfig(t *testing.T) {
	ssh, _ := withConfig(t, `Host gpu
	HostName node7
	AddressFamily inet6
	IdentityFile /keys/%r@%h:%p
	IdentityAgent $MY_AGENT
	UserKnownHostsFile "/my files/hosts" /more
	StrictHostKeyChecking yes
	ProxyJump bob@gate:2200,[2001:db8::1]
	RemoteCommand tmux`)
	s := lookUp(t, NewResolver(ssh, []string{"MY_AGENT=/a.sock"}, true), Target{Name: "gpu", User: "ada", Port: 23})
	got := []any{s.Hostname, s.Network, s.IdentityFiles, s.Agent, s.UserKnownHosts, s.Checking, s.Jumps, s.Overrides, s.Unsupported, s.LacksAcceptNew}
	want := []any{"node7", "tcp6", []string{"/keys/ada@node7:23"}, "/a.sock", []string{"/my files/hosts", "/more"}, Strict,
		[]Target{{Name: "gate", User: "bob", Port: 2200}, {Name: "2001:db8::1"}}, []string{"RemoteCommand=none"}, "", false}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatOnlySSHCanDoIsNamed(t *testing.T) {
	for config, want := range map[string]string{
		"ProxyCommand nc %h %p":              "ProxyCommand",
		"PreferredAuthentications hostbased": "PreferredAuthentications",
		"PubkeyAuthentication no":            "PubkeyAuthentication",
		"RevokedHostKeys /revoked":           "RevokedHostKeys",
		"Prot 22":                            "line 1: Bad configuration option",
	} {
		ssh, _ := withConfig(t, config)
		if got := lookUp(t, NewResolver(ssh, nil, true), Target{Name: "n1"}).Unsupported; !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", config, got, want)
		}
	}
}

func FuzzSettings(f *testing.F) {
	for _, seed := range []string{"", "port x", "proxyjump ,@,[", "identityfile ${\nuserknownhostsfile  a %", "Host [\nHost !", "rekeylimit -1"} {
		f.Add(seed)
	}
	r := NewResolver("", nil, true)
	f.Fuzz(func(t *testing.T, text string) {
		s := r.settings(Target{Name: "n1"}, parseOptions(text))
		for _, jump := range s.Jumps {
			if jump.Name == "" && s.Unsupported == "" {
				t.Errorf("%q gave a jump host with no name", text)
			}
		}
		if o := new(outline); o.scan(text) && o.class(Target{Name: "n1"}).Name == "n1" {
			t.Errorf("%q gave a class that could be taken for a host", text)
		}
	})
}
