package script

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun/gorun/test/cluster"
)

// patience bounds every wait. It is reached only by a test that fails.
const patience = 2 * time.Minute

// commands are those that scripts have besides testscript's own.
var commands = map[string]func(*testscript.TestScript, bool, []string){}

// rsh stands in for ssh. The package's comment describes it.
const rsh = `#!/bin/sh
work=$GORUN_TEST_WORK host=$1
shift
echo "$host" >>"$work/logins"
if [ -e "$work/down/$host" ]; then
	echo "rsh: connect to host $host: Connection refused" >&2
	exit 255
fi
mkdir -p "$work/hosts/$host" && cd "$work/hosts/$host" &&
	exec env -i HOME="$PWD" PATH=/usr/bin:/bin TMPDIR="$work/.tmp" TEST_HOST="$host" \
		GORUN_TEST_WORK="$work" GORACE="$GORACE" /bin/sh -c "$*"
`

func TestScripts(t *testing.T) {
	bin := filepath.Dir(cluster.Binary(t))
	if err := os.Symlink("gorun", filepath.Join(bin, "torchrun")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(bin, "rsh"), []byte(rsh), 0o755); err != nil {
		t.Fatal(err)
	}
	source, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata", Cmds: commands, RequireExplicitExec: true, RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			home, races := filepath.Join(env.WorkDir, ".home"), filepath.Join(env.WorkDir, ".race")
			env.Setenv("HOME", home)
			env.Setenv("PATH", bin+":/usr/bin:/bin")
			env.Setenv("SOURCE", source)
			env.Setenv("GORUN_TEST_WORK", env.WorkDir)
			env.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+races)
			s := &scenario{t: env.T().(testing.TB), started: map[string]*background{}}
			env.Values[scenarioKey{}] = s
			env.Defer(func() {
				s.endProcesses(env.WorkDir)
				s.reportRaces(races)
			})
			return os.Mkdir(home, 0o700)
		},
	})
}

// scenario is the state of one script.
type scenario struct {
	t       testing.TB
	started map[string]*background
}

type scenarioKey struct{}

func scenarioOf(ts *testscript.TestScript) *scenario { return ts.Value(scenarioKey{}).(*scenario) }

// endProcesses fails a script that has left processes, and kills them. A detached
// launcher may still be exiting when "gorun job wait" returns, so they get a while.
func (s *scenario) endProcesses(work string) {
	deadline := time.Now().Add(10 * time.Second)
	left := processesOf(work)
	for len(left) > 0 && !s.t.Failed() && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
		left = processesOf(work)
	}
	for _, pid := range left {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		s.t.Errorf("process %d was left: %s", pid, bytes.ReplaceAll(command, []byte{0}, []byte{' '}))
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// processesOf finds a script's processes by a variable that all of them inherit.
func processesOf(work string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		env, _ := os.ReadFile(path) // It may have exited, or be another user's.
		if slices.Contains(strings.Split(string(env), "\x00"), "GORUN_TEST_WORK="+work) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *scenario) reportRaces(prefix string) {
	logs, _ := filepath.Glob(prefix + ".*")
	for _, log := range logs {
		report, _ := os.ReadFile(log)
		s.t.Errorf("a gorun process had a data race:\n%s", report)
	}
}
