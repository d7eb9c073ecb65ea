package pystack

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/test/cluster"
)

// eachPython runs a test on the oldest, the newest, a free-threaded and Debian's
// Python, and on any that GORUN_TEST_PYTHONS lists.
func eachPython(t *testing.T, test func(t *testing.T, python string)) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	pythons := []string{cluster.Program(t, "python3")}
	for _, name := range []string{"python38", "python314t", "python315"} {
		pythons = append(pythons, cluster.Tool(t, name+"/bin/python"))
	}
	for _, python := range append(pythons, filepath.SplitList(os.Getenv("GORUN_TEST_PYTHONS"))...) {
		t.Run(python, func(t *testing.T) { test(t, python) })
	}
}

// start runs a program until the test ends, and returns its first line.
func start(t *testing.T, argv ...string) (*exec.Cmd, []byte) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if err != nil {
		t.Fatal(err)
	}
	return cmd, line
}

func open(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := Open(cmd.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// parked starts parked.py, and waits until it reads as it has described itself.
func parked(t *testing.T, python string) (*exec.Cmd, *Process, map[int][]Frame) {
	t.Helper()
	script, _ := filepath.Abs("testdata/parked.py")
	cmd, line := start(t, python, script)
	var want map[int][]Frame
	if err := json.Unmarshal(line, &want); err != nil {
		t.Fatal(err)
	}
	p := open(t, cmd)
	freeThreaded, _ := exec.Command(python, "-c", "import sys; print(sys.abiflags, end='')").Output()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		threads, err := p.Threads(maxThreads)
		got, holders := map[int][]Frame{}, []int{}
		for _, thread := range threads {
			got[thread.ID] = thread.Frames
			if thread.HoldsGIL {
				holders = append(holders, thread.ID)
			}
		}
		wantHolders := []int{cmd.Process.Pid}
		if string(freeThreaded) == "t" {
			wantHolders = []int{}
		}
		diff := cmp.Diff(want, got) + cmp.Diff(wantHolders, holders)
		if diff == "" && threads[0].ID == cmd.Process.Pid {
			return cmd, p, got
		}
		if time.Now().After(deadline) {
			t.Fatalf("error %v; -Python's own +ours:\n%s", err, diff)
		}
	}
}

func TestFramesEqualPythonsOwnAndPySpys(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		cmd, p, got := parked(t, python)
		if p.layout.minor > 14 || p.layout.objectType != 8 {
			t.Log("py-spy reads neither 3.15 nor free-threaded builds")
			return
		}
		spy := exec.Command(cluster.Tool(t, "python38/bin/py-spy"), "dump", "--json", "--pid", strconv.Itoa(cmd.Process.Pid))
		spy.Stderr = os.Stderr
		out, err := spy.Output()
		var dump []struct {
			ID     int `json:"os_thread_id"`
			Frames []struct {
				Name, Filename string
				Line           int
			}
		}
		if err := errors.Join(err, json.Unmarshal(out, &dump)); err != nil {
			t.Fatal(err)
		}
		want := map[int][]Frame{}
		for _, thread := range dump {
			for _, f := range thread.Frames {
				want[thread.ID] = append(want[thread.ID], Frame{f.Name, f.Filename, f.Line})
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("-py-spy's +ours:\n%s", diff)
		}
	})
}

// damaged changes some of what it reads: to noise, or to a pointer to itself.
type damaged struct {
	io.ReaderAt
	rng   *rand.Rand
	bytes int
}

func (d *damaged) ReadAt(p []byte, at int64) (int, error) {
	n, err := d.ReaderAt.ReadAt(p, at)
	d.bytes += len(p)
	if len(p) >= 8 && d.rng.IntN(40) == 0 {
		word := []uint64{d.rng.Uint64(), uint64(at), uint64(at) - 8, 1 << 40, 0}[d.rng.IntN(5)]
		for i, start := 0, d.rng.IntN(len(p)/8)*8; i < 8; i++ {
			p[start+i] = byte(word >> (8 * i))
		}
	}
	return n, err
}

func TestDamagedMemoryIsReadWithinBounds(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		_, p, _ := parked(t, python)
		d := &damaged{ReaderAt: p.file, rng: rand.New(rand.NewPCG(1, 1))}
		p.memory.from = d
		failures := 0
		for range 100 {
			clear(p.codes)
			d.bytes = 0
			if _, err := p.Threads(maxThreads); err != nil {
				failures++
			}
			if d.bytes > 5*maxRead {
				t.Fatalf("read %d bytes", d.bytes)
			}
		}
		if failures == 0 {
			t.Error("no damage was noticed")
		}
	})
}

// recorder keeps all that was read.
type recorder struct {
	io.ReaderAt
	seen []byte
}

func (r *recorder) ReadAt(p []byte, at int64) (int, error) {
	n, err := r.ReaderAt.ReadAt(p, at)
	r.seen = append(r.seen, p...)
	return n, err
}

func TestDeepStackIsCutAndVariablesAreNotRead(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		cmd, line := start(t, python, "-c", `
import time
def f(n, secret):
    if n: f(n - 1, secret)
    print(id(secret), flush=True); time.sleep(600)
f.__code__ = f.__code__.replace(co_name="f\x1b[2J" + "x" * 9999)
f(900, "hunter" + str(2))`)
		p := open(t, cmd)
		r := &recorder{ReaderAt: p.file}
		p.memory.from = r
		threads, err := p.Threads(1)
		if err != nil || !threads[0].Cut || len(threads[0].Frames) != MaxFrames {
			t.Fatalf("got %.200v, %v", threads, err)
		}
		if name := []rune(threads[0].Frames[0].Function); len(name) != maxName || string(name[:6]) != "f\uFFFD[2Jx" {
			t.Errorf("the name has %d characters, and starts with %q", len(name), string(name[:6]))
		}
		address, _ := strconv.ParseUint(strings.TrimSpace(string(line)), 10, 64)
		for i := range len(r.seen) - 8 {
			if record(r.seen).word(uint64(i))&^3 == address || string(r.seen[i:i+7]) == "hunter2" {
				t.Fatal("a variable was read")
			}
		}
	})
}

func TestBusyProcessIsReadWhileItRuns(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		cmd, _ := start(t, python, "-c", `
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
print(flush=True); fib(99)`)
		p, good := open(t, cmd), 0
		// How many readings a call or a return tears depends on the machine's load.
		for tries := 0; good < 150 && tries < 10_000; tries++ {
			if threads, err := p.Threads(1); err == nil && len(threads[0].Frames) > 0 {
				if frames := threads[0].Frames; frames[len(frames)-1] == (Frame{"<module>", "<string>", 3}) {
					good++
				}
			}
		}
		if good < 150 {
			t.Errorf("only %d readings were whole", good)
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if _, err := p.Threads(1); !errors.Is(err, ErrGone) {
			t.Errorf("after its end: %v", err)
		}
	})
}

func TestOtherProgramIsNotPython(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	if _, err := Open(os.Getpid()); !errors.Is(err, ErrNotPython) {
		t.Errorf("got %v", err)
	}
}
