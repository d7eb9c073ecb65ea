package nccl

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// answer is what NCCL 2.26 and later print when two ranks of eight stay behind in
// one communicator, and a process of another does not answer.
func answer(launched int) string {
	return fmt.Sprintf(`NCCL version 2.30.7 compiled with CUDA 12.9
CUDA runtime version 12090, driver version 12090

Communicators... (0.002s)
=============

Errors
======

INCOMPLETE
  Missing communicator data from 1 job process
  Process 99 on node 10.0.0.3 managing GPU 0

#1-0 (00000000000000bb) INCOMPLETE
  Missing communicator data from 1 rank
  Rank 1 -- GPU 0 managed by process 99 on node 10.0.0.3

Warnings
========

#0-0 (00000000000000aa) MISMATCH
  Communicator ranks have different status
  7 ranks have status RUNNING
  Rank 2 has status INIT -- GPU 2 managed by process 12 on node 10.0.0.1
  Communicator ranks have different AllReduce operation counts
  5 ranks have launched up to operation %d
  2 ranks have launched up to operation 40
  Rank 4 -- GPU 0 managed by process 20 on node fd00::2
  Rank 5 -- GPU 1 (NVML 3) managed by process 21 on node fd00::2
  Rank 6 has not launched any operations -- GPU 2 managed by process 22 on node fd00::2

`, launched)
}

// listen opens a port as NCCL does, so that others can share it.
func listen(t *testing.T, address string) *net.TCPListener {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	l, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l.(*net.TCPListener)
}

// serve follows NCCL's side of the protocol, and counts the connections.
func serve(l net.Listener, status func(call int) string) *atomic.Int32 {
	calls := new(atomic.Int32)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			call := int(calls.Add(1))
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				command := strings.ToLower(lines.Text())
				if command == "verbose status" {
					_, _ = io.WriteString(conn, status(call))
					break
				}
				_, _ = io.WriteString(conn, map[string]string{"client protocol 2": "SERVER PROTOCOL 2\n", "timeout 1": "OK\n"}[command])
			}
			_ = conn.Close()
		}
	}()
	return calls
}

// rank starts a process whose NCCL_RAS_ADDR names a listener, and that holds those given.
func rank(t *testing.T, named net.Listener, held ...*net.TCPListener) []int {
	t.Helper()
	cmd := exec.Command("sh", "-c", "echo; read line")
	cmd.Env = []string{"NCCL_RAS_ADDR=" + named.Addr().String()}
	for _, l := range held {
		f, _ := l.File()
		defer func() { _ = syscall.SetNonblock(int(f.Fd()), true); _ = f.Close() }()
		cmd.ExtraFiles = append(cmd.ExtraFiles, f)
	}
	_, _ = cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	_, _ = stdout.Read(make([]byte, 1))
	return []int{cmd.Process.Pid}
}

func TestCountsThatStayApartAreReported(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	pids := rank(t, l, l)
	serve(l, func(int) string { return answer(41) })
	want := Status{Answered: true, Silent: []Process{{99, "10.0.0.3"}}, Gaps: []Gap{{"00000000000000aa", "AllReduce", []Count{
		{0, 1, []Process{{22, "fd00::2"}}}, {40, 2, []Process{{20, "fd00::2"}, {21, "fd00::2"}}}, {41, 5, nil},
	}}}}
	if diff := cmp.Diff(want, Ask(t.Context(), pids)); diff != "" {
		t.Error(diff)
	}
}

func TestCountsThatMoveAreNot(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	pids := rank(t, l, l)
	serve(l, func(call int) string { return answer(41 + call) })
	if got := Ask(t.Context(), pids); !got.Answered || len(got.Gaps) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestHalfAnAnswerIsAProblem(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	pids := rank(t, l, l)
	serve(l, func(int) string { return answer(41)[:100] })
	if got := Ask(t.Context(), pids); got.Answered || got.Problem == "" {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyTheJobsOwnNCCLIsAsked(t *testing.T) {
	theirs := listen(t, "127.0.0.1:0")
	unrelated := listen(t, "127.0.0.1:0")
	without := rank(t, theirs, unrelated)
	ours := listen(t, theirs.Addr().String())
	sharing := rank(t, ours, ours)
	var calls []*atomic.Int32
	for _, l := range []net.Listener{theirs, unrelated, ours} {
		calls = append(calls, serve(l, func(int) string { return answer(41) }))
	}
	if got := Ask(t.Context(), without); !cmp.Equal(got, Status{}) {
		t.Errorf("a job without NCCL got %+v", got)
	}
	if got := Ask(t.Context(), sharing); !strings.Contains(got.Problem, "another job shares its port") {
		t.Errorf("a job that shares the port got %+v", got)
	}
	for i, n := range calls {
		if n.Load() != 0 {
			t.Errorf("listener %d was called", i)
		}
	}
}
