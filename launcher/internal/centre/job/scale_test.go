package job

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
)

// The simulation runs the real launcher and the real agents, with loopback
// connections for SSH and no processes for ranks. The agents live in farms,
// copies of this program, so that the launcher's costs can be told from theirs.

const (
	farmVariable = "GORUN_TEST_FARM"
	hostsPerFarm = 125
	slots        = 8
)

func TestMain(m *testing.M) {
	if os.Getenv(farmVariable) != "" {
		farm()
		return
	}
	m.Run()
}

// farm serves an agent on each connection, until its standard input ends.
func farm() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Println(listener.Addr())
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				panic(err)
			}
			ranks := &simulatedRanks{exited: map[int]func(proctree.Status){}}
			go func() {
				_ = agent.New(conn, agent.Host{Processes: func() agent.Processes { return ranks }, Guard: noGuard{}}).Serve()
			}()
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// simulatedRanks each print a line, and succeed on USR1.
type simulatedRanks struct {
	mu     sync.Mutex
	exited map[int]func(proctree.Status)
}

func (s *simulatedRanks) Start(spec proctree.Spec, exited func(proctree.Status)) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exited[len(s.exited)+1] = exited
	_, err := spec.Files[1].WriteString("started\n")
	return len(s.exited), err
}

func (s *simulatedRanks) Signal(pid int, sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch sig {
	case syscall.SIGUSR1:
		s.exited[pid](proctree.Status{})
	case syscall.SIGTERM:
		s.exited[-pid](proctree.Status{Code: 143, Signal: "SIGTERM"})
	}
}

func (*simulatedRanks) Descendants([]int) []proctree.Process { return nil }

type noGuard struct{}

func (noGuard) Clear(agent.Remains)  {}
func (noGuard) Own(string)           {}
func (noGuard) Disown(string)        {}
func (noGuard) Expect(time.Duration) {}

// farms is a dialer. It needs no other method than these.
type farms struct {
	fleet.Dialer
	addresses []string
	dialled   atomic.Int64
}

func startFarms(tb testing.TB, hosts int) *farms {
	f := &farms{}
	for range (hosts + hostsPerFarm - 1) / hostsPerFarm {
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stderr = []string{farmVariable + "=1", "GORACE=atexit_sleep_ms=0"}, os.Stderr
		lifeline, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		must(tb, cmd.Start())
		tb.Cleanup(func() {
			must(tb, lifeline.Close())
			must(tb, cmd.Wait())
		})
		address, err := bufio.NewReader(out).ReadString('\n')
		must(tb, err)
		f.addresses = append(f.addresses, strings.TrimSpace(address))
	}
	return f
}

func (f *farms) Dial(context.Context, hostfile.Host, func(string)) (transport.Stream, error) {
	conn, err := net.Dial("tcp", f.addresses[int(f.dialled.Add(1))%len(f.addresses)])
	return simulatedStream{conn}, err
}

func (*farms) Close() {}

type simulatedStream struct{ net.Conn }

func (simulatedStream) Route() transport.Route { return transport.Route{Via: transport.ViaRsh} }
func (simulatedStream) Stderr() string         { return "" }

// roll counts the ranks' lines, and says when all have started.
type roll struct{ sync.WaitGroup }

func (r *roll) Write(p []byte) (int, error) {
	r.Add(-bytes.Count(p, []byte("started\n")))
	return len(p), nil
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// simulate calls running once every rank has started, and sends what it returns.
func simulate(tb testing.TB, f *farms, hosts int, running func() os.Signal) *outcome.Attempt {
	list, err := hostfile.ParseList(fmt.Sprintf("n[1-%d]:%d", hosts, slots))
	must(tb, err)
	var started roll
	started.Add(hosts * slots)
	signals := make(chan os.Signal, 1)
	spec := &plan.Job{Recipe: site.Recipe{Command: []string{"/bin/sh"}, Dir: "/", Interfaces: []string{"127.0.0.1"}}, Hosts: list, NumProc: hosts * slots,
		StartTimeout: time.Minute, HostTimeout: time.Minute, Grace: time.Minute}
	for i := range 100 { // a usual environment
		spec.Forward = append(spec.Forward, fmt.Sprintf("VARIABLE_%d=%060d", i, i))
	}
	j := New(spec, fleet.NewWith(f), Config{Signals: signals})
	for _, reader := range (output.Console{Stdout: &started, Level: zerolog.Disabled}).Readers() {
		j.Bus.Subscribe(reader)
	}
	go func() {
		started.Wait()
		signals <- running()
	}()
	return j.Run(tb.Context())
}

func TestASimulatedJobEndsAsItsRanksDo(t *testing.T) {
	const hosts = 20
	f := startFarms(t, hosts)
	for sig, want := range map[syscall.Signal]outcome.State{syscall.SIGUSR1: outcome.Finished, syscall.SIGTERM: outcome.Stopped} {
		a := simulate(t, f, hosts, func() os.Signal { return sig })
		if len(a.Ranks) != hosts*slots || (a.Status() == 0) != (want == outcome.Finished) {
			t.Fatalf("%v: %d ranks, and %q", sig, len(a.Ranks), a.Summary())
		}
		for i, r := range a.Ranks {
			if r.Rank != i || r.State != want || r.Host != fmt.Sprint("n", i/slots+1) {
				t.Fatalf("%v: rank %d is %+v", sig, i, r)
			}
		}
	}
}

// BenchmarkSimulatedJob goes from small to large, since peak memory only rises.
func BenchmarkSimulatedJob(b *testing.B) {
	const idle = 30 * time.Second
	usage := func() (cpu time.Duration, peakMB float64) {
		var u syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u)
		return time.Duration(u.Utime.Nano() + u.Stime.Nano()), float64(u.Maxrss) * 1024 / 1e6
	}
	for _, hosts := range []int{125, 1250} {
		b.Run(fmt.Sprint(hosts, "x", slots), func(b *testing.B) {
			f := startFarms(b, hosts)
			for b.Loop() {
				began, released := time.Now(), make(chan time.Time, 1)
				a := simulate(b, f, hosts, func() os.Signal {
					b.ReportMetric(time.Since(began).Seconds(), "start-s")
					before, _ := usage()
					time.Sleep(idle)
					after, _ := usage()
					b.ReportMetric(100*float64(after-before)/float64(idle), "idle-%")
					released <- time.Now()
					return syscall.SIGUSR1
				})
				if a.Ending != nil {
					b.Fatal(a.Summary())
				}
				_, peak := usage()
				b.ReportMetric(time.Since(<-released).Seconds(), "teardown-s")
				b.ReportMetric(peak, "launcher-MB")
				b.ReportMetric(0, "ns/op")
			}
		})
	}
}
