package fleet

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// network is a Dialer whose agents answer every call with an empty Reply.
type network struct {
	Dialer
	mu     sync.Mutex
	logins map[string]int
	agents map[string]*wire.Conn
	// held, if set, keeps logins waiting until it is closed.
	held chan struct{}
}

type pipeStream struct{ net.Conn }

func (pipeStream) Route() transport.Route { return transport.Route{Via: transport.ViaRsh} }
func (pipeStream) Stderr() string         { return "" }

func (*network) Close() {}

func (n *network) Dial(_ context.Context, host hostfile.Host, _ func(string)) (transport.Stream, error) {
	if n.held != nil {
		<-n.held
	}
	if host.Name == "down" {
		return nil, errors.New("connection refused")
	}
	ours, theirs := net.Pipe()
	conn := wire.NewConn(theirs)
	n.mu.Lock()
	n.logins[host.Name]++
	n.agents[host.Name] = conn
	n.mu.Unlock()
	hello := wire.NewHello()
	if host.Name == "other-build" {
		hello.Messages++
	}
	conn.Send(hello)
	go func() {
		for {
			frame, err := conn.Receive()
			if _, quit := frame.Message.(wire.Quit); quit || err != nil {
				conn.Fail(io.EOF)
				return
			}
			if frame.Call != 0 {
				conn.SendCall(frame.Call, wire.Reply{})
			}
		}
	}()
	return pipeStream{ours}, nil
}

func newFleet(t *testing.T) (*Fleet, *network) {
	n := &network{logins: map[string]int{}, agents: map[string]*wire.Conn{}}
	f := NewWith(n)
	t.Cleanup(f.Close)
	return f, n
}

func wanting(names string, stages ...*Stage) Want {
	want := Want{Plan: &plan.Job{StartTimeout: time.Minute, HostTimeout: time.Hour}, Stages: stages}
	for name := range strings.SplitSeq(names, ",") {
		want.Hosts = append(want.Hosts, hostfile.Host{Name: name, Slots: 1})
	}
	return want
}

func mustReady(t *testing.T, f *Fleet, want Want) []*Member {
	t.Helper()
	members, err := f.Ready(t.Context(), want)
	if err != nil {
		t.Fatal(err)
	}
	return members
}

func (n *network) wantLogins(t *testing.T, want map[string]int) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !maps.Equal(n.logins, want) {
		t.Errorf("the logins were %v, want %v", n.logins, want)
	}
}

// history records which host has been through which stage.
type history struct {
	mu    sync.Mutex
	steps map[string]string
}

// stage fails on the host named failOn.
func (h *history) stage(name string, installs bool, failOn string) *Stage {
	return &Stage{Name: name, Installs: installs, Run: func(_ context.Context, m *Member) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.steps == nil {
			h.steps = map[string]string{}
		}
		h.steps[m.Name] += " " + name + m.Plan.Backend
		if m.Name == failOn {
			return errors.New(name + " failed")
		}
		return nil
	}}
}

func TestAHostIsReachedAgainOnlyIfItsAgentIsLostOrUnfit(t *testing.T) {
	f, n := newFleet(t)
	mustReady(t, f, wanting("a,b"))
	members := mustReady(t, f, wanting("a,b,c"))
	n.wantLogins(t, map[string]int{"a": 1, "b": 1, "c": 1})

	n.agents["a"].Fail(io.EOF)
	<-members[0].Gone()
	members[1].Unfit.Store(true)
	mustReady(t, f, wanting("a,b,c"))
	n.wantLogins(t, map[string]int{"a": 2, "b": 2, "c": 1})
	if !members[1].IsGone() {
		t.Error("the unfit agent is still there beside its successor")
	}
}

func TestThoseWhoWantAHostAtOnceShareOneLogin(t *testing.T) {
	f, n := newFleet(t)
	n.held = make(chan struct{})
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if _, err := f.Ready(t.Context(), wanting("a,b")); err != nil {
				t.Error(err)
			}
		})
	}
	close(n.held)
	group.Wait()
	n.wantLogins(t, map[string]int{"a": 1, "b": 1})
}

func TestAFailureStopsAllHostsUnlessTheyAreToKeepGoing(t *testing.T) {
	for _, c := range []struct {
		hosts     string
		keepGoing bool
		steps     map[string]string
		err       string
	}{
		{"a,down", false, nil, "down: connection refused"},
		{"a,b", false, map[string]string{"a": " sync", "b": " sync"}, "b: sync failed"},
		{"a,b,down", true, map[string]string{"a": " sync check", "b": " sync"}, "b: sync failed\ndown: connection refused"},
		{"other-build", false, nil, "another build of gorun"},
	} {
		f, _ := newFleet(t)
		var h history
		want := wanting(c.hosts, h.stage("sync", true, "b"), h.stage("check", false, ""))
		want.KeepGoing = c.keepGoing
		if _, err := f.Ready(t.Context(), want); err == nil || !strings.Contains(err.Error(), c.err) || !maps.Equal(h.steps, c.steps) {
			t.Errorf("%+v: the steps were %q, and the error %v", c, h.steps, err)
		}
	}
}

func TestTheFirstInstalledHostCompletesAProvisionalPlan(t *testing.T) {
	f, _ := newFleet(t)
	var h history
	want := wanting("a,b,c", h.stage("setup", true, "a"), h.stage("check", false, ""), h.stage("health", false, ""))
	want.Plan.Provisional, want.KeepGoing = true, true
	asked := ""
	want.Complete = func(_ context.Context, m *Member) (*plan.Job, error) {
		asked += m.Name
		return &plan.Job{Backend: "/whole"}, nil
	}
	_, _ = f.Ready(t.Context(), want)
	if asked != "b" || h.steps["c"] != " setup check/whole health/whole" || !want.Plan.Provisional {
		t.Errorf("%q was asked, and the steps were %q", asked, h.steps)
	}
}

func TestOneHostsFailureEndsTheWaitForAnothersInstallation(t *testing.T) {
	f, n := newFleet(t)
	endless := &Stage{Installs: true, Run: func(ctx context.Context, m *Member) error {
		if m.Name == "a" {
			return errors.New("no such module")
		}
		<-ctx.Done()
		return ctx.Err()
	}}
	if _, err := f.Ready(t.Context(), wanting("a,b", endless)); err == nil || err.Error() != "a: no such module" {
		t.Errorf("only a is to blame, not: %v", err)
	}
	mustReady(t, f, wanting("a,b"))
	n.wantLogins(t, map[string]int{"a": 1, "b": 1})
}

func TestTheWaitNamesAStageItsHostsAndTheirLatestLine(t *testing.T) {
	f, n := newFleet(t)
	var begun sync.WaitGroup
	begun.Add(2)
	end, ended := make(chan struct{}), make(chan error)
	go func() {
		_, err := f.Ready(t.Context(), wanting("n1,n2", &Stage{Name: "the container", Run: func(context.Context, *Member) error {
			begun.Done()
			<-end
			return nil
		}}))
		ended <- err
	}()
	begun.Wait()
	n.agents["n2"].Send(wire.Progress{Printed: "pulling"})
	for _, h := range f.Hosts() {
		h.Order(wire.Finish{}) // Its reply comes after the progress.
	}
	if got, want := f.Waiting().What, "the container on n[1-2]: pulling"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	close(end)
	if err := <-ended; err != nil || f.Waiting().What != "" {
		t.Errorf("%v, and still waiting for %q", err, f.Waiting().What)
	}
}

func TestMessagesFromBeforeTheJobReachItsLog(t *testing.T) {
	f, _ := newFleet(t)
	f.Log.Warn().Msg("early")
	f.Log.Debug().Msg("hidden")
	var log strings.Builder
	f.LogTo(zerolog.New(&log).Level(zerolog.InfoLevel))
	f.Log.Info().Msg("late")
	if text := log.String(); !strings.Contains(text, "early") || !strings.Contains(text, "late") || strings.Contains(text, "hidden") {
		t.Error(text)
	}
}
