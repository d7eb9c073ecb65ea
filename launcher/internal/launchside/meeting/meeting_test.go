package meeting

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
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTerms are those of node rank 0 of three, with a home of its own.
func newTerms(t *testing.T, environ ...string) Terms {
	var claims ports.Claims
	defer claims.Release()
	picked, err := claims.Pick(1)
	check(t, err)
	return Terms{
		Host: "127.0.0.1", Port: picked[0], Chairs: new(true), Patience: time.Minute, Reach: time.Minute, Environ: append(environ, "HOME="+t.TempDir()),
		Application: Application{Name: "a", RunID: "id", Static: true, MinHosts: 3, MaxHosts: 3, Ranks: 2},
	}
}

// openHall lets guests in, for a job that is never run.
func openHall(t *testing.T, terms Terms) *Hall {
	own, hall, err := Convene(t.Context(), terms, zerolog.Nop())
	check(t, err)
	f, err := fleet.New(transport.Config{})
	check(t, err)
	j := job.New(&plan.Job{}, f, job.Config{})
	hall.Host(j)
	t.Cleanup(func() {
		hall.shut()
		own.conn.Fail(net.ErrClosed)
		j.Abandon()
	})
	return hall
}

// join returns once the hall has the guest, or has turned it away.
func join(t *testing.T, hall *Hall, name string, nodeRank int, change func(*Terms)) (*Guest, error) {
	terms := hall.terms
	terms.Name, terms.NodeRank, terms.Chairs = name, nodeRank, new(false)
	if change != nil {
		change(&terms)
	}
	guest, _, err := Convene(t.Context(), terms, zerolog.Nop())
	if err == nil {
		t.Cleanup(func() { guest.conn.Fail(net.ErrClosed) })
		_, err = guest.conn.Receive() // the hall's first word
	}
	return guest, err
}

func TestAHostOfAnotherJobIsTurnedAway(t *testing.T) {
	hall := openHall(t, newTerms(t))
	_, err := join(t, hall, "b", 1, nil)
	check(t, err)
	for want, change := range map[string]func(*Terms){
		"--rdzv-id":                   func(t *Terms) { t.RunID = "other" },
		"--rdzv-backend":              func(t *Terms) { t.Static = false },
		"it has --nnodes 3:4":         func(t *Terms) { t.MaxHosts = 4 },
		"b has --node-rank 1 already": func(t *Terms) { t.NodeRank = 1 },
		"--node-rank is out of range": func(t *Terms) { t.NodeRank = 3 },
		"--nproc-per-node":            func(t *Terms) { t.Ranks = 0 },
	} {
		if _, err := join(t, hall, "c", 2, change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOnlyASharedSecretProvesHostsToEachOther(t *testing.T) {
	const one, other = SecretVariable + "=one", SecretVariable + "=other"
	for _, c := range []struct {
		chair, guest string
		sharedHome   bool
		want         string
	}{
		{"", "", true, "proven: true true"},
		{"", "", false, "proven: false false"},
		{one, one + "\r\n", false, "proven: true true"},
		{one, other, true, "it lacks the job's " + SecretVariable},
		{one, "", true, "it lacks the job's " + SecretVariable},
		{"", one, true, "lacks this host's " + SecretVariable},
	} {
		hall := openHall(t, newTerms(t, c.chair))
		guest, err := join(t, hall, "b", 1, func(terms *Terms) {
			terms.Environ = []string{c.guest, terms.Environ[1]}
			if !c.sharedHome {
				terms.Environ[1] = "HOME=" + t.TempDir()
			}
		})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint("proven: ", guest.proven, hall.Agents()["b"] != nil)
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

func TestHostsAreSeatedByNodeRankAndTheAbsentAreNamed(t *testing.T) {
	terms := newTerms(t)
	terms.Expected = []string{"a", "b", "c"}
	hall := openHall(t, terms)
	hall.Do(run.Open{})
	_, err := join(t, hall, "b", 2, func(t *Terms) { t.Ranks = 1 })
	check(t, err)
	if got := hall.Waiting().What; got != "c, node rank 1 (2 of 3 hosts are here: a,b)" {
		t.Errorf("waiting for %s", got)
	}
	_, err = join(t, hall, "c", 1, nil)
	check(t, err)
	hosts := ""
	for _, slot := range hall.prepare(hall.attempt).(run.Prepared).Slots {
		hosts += slot.Host
	}
	if hosts != "aaccb" {
		t.Errorf("the ranks are on %s", hosts)
	}
	port, err := net.Listen("tcp", terms.endpoint())
	if err != nil {
		t.Fatalf("rank 0 cannot have the port: %v", err)
	}
	check(t, port.Close())
}

func TestAGuestWaitsForTheChairOnlySoLong(t *testing.T) {
	terms := newTerms(t)
	terms.Chairs, terms.Reach = new(false), 50*time.Millisecond
	if _, _, err := Convene(context.Background(), terms, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), "node rank 0 at "+terms.endpoint()+" did not answer") {
		t.Errorf("got %v", err)
	}
}

// The test plays a chair that the guest has no reason to trust.
func TestAChairCanAskForNothingButTheGuestsOwnCommand(t *testing.T) {
	turn := func(change func(*wire.Turn)) wire.Turn {
		turn := wire.Turn{JobID: "j", MasterAddr: "elsewhere", MasterPort: 1, Hosts: 3, Size: 6, RoleSize: 6}
		change(&turn)
		return turn
	}
	const misfit = "does not fit"
	for _, c := range []struct {
		message any
		want    string
	}{
		{turn(func(*wire.Turn) {}), "ran, with the master 127.0.0.1"},
		{wire.Setup{}, "no chair may"},
		{wire.Input{}, "no chair may"},
		{inspect.Request{}, "without the secret"},
		{turn(func(t *wire.Turn) { t.JobID = "../x" }), misfit},
		{turn(func(t *wire.Turn) { t.MasterAddr = "a b" }), misfit},
		{turn(func(t *wire.Turn) { t.Host = 1 }), misfit},
		{turn(func(t *wire.Turn) { t.Hosts = 1 }), misfit},
		{turn(func(t *wire.Turn) { t.FirstRank = 5 }), misfit},
		{turn(func(t *wire.Turn) { t.Attempt = -1 }), misfit},
	} {
		ours, theirs := net.Pipe()
		chair, guest, got := wire.NewConn(ours), newGuest(newTerms(t), link{theirs, theirs}, false), ""
		chair.Send(c.message)
		chair.Send(wire.Notice{Last: true})
		heard := make(chan string)
		go func() {
			all := ""
			for frame, err := chair.Receive(); err == nil; frame, err = chair.Receive() {
				all += fmt.Sprint(frame.Message)
				if frame.Message == any(wire.Quit{}) {
					chair.Fail(net.ErrClosed)
				}
			}
			heard <- all
		}()
		parting := guest.Attend(func(turn wire.Turn) (*job.Job, func(), error) {
			got = "ran, with the master " + turn.MasterAddr
			return nil, nil, errors.New("/private/path is missing")
		}, nil, zerolog.Nop())
		got += parting.Message
		if !strings.Contains(got, c.want) || strings.HasPrefix(got, "ran") != strings.HasPrefix(c.want, "ran") {
			t.Errorf("%+v: got %q, want %q", c.message, got, c.want)
		}
		if all := <-heard; strings.Contains(all, "/private") {
			t.Errorf("the chair heard %s", all)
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
		if got := findSecret(t.Context(), []string{"HOME=" + home}, create); got.text+"\n" != string(stored) || got.required {
			t.Errorf("got %+v, want %q", got, stored)
		}
	}
}
