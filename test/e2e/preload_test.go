package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// heavy stands for a module that is slow to import.
const heavy = `import os
with open("imports", "a") as log:
    print(os.getpid(), file=log)
os.environ["SET_BY_IMPORT"] = "yes"
WARM = b"gorun --preload" in open("/proc/self/cmdline", "rb").read()
print("imported")
`

// preloadedProgram fails once the test says so, and then describes how it was started.
const preloadedProgram = `import os, sys, time
import heavy
if os.environ["GORUN_RESTART_COUNT"] == "0":
    print("ready", flush=True)
    while not os.path.exists("fail"):
        time.sleep(0.05)
    sys.exit(3)
print("warm" if heavy.WARM else "cold", "first edition")
print(__name__, globals().get("__file__"), sorted(globals()), sys.argv, sys.path[0], sys.flags.optimize, repr(sys.stdin.read()))
print(*map(os.environ.get, ["SET_BY_IMPORT", "GORUN_RESTART_COUNT", "RANK"]), os.environ["MASTER_PORT"].isdigit(), sorted(os.listdir("/proc/self/fd"))[:3])
os.fstat(int(os.environ["PMI_FD"]))
raise ValueError("the end")
`

func TestAPreloadedPythonRunsTheProgramAsANewOneWould(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("src/heavy.py", heavy, 0o644)
	// restart returns what the second attempt printed.
	restart := func(preloads bool, meanwhile string, command ...string) cluster.Result {
		c.Head.Sh("rm -f fail; : >imports")
		c.Head.WriteFile("src/train.py", preloadedProgram, 0o644)
		args, imports := []string{"-H", "a", "--max-restarts", "1", "-x", "PYTHONPATH=src", "-x", "PYTHONDONTWRITEBYTECODE=1"}, 1
		if preloads {
			args, imports = append(args, "--preload", "json,heavy"), 2
		}
		job := c.StartGorun(append(args, command...)...).AwaitPuppets(1)
		c.Eventually("the imports", func() bool { return strings.Count(c.Head.ReadFile("imports"), "\n") == imports })
		c.Head.Sh("sed -i s/first/second/ src/train.py; " + meanwhile + "; touch fail")
		return job.Wait().Want(1).WantStderr("ValueError: the end")
	}
	for _, command := range [][]string{{"python3", "-O", "src/train.py", "a b", "-c"}, {"python3", "-um", "train", "x"}} {
		cold, warm := restart(false, ":", command...).WantStdout("cold second"), restart(true, ":", command...).WantStdout("warm second")
		wantEqual(t, "the output", strings.Replace(warm.Stdout, "warm", "cold", 1), cold.Stdout)
		wantEqual(t, "the traceback", byRank(warm.Stderr), byRank(cold.Stderr))
	}
	restart(true, "echo '# edited' >>src/heavy.py", "python3", "src/train.py").WantStdout("cold second").WantStderr("heavy.py has changed")
	// The oldest Python takes over an mpirun's descriptors, and the newest runs -c.
	restart(true, ":", "--mpi", "--mpirun", cluster.MPICH5.Mpirun(t), cluster.Tool(t, "python38/bin/python"), "src/train.py").WantStdout("warm second")
	restart(true, ":", cluster.Tool(t, "python315/bin/python"), "-c", "import train").WantStdout("warm second")
	c.Gorun("-H", "a", "--preload", "torch", "sh", "run.sh").Want(2).WantStderr("--preload: the command must start with python")
	c.AssertClean()
}
