package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// A screen is a shell on the head inside tmux, which is a real terminal emulator. The
// shell is dash, which unlike bash never mends the terminal's modes after a command.
type screen struct {
	t *testing.T
	c *cluster.Cluster
	// last is what it showed when it was last looked at.
	last string
}

func newScreen(t *testing.T, c *cluster.Cluster, env ...string) *screen {
	t.Helper()
	cluster.Program(t, "tmux")
	s := &screen{t: t, c: c}
	env = append([]string{"LANG=C.UTF-8", "PS1=$ ", "PATH=" + cluster.Tool(t, "terminal/bin") + ":" + cluster.Path}, env...)
	c.Head.Start(cluster.Cmd{Env: env, Args: []string{"tmux", "-S", "tmux.socket", "-f", "/dev/null", "new", "-d", "-x", "80", "-y", "24", "dash", "-i"}}).Wait().Want(0)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the screen was:\n%s", s.last)
		}
	})
	c.Head.Sh(`cp "$1" .`, testdata+"bars.py")
	s.want(`\$`)
	return s
}

func (s *screen) tmux(args ...string) string {
	s.t.Helper()
	return s.c.Head.Run(append([]string{"tmux", "-u", "-S", "tmux.socket"}, args...)...).Want(0).Stdout
}

// keys takes tmux's names for keys, or else text.
func (s *screen) keys(keys ...string) { s.tmux(append([]string{"send-keys"}, keys...)...) }

// run starts a command on an empty screen. Its status and any change to the terminal's
// modes are printed after it.
func (s *screen) run(command string) {
	s.t.Helper()
	s.c.Head.WriteFile("command", `rm -f go; modes=$(stty -g); trap : INT; printf '\033[H\033[J\033[3J'`+"\n"+command+
		"\n"+`echo status $?; [ "$modes" = "$(stty -g)" ] || echo the modes have changed`, 0o644)
	s.keys(". ./command", "Enter")
}

// want waits until all of the screen and its history matches, a pattern for each row.
func (s *screen) want(rows ...string) {
	s.t.Helper()
	pattern := regexp.MustCompile(`^` + strings.Join(rows, `\n`) + `$`)
	s.c.Eventually("the screen to match "+pattern.String(), func() bool {
		s.last = strings.TrimRight(s.tmux("capture-pane", "-p", "-S", "-"), "\n")
		return pattern.MatchString(s.last)
	})
}

// anyRows stands for one row or more.
const anyRows = `(?s:.*)`

// hasKeyboard stands for rows, of which one says that rank 1 has it.
const hasKeyboard = `(.*\n)*gorun: rank 1 on .* has the keyboard\n(.*\n)*`

func outRow(rank int, text string) string { return fmt.Sprintf(`\[%d\]<stdout>:%s`, rank, text) }
func errRow(rank int, text string) string { return fmt.Sprintf(`\[%d\]<stderr>:%s`, rank, text) }

// finish lets bars.py go on, and wants these rows with nothing but the shell after them.
func (s *screen) finish(rows ...string) {
	s.t.Helper()
	s.c.Head.Sh("touch go")
	s.want(append(rows, "status 0", `\$`)...)
}

func TestBarsOnAScreen(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	s := newScreen(t, c, "COLUMNS=80")
	const gorun, line = "gorun --gloo -H a,b python bars.py ", `\[[01]\]<stdout>:a line`
	// tqdm leaves the last column free.
	bar := func(rank, percent, columns int) string {
		start := fmt.Sprintf("rank%d: %3d%%", rank, percent)
		return errRow(rank, fmt.Sprintf("%s.{%d,%d}", start, columns-13-len(start)-1, columns-13-len(start)))
	}
	done := `\[[01]\]<stderr>:rank[01]: 100%.* 30/30 .*`

	s.run(gorun + "steps")
	s.want(line, line, bar(0, 67, 80), bar(1, 67, 80))
	for _, columns := range []int{120, 60, 80} {
		s.tmux("resize-window", "-x", fmt.Sprint(columns))
		s.want(line, line, bar(0, 67, columns), bar(1, 67, columns))
	}
	s.finish(line, line, done, done)

	s.run("gorun --detach --gloo -H a,b python bars.py steps >id && gorun job attach $(cat id)")
	const attached = `gorun: attached to .*`
	const wrapped = `(\n[^[\n]*\])?` // A detached rank does not know the window's width.
	s.want(attached, line, line, errRow(0, "rank0:  67%.*"+wrapped), errRow(1, "rank1:  67%.*"+wrapped))
	s.finish(attached, line, line, done+wrapped, done+wrapped)

	s.run(gorun + "positions")
	s.want(line, line, bar(0, 67, 80), bar(1, 67, 80))
	s.finish(line, line, done, done)

	s.run(gorun + "nested")
	s.want(errRow(0, "outer:  33%.*"), errRow(0, "inner:  50%.*"), errRow(1, "outer:  33%.*"), errRow(1, "inner:  50%.*"))
	s.finish(`.*outer: 100%.*`, `.*outer: 100%.*`)

	s.run(gorun + "rich")
	const rule = `\[[01]\]<stdout>:─{31} half ─{31}`
	s.want(rule, rule, outRow(0, "first .* 50% .*"), outRow(0, "second .* 50% .*"), outRow(1, "first .* 50% .*"), outRow(1, "second .* 50% .*"))
	const task = `.*:(first|second) .* 100% .*`
	s.finish(rule, rule, task, task, task, task)

	// What goes to a file or a pipe is as it is with no terminal near, and so is a rank's view of it.
	c.Head.WriteFile("raw.py", `import os; print(os.isatty(1), os.isatty(2), "\r\x1b[A\t\r")`, 0o644)
	s.run("gorun --gloo -H a --output-filename logs python raw.py")
	s.want(anyRows, "status 0", `\$`)
	wantEqual(t, "the log", c.Head.ReadFile("logs/rank.0/stdout"), "[0]<stdout>:False False \r[0]<stdout>:\x1b[A\t\r\n")
	s.run("gorun --gloo -H a python raw.py >file; gorun --gloo -H a python raw.py 2>&1 | cat >>file")
	s.want("status 0", `\$`)
	wantEqual(t, "the file", c.Head.ReadFile("file"), "[0]<stdout>:False True \r[0]<stdout>:\x1b[A\t\r\n[0]<stdout>:False False \r[0]<stdout>:\x1b[A\t\r\n")
}

const breaking = `import os, time
rank = int(os.environ["RANK"])
if str(rank) in os.environ["BREAK"]:
    while rank == 0 and not os.path.exists("go"): time.sleep(0.02)
    breakpoint()
print("rank", rank, "goes on")
`

// debug answers a breakpoint in rank 1 with readline's keys.
func (s *screen) debug(gorun string) {
	s.t.Helper()
	s.c.Head.WriteFile("break.py", breaking, 0o644)
	s.run("BREAK=1 " + gorun + " python break.py")
	s.want(hasKeyboard + outRow(1, `\(Pdb\)`))
	s.keys("rank + 4x", "BSpace", "1", "C-a", "p ", "Enter")
	s.want(anyRows, outRow(1, `\(Pdb\) p rank \+ 41`), outRow(1, "42"), outRow(1, `\(Pdb\)`))
	s.keys("Up", "Left", "0", "Enter")
	s.want(anyRows, outRow(1, `\(Pdb\) p rank \+ 401`), outRow(1, "402"), outRow(1, `\(Pdb\)`))
	s.keys("c", "Enter")
	s.want(anyRows, outRow(1, "rank 1 goes on"), `(.*goes on\n)*status 0`, `\$`)
}

func TestPromptsOnAScreen(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	s := newScreen(t, c)
	const gorun, pdb = "gorun --gloo -H a,b", `\(Pdb\)`
	s.debug(gorun)

	// A line that wraps can be edited at its start, and Ctrl-C leaves the terminal as it was.
	s.run("BREAK=1 " + gorun + " python break.py")
	s.want(hasKeyboard + outRow(1, pdb))
	s.keys("('"+strings.Repeat("x", 90)+"')", "C-a", "len", "Enter")
	s.want(anyRows, outRow(1, pdb+` len\('x{57}`), `x{33}'\)`, outRow(1, "90"), outRow(1, pdb))
	s.keys("C-c")
	s.want(anyRows, "status 130", `\$`)

	// Ranks that all stop take turns, and one that is hidden is shown.
	s.run("BREAK=01 " + gorun + " --show-ranks 0 python break.py")
	s.want(hasKeyboard + outRow(1, pdb))
	c.Head.Sh("touch go")
	s.want(anyRows, outRow(0, pdb), outRow(1, pdb))
	s.keys("p rank", "Enter")
	s.want(anyRows, outRow(1, pdb+" p rank"), outRow(1, "1"), outRow(0, pdb), outRow(1, pdb))
	s.keys("c", "Enter")
	s.want(anyRows, "gorun: rank 0 on a has the keyboard", `(.*\n)*`+outRow(0, pdb))
	s.keys("c", "Enter")
	s.want(anyRows, outRow(0, "rank 0 goes on"), "status 0", `\$`)

	// A rank that reads with no prompt has no input, and a password is not echoed.
	s.run(gorun + ` sh -c 'echo "got <$(head -n 1)>"'`)
	s.want(outRow(1, "got <>"))
	s.keys("this", "Enter")
	s.want(outRow(1, "got <>"), "this", outRow(0, "got <this>"), "status 0", `\$`)
	s.run(`gorun --gloo -H b python -c 'import getpass; print(len(getpass.getpass("word? ")))'`)
	s.want(errRow(0, `word\?`))
	c.Eventually("the echo to be off", func() bool {
		return strings.Contains(c.Head.Sh(`stty -a <"$1"`, strings.TrimSpace(s.tmux("display", "-p", "#{pane_tty}"))), " -echo ")
	})
	s.keys("secret", "Enter")
	s.want(`(.*6\n)?`+errRow(0, `word\?`), `(.*6\n)?status 0`, `\$`)

	c.Head.WriteFile("torch_break.py", `import torch.distributed as dist
dist.init_process_group("gloo")
dist.breakpoint(rank=1)
dist.destroy_process_group()
`, 0o644)
	s.run(gorun + " " + cluster.Tool(t, "torch/bin/python") + " torch_break.py")
	s.want(hasKeyboard + outRow(1, pdb))
	s.keys("p 6*8", "BSpace", "7", "Enter")
	s.want(anyRows, outRow(1, pdb+` p 6\*7`), outRow(1, "42"), outRow(1, pdb))
	s.keys("c", "Enter")
	s.want(anyRows, "status 0", `\$`)

	// A host with no pseudo-terminals still takes input.
	c.Host("a").MountTmpfs("/dev/pts", "size=1m")
	s.run(`gorun --gloo -H a sh -c 'test -t 0 || echo pipe; cat'`)
	s.want(outRow(0, "pipe"))
	s.keys("this", "Enter", "C-d")
	s.want(outRow(0, "pipe"), "this", outRow(0, "this"), "status 0", `\$`)

	// Losing the host of the rank that has the keyboard restores the terminal too.
	s.run("BREAK=1 " + gorun + " python break.py")
	s.want(anyRows, outRow(1, pdb))
	c.Host("b").KillAgentAndGuard()
	s.want(anyRows, "status 1", `\$`)
}

func TestPromptsUnderOtherLaunchers(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	s := newScreen(t, c)
	s.debug("gorun --mpi --mpirun " + cluster.OpenMPI4.Mpirun(t) + " -H a,b")
	c.Head.Sh(`ln -s "$(command -v gorun)" torchrun`)
	s.c.Head.WriteFile("prefixless.py", `import os, sys; os.environ["RANK"] == "1" and print(sys.stdout.isatty(), input("? "))`, 0o644)
	s.run("./torchrun --nproc-per-node 2 prefixless.py")
	s.want(hasKeyboard + `\?`)
	s.keys("yes", "Enter")
	s.want(anyRows, "True yes", `(.*\n)?status 0`, `\$`)
	c.StartSlurm()
	s.debug("salloc --quiet -N2 gorun -np 2")
	s.debug("salloc --quiet -N2 gorun -np 2 --srun-args=--mpi=pmi2")
}

func TestCrashesAndSharedTracebacksInTheSummary(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	c.Head.WriteFile("crash.py", `import ctypes
def crash(): ctypes.string_at(0)
def deep(n): deep(n - 1) if n else crash()
deep(50)
`, 0o644)
	c.Gorun("-H", "b", "python3", "crash.py").Want(139).WantStderr(`  |   File "` + cluster.Home + `/crash.py", line 2 in crash`)
	c.Gorun("-H", "b", "-x", "PYTHONFAULTHANDLER=", "python3", "crash.py").Want(139).WantNo("crash.py")

	c.Head.WriteFile("raise.py", `import os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open("ready" + os.environ["RANK"], "w").close()
while not all(os.path.exists(f"ready{rank}") for rank in range(3)): os.sched_yield()
raise KeyError("shared")
`, 0o644)
	r := c.Gorun("--gloo", "-H", "a:2,b:1", "python3", "raise.py").Want(1).WantStderr("With the same traceback: ranks ").WantNo("Also failed")
	wantEqual(t, "tracebacks in the summary", strings.Count(r.Stderr, "  | KeyError"), 1)
}

func TestUSR1PassesAWrapperScriptThatLacksExec(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a"}, GorunEverywhere: true})
	c.Head.WriteFile("program.py", `import signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("saved")))
print("ready")
while True: time.sleep(0.05)
`, 0o644)
	job := c.StartGorun("-H", "a", "bash", "-c", "python3 program.py | cat; echo went on")
	job.Await("ready")
	job.Signal(syscall.SIGUSR1)
	wantRanks(t, job.Wait().Want(0), "ready\nsaved\nwent on")

	job = c.StartGorun("-H", "a", "sh", "-c", "echo ready; sleep 100; true")
	job.Await("ready")
	job.Signal(syscall.SIGUSR1)
	job.Wait().Want(138).WantStderr("with exec")
}

func TestStdinGoesToTheRankThatIsNamed(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	r := c.Head.Start(cluster.Cmd{Args: []string{"gorun", "-H", "a,b", "--stdin", "1", "wc", "-c"}, Stdin: strings.NewReader("12345")})
	wantRanks(t, r.Wait().Want(0), "0", "5")
	wantEqual(t, "a loop", c.Head.Sh(`printf '1\n2\n' | while read x; do gorun -H a --prefix '' --stdin none sh -c "cat; echo $x"; done`), "1\n2")
	c.Gorun("-H", "a,b", "--stdin", "2", "true").Want(2).WantStderr("the highest rank is 1")
	c.Gorun("--stdin", "in.txt", "true").Want(2).WantStderr("want a rank or none")
}
