package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newConfig is for node rank 0 of three, with a home of its own.
func newConfig(t *testing.T, environ ...string) Config {
	var claims ports.Claims
	defer claims.Release()
	picked, err := claims.Pick(1)
	check(t, err)
	return Config{
		Host: "127.0.0.1", Port: picked[0], IsHost: new(true), JoinTimeout: time.Minute, DialTimeout: time.Minute, Environ: append(environ, "HOME="+t.TempDir()),
		NodeInfo: NodeInfo{Name: "a", RunID: "id", Static: true, MinHosts: 3, MaxHosts: 3, Ranks: 2},
	}
}

// startServer accepts nodes, for a job that is never run.
func startServer(t *testing.T, config Config) *Server {
	own, server, err := listenOrDial(t.Context(), config, zerolog.Nop())
	check(t, err)
	f, err := fleet.New(transport.Config{})
	check(t, err)
	j := job.New(&plan.Job{}, f, job.Config{})
	server.Serve(j)
	t.Cleanup(func() {
		server.close()
		own.conn.Fail(net.ErrClosed)
		j.Abandon()
	})
	return server
}

// join returns once the server has the node, or has turned it away.
func join(t *testing.T, server *Server, name string, nodeRank int, change func(*Config)) (*Node, error) {
	config := server.config
	config.Name, config.NodeRank, config.IsHost = name, nodeRank, new(false)
	if change != nil {
		change(&config)
	}
	node, _, err := listenOrDial(t.Context(), config, zerolog.Nop())
	if err == nil {
		t.Cleanup(func() { node.conn.Fail(net.ErrClosed) })
		_, err = node.conn.Receive() // the server's first word
	}
	return node, err
}

func TestAHostOfAnotherJobIsTurnedAway(t *testing.T) {
	server := startServer(t, newConfig(t))
	_, err := join(t, server, "b", 1, nil)
	check(t, err)
	for want, change := range map[string]func(*Config){
		"--rdzv-id":                   func(t *Config) { t.RunID = "other" },
		"--rdzv-backend":              func(t *Config) { t.Static = false },
		"it has --nnodes 3:4":         func(t *Config) { t.MaxHosts = 4 },
		"b has --node-rank 1 already": func(t *Config) { t.NodeRank = 1 },
		"--node-rank is out of range": func(t *Config) { t.NodeRank = 3 },
		"--nproc-per-node":            func(t *Config) { t.Ranks = 0 },
	} {
		if _, err := join(t, server, "c", 2, change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOnlyASharedSecretProvesHostsToEachOther(t *testing.T) {
	const one, other = SecretVariable + "=one", SecretVariable + "=other"
	for _, c := range []struct {
		server, node string
		sharedHome   bool
		want         string
	}{
		{"", "", true, "proven: true true"},
		{"", "", false, "proven: false false"},
		{one, one + "\r\n", false, "proven: true true"},
		{one, other, true, "it lacks the job's " + SecretVariable},
		{one, "", true, "it lacks the job's " + SecretVariable},
		{"", one, true, "lacks the job's " + SecretVariable},
	} {
		server := startServer(t, newConfig(t, c.server))
		node, err := join(t, server, "b", 1, func(config *Config) {
			config.Environ = []string{c.node, config.Environ[1]}
			if !c.sharedHome {
				config.Environ[1] = "HOME=" + t.TempDir()
			}
		})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint("proven: ", node.proven, server.Agents()["b"] != nil)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestASecretThatOthersCanReadIsNotUsed(t *testing.T) {
	home := t.TempDir()
	environ := []string{"HOME=" + home}
	if made := homeSecret(environ, true); made.text == "" || homeSecret(environ, true) != made {
		t.Fatal("the home keeps no secret")
	}
	check(t, os.Chmod(filepath.Join(home, ".local/state/gorun/meeting-secret"), 0o644))
	if homeSecret(environ, true).text != "" {
		t.Error("it was used")
	}
}

func TestHostsAreOrderedByNodeRankAndTheAbsentAreNamed(t *testing.T) {
	config := newConfig(t)
	config.Expected = []string{"a", "b", "c"}
	server := startServer(t, config)
	server.Do(run.Open{})
	_, err := join(t, server, "b", 2, func(t *Config) { t.Ranks = 1 })
	check(t, err)
	if got := server.Waiting().What; got != "c, node rank 1 (2 of 3 hosts are here: a,b)" {
		t.Errorf("waiting for %s", got)
	}
	_, err = join(t, server, "c", 1, nil)
	check(t, err)
	check(t, server.gather(server.attempt))
	hosts := ""
	for _, m := range server.attempt.members {
		hosts += strings.Repeat(m.Name, m.Ranks)
	}
	if hosts != "aaccb" {
		t.Errorf("the ranks are on %s", hosts)
	}
	check(t, server.openMaster(server.attempt))
	port, err := net.Listen("tcp", config.endpoint())
	if err != nil {
		t.Fatalf("rank 0 cannot have the port: %v", err)
	}
	check(t, port.Close())
}

func TestANodeWaitsForTheServerOnlySoLong(t *testing.T) {
	config := newConfig(t)
	config.IsHost, config.DialTimeout = new(false), 50*time.Millisecond
	if _, _, err := listenOrDial(context.Background(), config, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), "node rank 0 at "+config.endpoint()+" did not answer") {
		t.Errorf("got %v", err)
	}
}

// The test plays a server that the node has no reason to trust.
func TestAServerCanAskForNothingButTheNodesOwnCommand(t *testing.T) {
	assignment := func(change func(*Assignment)) Assignment {
		assignment := Assignment{JobID: "j", MasterAddr: "elsewhere", MasterPort: 1, Hosts: 3, Size: 6, RoleSize: 6}
		change(&assignment)
		return assignment
	}
	const misfit = "does not fit"
	for _, c := range []struct {
		message any
		want    string
	}{
		{assignment(func(*Assignment) {}), "ran, with the master 127.0.0.1"},
		{wire.Setup{}, "no rendezvous server may"},
		{wire.Input{}, "no rendezvous server may"},
		{inspect.Request{}, "without the secret"},
		{netprobe.Request{}, "more than a test of the network"},
		{assignment(func(t *Assignment) { t.JobID = "../x" }), misfit},
		{assignment(func(t *Assignment) { t.MasterAddr = "a b" }), misfit},
		{assignment(func(t *Assignment) { t.Host = 1 }), misfit},
		{assignment(func(t *Assignment) { t.Hosts = 1 }), misfit},
		{assignment(func(t *Assignment) { t.FirstRank = 5 }), misfit},
		{assignment(func(t *Assignment) { t.Attempt = -1 }), misfit},
	} {
		ours, theirs := net.Pipe()
		server, node, got := wire.NewConn(ours), newNode(newConfig(t), link{theirs, theirs, false}), ""
		server.Send(c.message)
		server.Send(Notice{Last: true})
		heard := make(chan string)
		go func() {
			all := ""
			for frame, err := server.Receive(); err == nil; frame, err = server.Receive() {
				all += fmt.Sprint(frame.Message)
				if frame.Message == any(wire.Quit{}) {
					server.Fail(net.ErrClosed)
				}
			}
			heard <- all
		}()
		result := node.Run(func(assignment Assignment) (*job.Job, func(), error) {
			got = "ran, with the master " + assignment.MasterAddr
			return nil, nil, errors.New("/private/path is missing")
		}, nil, zerolog.Nop())
		got += result.Message
		if !strings.Contains(got, c.want) || strings.HasPrefix(got, "ran") != strings.HasPrefix(c.want, "ran") {
			t.Errorf("%+v: got %q, want %q", c.message, got, c.want)
		}
		if all := <-heard; strings.Contains(all, "/private") {
			t.Errorf("the server heard %s", all)
		}
	}
}

// The first release with a rendezvous wrote the file in testdata.
func TestAStoredSecretIsStillRead(t *testing.T) {
	stored, err := os.ReadFile("testdata/meeting-secret")
	check(t, err)
	home := t.TempDir()
	dir := filepath.Join(home, ".local/state/gorun")
	check(t, os.MkdirAll(dir, 0o700))
	check(t, os.WriteFile(filepath.Join(dir, "meeting-secret"), stored, 0o600))
	for _, create := range []bool{false, true} {
		if got := findSecret(t.Context(), []string{"HOME=" + home}, create); got.text+"\n" != string(stored) || got.given {
			t.Errorf("got %+v, want %q", got, stored)
		}
	}
}
