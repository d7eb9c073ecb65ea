package main

import (
	"bufio"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

//go:embed job.py
var script string

// bench is what a measurement works with.
type bench struct {
	t          cluster.T
	gorun      string
	rng        *rand.Rand
	frameworks []string
}

func (b *bench) check(err error) {
	if err != nil {
		b.t.Fatalf("%v", err)
	}
}

// marked returns the place in job.py of the line with this comment, as gorun prints it.
func marked(comment string) string {
	before, _, _ := strings.Cut(script, "  # "+comment+"\n")
	return fmt.Sprintf("(job.py:%d)", strings.Count(before, "\n")+1)
}

// A job is one run of gorun, with a home of its own.
type job struct {
	*bench
	np     int
	dir    string
	env    []string
	cmd    *exec.Cmd
	stdout *bufio.Scanner
	stderr strings.Builder
}

// start runs job.py, or with no arguments leaves the command to the flags.
func (b *bench) start(framework string, np int, flags []string, args ...string) *job {
	dir, err := os.MkdirTemp("", "gorun-hangs-")
	b.check(err)
	b.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	b.check(os.WriteFile(filepath.Join(dir, "job.py"), []byte(script), 0o600))
	b.check(syscall.Mkfifo(filepath.Join(dir, "release"), 0o600))
	bin := cluster.Tool(b.t, "horovod/bin")
	if framework == "torch" {
		bin = cluster.Tool(b.t, "torch/bin")
	}
	j := &job{bench: b, np: np, dir: dir, env: []string{"HOME=" + dir, "PATH=" + bin + ":" + cluster.Path, "OMP_NUM_THREADS=1"}}
	flags = append([]string{"-np", strconv.Itoa(np), "-H", "localhost:" + strconv.Itoa(np), "--prefix", "", "--grace", "1", "--timeout", "20m"}, flags...)
	if len(args) > 0 {
		flags = slices.Concat(flags, []string{"nice", "python", "job.py", framework, dir}, args)
	}
	j.cmd = j.command(flags...)
	j.cmd.Stderr = &j.stderr
	stdout, err := j.cmd.StdoutPipe()
	b.check(err)
	j.stdout = bufio.NewScanner(stdout)
	b.check(j.cmd.Start())
	b.t.Cleanup(j.stop)
	return j
}

func (j *job) command(args ...string) *exec.Cmd {
	cmd := exec.Command(j.gorun, args...)
	cmd.Dir, cmd.Env = j.dir, j.env
	return cmd
}

// arrivals waits until every rank has announced itself, and returns their pids.
func (j *job) arrivals() map[int]int {
	pids := map[int]int{}
	for len(pids) < j.np {
		if !j.stdout.Scan() {
			j.t.Fatalf("the job ended early: %v\n%s", j.cmd.Wait(), &j.stderr)
		}
		if _, rest, found := strings.Cut(j.stdout.Text(), "arrived "); found {
			var rank, pid int
			_, err := fmt.Sscan(rest, &rank, &pid)
			j.check(err)
			pids[rank] = pid
		}
	}
	return pids
}

// stacks returns the answer of "gorun job stacks", and how long it took.
func (j *job) stacks() (string, time.Duration) {
	began := time.Now()
	out, err := j.command("job", "stacks").CombinedOutput()
	if err != nil {
		j.t.Fatalf("gorun job stacks: %v\n%s", err, out)
	}
	return string(out), time.Since(began)
}

// wait waits for the job to succeed, and returns what gorun said.
func (j *job) wait() string {
	for j.stdout.Scan() {
	}
	if err := j.cmd.Wait(); err != nil {
		j.t.Fatalf("%v\n%s", err, &j.stderr)
	}
	return j.stderr.String()
}

func (j *job) stop() {
	if j.cmd.ProcessState == nil {
		_ = j.cmd.Process.Signal(syscall.SIGTERM)
		_ = j.cmd.Wait() // it fails, as it was stopped
	}
}
