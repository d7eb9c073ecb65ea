package netprobe

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/admit"
)

func listen(t *testing.T) *Responder {
	t.Helper()
	r, err := Listen()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

func call(t *testing.T, r *Responder) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(r.Info().Port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func checkOne(t *testing.T, port int, token []byte) Outcome {
	return Check(t.Context(), Request{Targets: []Target{{[]string{"127.0.0.1"}, port, token}}, Timeout: time.Minute}).Outcomes[0][0]
}

func TestOnlyTheRightResponderCounts(t *testing.T) {
	right, other := listen(t).Info(), listen(t).Info()
	if right.Machine != other.Machine {
		t.Errorf("one machine is both %q and %q", right.Machine, other.Machine)
	}
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = echo.Close() }()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	for port, want := range map[int]Outcome{right.Port: reached, other.Port: stranger, echo.Addr().(*net.TCPAddr).Port: stranger} {
		if got := checkOne(t, port, right.Token); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestClosedResponderRefuses(t *testing.T) {
	r := listen(t)
	r.Close()
	if got := checkOne(t, r.Info().Port, r.Info().Token); got != "connection refused" {
		t.Errorf("got %q", got)
	}
}

func TestStrangersLearnNothingAndShutNobodyOut(t *testing.T) {
	r := listen(t)
	curious := call(t, r)
	if _, err := curious.Write(make([]byte, secretSize)); err != nil {
		t.Fatal(err)
	}
	if said, _ := io.ReadAll(curious); len(said) > 0 {
		t.Errorf("a stranger was told %q", said)
	}
	for range admit.Few + 10 {
		call(t, r)
	}
	if got := checkOne(t, r.Info().Port, r.Info().Token); got != reached {
		t.Errorf("behind idle callers: %q", got)
	}
}

// The addresses here are the delays after which they answer, on a fake clock.
func TestRaceWaitsOnlyAsLongAsItMust(t *testing.T) {
	try := func(ctx context.Context, _ Target, address string) Outcome {
		delay, _ := time.ParseDuration(address)
		select {
		case <-time.After(delay):
			return reached
		case <-ctx.Done():
			return silent
		}
	}
	for _, c := range []struct {
		delays        []string
		waitForSilent bool
		want          []Outcome
		takes         time.Duration
	}{
		{[]string{"1ms", "1h"}, false, []Outcome{reached, untried}, time.Millisecond},
		{[]string{"50ms", "1ms"}, false, []Outcome{reached, reached}, 50 * time.Millisecond},
		{[]string{"1h", "1ms"}, false, []Outcome{outrun, reached}, linger + 2*time.Millisecond},
		{[]string{"3s", "1ms"}, true, []Outcome{reached, reached}, 3 * time.Second},
		{[]string{"1h", "1h"}, false, []Outcome{silent, silent}, checkTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), checkTimeout)
			defer cancel()
			start := time.Now()
			got := race(ctx, Target{Addresses: c.delays}, Request{WaitForSilent: c.waitForSilent}, try)
			if !slices.Equal(got, c.want) || time.Since(start) != c.takes {
				t.Errorf("%v: got %q after %v, want %q after %v", c.delays, got, time.Since(start), c.want, c.takes)
			}
		})
	}
}

func TestLinkOf(t *testing.T) {
	sys := t.TempDir()
	for _, dir := range []string{"eth0/device", "br0/bridge", "br0/lower_bond0/lower_eth0/device", "cni0/bridge", "cni0/lower_veth1", "veth0"} {
		if err := os.MkdirAll(filepath.Join(sys, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]Link{"eth0": Hardware, "br0": Hardware, "cni0": Inward, "veth0": Virtual} {
		if got := linkOf(net.FlagRunning, filepath.Join(sys, name)); got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
	if got := linkOf(0, filepath.Join(sys, "eth0")); got != Inward {
		t.Errorf("without carrier: got %v", got)
	}
}
