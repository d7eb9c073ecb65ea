package inspect

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
	"github.com/gorun/gorun/test/cluster"
)

// prelude takes up line 1 of each test's rank.py.
const prelude = "import ctypes, multiprocessing, os, queue, signal, subprocess, sys, threading, time; print(flush=True)\n"

// A testRank is a shell command that runs beside a rank.py, as an agent would start it.
type testRank struct {
	t   *testing.T
	in  Inspector
	pid int
}

func startRank(t *testing.T, command, program string) *testRank {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	t.Parallel()
	cmd := exec.Command("/bin/sh", "-c", command)
	cmd.Dir, cmd.Stderr = t.TempDir(), os.Stderr
	cmd.Env = []string{"PATH=" + cluster.Path, "PYTHON=" + cluster.Program(t, "python3")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := os.WriteFile(filepath.Join(cmd.Dir, "rank.py"), []byte(prelude+program), 0o600); err != nil {
		t.Fatal(err)
	}
	_, _ = cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); _ = cmd.Wait() })
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	return &testRank{t: t, pid: cmd.Process.Pid}
}

// await asks until the answer is as wanted.
func (r *testRank) await(req Request, want func(Rank) bool) Rank {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(30 * time.Millisecond) {
		got := r.in.Answer(req, map[int]int{7: r.pid}).Ranks[0]
		if got.Problem == "" && want(got) {
			return got
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("the last answer was %+v", got)
		}
	}
}

func gist(s Scene) string {
	parts := []string{s.Spot.String(), string(s.Spot.Wait), s.HelperIs, s.Helper.String(), string(s.Helper.Wait), s.Kernel, s.Unread}
	if s.Stopped {
		parts = append(parts, "stopped")
	}
	if s.Spinning {
		parts = append(parts, "spinning")
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

const (
	direct   = "exec $PYTHON rank.py"
	reads    = "def load(): os.read(os.pipe()[0], 1)\n"
	fakeComm = "class comm: Allreduce = time.sleep\n"
	fakeGPU  = "import mmap; os.mkdir('dev'); f = open('dev/nvidia0', 'w+'); f.truncate(1); device = mmap.mmap(f.fileno(), 1)\n"
	fakeData = "exec(compile('def fetch(item): item()', '/site-packages/torch/utils/data/_utils/fetch.py', 'exec'))\n" +
		"exec(compile('def get(): time.sleep(600)', '/site-packages/torch/utils/data/dataloader.py', 'exec'))\n"
	spinInC = "import hashlib; hashlib.pbkdf2_hmac('sha1', b'', b'', 1 << 30)\n"
)

func TestScenes(t *testing.T) {
	for name, c := range map[string]struct{ command, program, want string }{
		"a blocked read":             {direct, reads + "load()", "load (rank.py:2); sleeping in read of a pipe"},
		"behind wrappers":            {`sleep 600 & sh -c '$PYTHON rank.py; :' | cat`, reads + "load()", "load (rank.py:2); sleeping in read of a pipe"},
		"a wrapper that is replaced": {`echo; sleep 0.3; ` + direct, "time.sleep(600)", "<module> (rank.py:2)"},
		"an orphan":                  {`($PYTHON rank.py &); exec sleep 600`, "time.sleep(600)", "<module> (rank.py:2)"},
		"a call into C":              {direct, fakeComm + "comm.Allreduce(600)", "Allreduce (rank.py:3); ranks"},
		"a socket's recv":            {direct, "class sock: recv = time.sleep\nsock.recv(600)", "<module> (rank.py:3)"},
		"a stopped process":          {direct, "os.kill(os.getpid(), signal.SIGSTOP)", "<module> (rank.py:2); stopped"},
		"a worker among idle ones": {direct, "def load(i): time.sleep(600 * (i == 5))\nmultiprocessing.Pool(3).map(load, range(9))",
			"<module> (rank.py:3); children; its child process; load (rank.py:2)"},
		"a loader's worker that waits": {direct, fakeData + "def item(): threading.Event().wait()\n" +
			"multiprocessing.Process(target=multiprocessing.Event().wait).start()\nmultiprocessing.Process(target=fetch, args=[item]).start()\nget()",
			"<module> (rank.py:7); data; its child process; item (rank.py:4); threads"},
		"a Python wrapper": {direct, "os.system('$PYTHON -c \"import time; time.sleep(600)\"')",
			"<module> (rank.py:2); children; its child process; <module> (<string>:1)"},
		"a thread that trains": {direct, fakeComm + "def train(): comm.Allreduce(600)\nthreading.Thread(target=lambda: time.sleep(600)).start()\nt = threading.Thread(target=train); t.start(); t.join()",
			"<module> (rank.py:5); threads; another of its threads; Allreduce (rank.py:3); ranks"},
		"a held GIL": {direct, "def hog(): time.sleep(0.2); ctypes.PyDLL(None).pause()\nthreading.Thread(target=hog).start()\nwhile True: time.sleep(0.01)",
			"<module> (rank.py:4); the thread that holds its GIL; hog (rank.py:2)"},
		"a spin beside a GPU": {direct, fakeGPU + spinInC, "<module> (rank.py:3); spinning"},
		"a spin with no GPU":  {direct, spinInC, "<module> (rank.py:2)"},
		"another program":     {`echo; cat; :`, "", "cat; sleeping in read of a pipe; not a Python program"},
	} {
		t.Run(name, func(t *testing.T) {
			startRank(t, c.command, c.program).await(Request{Stacks: true}, func(r Rank) bool { return gist(r.Scene) == c.want })
		})
	}
}

func TestProcessesAndThreadsThatLookAlikeAreFolded(t *testing.T) {
	r := startRank(t, direct, `
for _ in range(3): multiprocessing.Process(target=time.sleep, args=[600]).start()
for _ in range(5): threading.Thread(target=time.sleep, args=[600]).start()
time.sleep(600)`)
	r.await(Request{Stacks: true}, func(r Rank) bool {
		var shape []string
		for _, p := range r.Processes {
			shape = append(shape, fmt.Sprint(len(p.PIDs), " processes"))
			for _, t := range p.Threads {
				shape = append(shape, fmt.Sprint(len(t.IDs), "x", len(t.Frames)))
			}
		}
		return strings.Join(shape, " ") == "1 processes 1x1 5x3 3 processes 1x2"
	})
}

func TestUsageCoversTheWholeTree(t *testing.T) {
	r := startRank(t, "nice $PYTHON rank.py; :", "data = b'x' * (64 << 20)\nwhile True: pass")
	r.await(Request{Over: 200 * time.Millisecond, Samples: 5}, func(r Rank) bool {
		return r.Usage.State == "running" && r.Usage.CPU > 0 && r.Usage.Memory > 64<<20 && r.Usage.Memory < 128<<20 &&
			len(r.Spots) == 1 && r.Spots[Spot{Name: "<module>", File: firstFile(r.Spots), Line: 3}] > 0
	})
}

func firstFile(spots map[Spot]int) string {
	for spot := range spots {
		return spot.File
	}
	return ""
}

func TestPulses(t *testing.T) {
	const logger = "def log():\n while True: print('alive', file=open('/dev/null', 'w'), flush=True); time.sleep(0.01)\nthreading.Thread(target=log).start()\n"
	for name, c := range map[string]struct {
		program string
		want    func(before, after Pulse) bool
	}{
		"a logger's thread is no movement": {logger + "time.sleep(600)", func(a, b Pulse) bool { return a == b }},
		"a loop on one line stirs":         {"while True: time.sleep(0.01)", func(a, b Pulse) bool { return a.Place == b.Place && b.Stirs > a.Stirs && !b.Polling }},
		"a collective polls":               {fakeComm + "while True: comm.Allreduce(0.01)", func(a, b Pulse) bool { return a.Place == b.Place && b.Polling }},
		"a child's work counts": {"def work():\n while True: open('/dev/null', 'wb').write(bytes(1 << 20)); time.sleep(0.01)\np = multiprocessing.Process(target=work); p.start(); p.join()",
			func(a, b Pulse) bool { return b.Bytes > a.Bytes+1<<20 && b.Writes > a.Writes }},
		"a checkpoint":   {"def save_checkpoint(): time.sleep(600)\nsave_checkpoint()", func(_, b Pulse) bool { return b.Slow && !b.Held }},
		"a debugger":     {"breakpoint()\npass", func(_, b Pulse) bool { return b.Held }},
		"a full console": {"while True: print('x' * 9999)", func(_, b Pulse) bool { return b.Held }},
	} {
		t.Run(name, func(t *testing.T) {
			var before Pulse
			inARow := 0
			startRank(t, direct, c.program).await(Request{}, func(r Rank) bool {
				inARow++
				if !c.want(before, r.Pulse) {
					inARow = 0
				}
				before = r.Pulse
				return inARow == 3
			})
		})
	}
}

func TestRankThatBlocksItsReaderDoesNotHoldUpTheRest(t *testing.T) {
	r := startRank(t, direct, "time.sleep(600)")
	pids := map[int]int{0: os.Getpid(), 1: r.pid}
	r.in.track(pids)[os.Getpid()].reading <- struct{}{}
	ranks := r.in.Answer(Request{Stacks: true}, pids).Ranks
	if !strings.Contains(ranks[0].Problem, "could not be read within") || ranks[1].Problem != "" || len(ranks[1].Processes) != 1 {
		t.Errorf("got %+v", ranks)
	}
}

func TestSourceThatIsNoPlainFileIsNotRead(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "stdin")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	f, _ := os.OpenFile(fifo, os.O_RDWR, 0)
	defer func() { _ = f.Close() }()
	_, _ = f.WriteString("the rank's input\n")
	if got := readLines(fifo, 1); got != nil {
		t.Errorf("took %q", got)
	}
}

func TestSpotsInLibraries(t *testing.T) {
	const site, std = "/env/lib/python3.12/site-packages/", "/env/lib/python3.12/"
	for want, stack := range map[string][]string{
		"all_reduce (train.py:3) ranks":  {"all_reduce " + site + "torch/distributed/distributed_c10d.py", "wrapper " + site + "torch/distributed/c10d_logger.py", "step train.py"},
		"step (train.py:4) ranks":        {"synchronize " + site + "horovod/torch/mpi_ops.py", "step " + site + "horovod/torch/optimizer.py", "wrapper " + site + "torch/optim/optimizer.py", "main train.py"},
		"backward (train.py:3) device":   {"_engine_run_backward " + site + "torch/autograd/graph.py", "backward " + site + "torch/autograd/__init__.py", "step train.py"},
		"allreduce (train.py:5) ranks":   {"synchronize " + site + "horovod/torch/mpi_ops.py", "forward " + site + "horovod/torch/mpi_ops.py", "apply " + site + "torch/autograd/function.py", "allreduce " + site + "horovod/torch/mpi_ops.py", "step train.py"},
		"step (train.py:3) ":             {"forward " + site + "torch/nn/modules/linear.py", "forward " + site + "torch/nn/parallel/distributed.py", "step train.py"},
		"main (train.py:4) data":         {"wait " + std + "threading.py", "get " + std + "queue.py", "_get_data " + site + "torch/utils/data/dataloader.py", "main train.py"},
		"_worker_loop (w.py:3) children": {"select " + std + "selectors.py", "get " + std + "multiprocessing/queues.py", "_worker_loop " + site + "w.py"},
		"fetch (data.py:2) ":             {"readinto " + std + "socket.py", "fetch data.py", "run " + std + "threading.py"},
		"barrier (engine.py:2) ranks":    {"barrier " + site + "torch/distributed/distributed_c10d.py", "fit " + site + "mine/engine.py", "<module> /env/bin/train"},
		"<module> (train.py:3) ":         {"<module> " + site + "horovod/torch/__init__.py", "_load <frozen importlib._bootstrap>", "<module> train.py"},
		"allreduce (train.py:2) ranks":   {"allreduce /usr/lib/python3/dist-packages/horovod/torch/mpi_ops.py", "step train.py"},
	} {
		var frames []pystack.Frame
		for i, text := range stack {
			function, file, _ := strings.Cut(text, " ")
			frames = append(frames, pystack.Frame{Function: function, File: file, Line: i + 1})
		}
		s, _ := spot(frames, func(pystack.Frame) (string, Wait) { return "", "" })
		if got := s.String() + " " + string(s.Wait); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWaitingCalls(t *testing.T) {
	for line, want := range map[string]string{
		"total = comm.allreduce(x)": "allreduce", "MPI.COMM_WORLD.Barrier()": "Barrier", "x = self.comm.recv(source=1)": "recv",
		"reqs[i].wait()": "wait", "MPI.Request.Waitall(rs)": "Waitall", "print(loss.item())": "item",
		"from mpi4py import MPI": "MPI",
		"sock.recv(1)":           "", "torch.gather(x, 1, i)": "", "functools.reduce(f, xs)": "", "os.wait()": "", "d.items()": "", "worker.wait()": "",
	} {
		if got, _ := waitingCall(line); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
