package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/gorun/gorun/test/cluster"
)

// What a puppet may be told about TERM.
const (
	ignoreTerm = `trap "" TERM`
	reportTerm = `trap "echo stopping; exit 1" TERM`
)

func killedBy(sig syscall.Signal) int { return 128 + int(sig) }

// wantRanksGone checks that the ranks and their daemons went before gorun
// exited. Its agents may take a moment longer.
func wantRanksGone(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	for _, p := range c.Processes() {
		if slices.Contains(p.Args, puppet) || p.Args[0] == "sleep" {
			t.Errorf("gorun exited before %s", p)
		}
	}
	c.AssertClean()
}

func TestAFinishedJobLeavesNoDaemon(t *testing.T) {
	c := newCluster(t, "a")
	job := c.StartGorun("-H", "head,a", puppet, ignoreTerm).AwaitPuppets(2)
	c.Eventually("both daemons", func() bool { return strings.Count(strings.Join(c.Leftovers(), "\n"), ": sleep 86400") == 2 })
	c.Tell("exit 0", 0, 1)
	job.Wait().Want(0)
	wantRanksGone(t, c)
}

func TestARankThatFinishesEarlyStopsNobody(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b", puppet).AwaitPuppets(2)
	c.Tell("echo bye; exit 0", 0)
	job.Await("bye")
	c.Tell("sleep 1; echo worked on; exit 0", 1)
	job.Wait().Want(0).WantStdout("worked on")
}

func TestTheSummaryTellsTheFirstFailureFromStoppedRanks(t *testing.T) {
	c := newCluster(t, "left", "right")
	job := c.StartGorun("-H", "left:2,right:2", puppet, reportTerm).AwaitPuppets(4)
	c.Tell(`echo Traceback >&2; printf "ValueError: no data" >&2; exit 42`, 3)
	wantSummary(t, job.Wait().Want(42), "rank 3", "right", "42", "Traceback", "ValueError: no data", "stopped", "0-2")
	wantRanksGone(t, c)
}

func TestARankKilledByASignal(t *testing.T) {
	c := newCluster(t, "left", "right")
	job := c.StartGorun("-H", "left,right", puppet).AwaitPuppets(2)
	c.Tell("kill -SEGV $$", 1)
	wantSummary(t, job.Wait().Want(killedBy(syscall.SIGSEGV)), "rank 1", "right", "SEGV")
	wantRanksGone(t, c)
}

func TestRanksThatIgnoreTermAreKilledAfterTheGracePeriod(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b", "--grace", "2", puppet, ignoreTerm).AwaitPuppets(2)
	failed := time.Now()
	c.Tell("exit 5", 1)
	job.Wait().Want(5)
	if waited := time.Since(failed); waited < 2*time.Second {
		t.Errorf("the ranks had %v, not their grace period", waited)
	}
	wantRanksGone(t, c)
}

func TestAProgramUnderAWrapperGetsTimeToSave(t *testing.T) {
	c := newCluster(t, "a")
	// The outer shell dies of TERM at once, as a user's wrapper script does.
	job := c.StartGorun("-H", "a", "sh", "-c", `"$@"; echo unreached`, "sh",
		puppet, `trap "sleep 1; echo saved; exit" TERM`).AwaitPuppets(1)
	job.Signal(syscall.SIGTERM)
	job.Wait().Want(killedBy(syscall.SIGTERM)).WantStdout("saved")
	wantRanksGone(t, c)
}

func TestASuspendedRankIsStoppedToo(t *testing.T) {
	c := newCluster(t, "a")
	job := c.StartGorun("-H", "a:2", "--grace", "600", puppet).AwaitPuppets(2)
	c.Tell("echo pausing; kill -STOP $$", 0)
	job.Await("pausing")
	c.Tell("exit 3", 1)
	job.Wait().Want(3)
	wantRanksGone(t, c)
}

func TestControlCOnATerminal(t *testing.T) {
	c := newCluster(t, "a")
	keyboard, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = keyboard.Close(), terminal.Close() }()
	job := c.Head.Start(cluster.Cmd{
		Args: []string{"gorun", "-H", "head,a", puppet, reportTerm + `; trap "echo INT" INT`}, Stdin: terminal, Terminal: true,
	}).AwaitPuppets(2)
	if _, err := keyboard.WriteString("\x03"); err != nil {
		t.Fatal(err)
	}
	// The local rank is stopped like the remote one, not by the terminal.
	wantRanks(t, job.Wait().Want(killedBy(syscall.SIGINT)), "ready\nstopping", "ready\nstopping")
	wantRanksGone(t, c)
}

func TestAHangUpStopsTheJob(t *testing.T) {
	c := newCluster(t, "a")
	job := c.StartGorun("-H", "head,a", puppet, reportTerm).AwaitPuppets(2)
	job.Signal(syscall.SIGHUP)
	wantRanks(t, job.Wait().Want(killedBy(syscall.SIGHUP)), "ready\nstopping", "ready\nstopping")
	wantRanksGone(t, c)
}

func TestASignalThatWasIgnoredStaysIgnored(t *testing.T) {
	c := newCluster(t, "a")
	for sig, wrapper := range map[syscall.Signal][]string{
		syscall.SIGHUP: {"nohup"},
		syscall.SIGINT: {"sh", "-c", `trap "" INT; exec "$@"`, "sh"},
	} {
		job := c.Head.Start(cluster.Cmd{Args: append(wrapper, "gorun", "-H", "head,a", puppet)}).AwaitPuppets(2)
		job.Signal(sig)
		c.Tell("sleep 0.3; exit 0", 0, 1)
		job.Wait().Want(0)
	}
}

func TestAnInterruptWhileAHostIsAwaited(t *testing.T) {
	c := newCluster(t, "a", "late")
	c.Host("late").StopSSHD()
	job := c.StartGorun("-H", "a,late", "--start-timeout", "600", "touch", "started")
	job.Await("late")
	job.Signal(syscall.SIGINT)
	job.Wait().Want(killedBy(syscall.SIGINT))
	wantEqual(t, "a rank started", c.Head.Exists("started"), false)
	c.AssertClean()
}

// killGorunByName hits the processes that a user's "pkill -9 gorun" would.
func killGorunByName(h *cluster.Host) {
	for _, p := range h.Processes() {
		if strings.Contains(p.Name, "gorun") {
			p.Signal(syscall.SIGKILL)
		}
	}
}

func TestLosingAHostEndsTheJobEverywhere(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*cluster.Host){
		"crash":       (*cluster.Host).Crash,
		"silent link": (*cluster.Host).Cut,
		"agent killed": func(h *cluster.Host) {
			_, agent := h.Agent()
			agent.Signal(syscall.SIGKILL)
		},
		"guard killed": func(h *cluster.Host) {
			guard, _ := h.Agent()
			guard.Signal(syscall.SIGKILL)
		},
		"killed by name": killGorunByName,
		"session killed": func(h *cluster.Host) {
			guard, _ := h.Agent()
			cluster.Proc{Host: h, Pid: guard.Parent}.Signal(syscall.SIGKILL)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "a", "victim")
			job := c.StartGorun("-H", "head,a,victim:2", "--host-timeout", "5", "--grace", "1", puppet, ignoreTerm).AwaitPuppets(4)
			fault(c.Host("victim"))
			wantSummary(t, job.Wait().Want(1), "victim")
			c.AssertClean()
		})
	}
}

func TestKillingTheAgentOrItsGuardLeavesNoFile(t *testing.T) {
	c := newCluster(t, "a")
	for _, killGuard := range []bool{true, false} {
		job := c.StartGorun("-H", "a", puppet).AwaitPuppets(1)
		c.Host("a").Sh("ls .cache/gorun/.use-*")
		guard, victim := c.Host("a").Agent()
		if killGuard {
			victim = guard
		}
		victim.Signal(syscall.SIGKILL)
		job.Wait().Want(1)
		c.AssertClean()
		wantEqual(t, "the marks of a copy in use", c.Host("a").Sh("find .cache/gorun -name '.use-*'"), "")
	}
}

func TestLosingTheLauncherEndsTheJobEverywhere(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*cluster.Cluster){
		"killed":         func(c *cluster.Cluster) { c.Launcher().Signal(syscall.SIGKILL) },
		"killed by name": func(c *cluster.Cluster) { killGorunByName(c.Head) },
		"crash":          func(c *cluster.Cluster) { c.Head.Crash() },
		"silent link":    func(c *cluster.Cluster) { c.Head.Cut() },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "a")
			c.StartGorun("-H", "head,a", "--host-timeout", "5", "--grace", "1", puppet, ignoreTerm).AwaitPuppets(2)
			fault(c)
			c.AssertClean()
		})
	}
}

func TestAShortOutageIsSurvived(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a,b", puppet).AwaitPuppets(2)
	c.Host("b").Cut()
	c.Tell("echo in the dark; sleep 2; touch waited", 1)
	c.Eventually("two seconds of outage", func() bool { return c.Head.Exists("waited") })
	c.Host("b").Restore()
	c.Tell("exit 0", 0, 1)
	wantRanks(t, job.Wait().Want(0), "ready", "ready\nin the dark")
}

func TestSilentRanksAreNotALostHost(t *testing.T) {
	c := newCluster(t, "a")
	c.Gorun("-H", "a", "--host-timeout", "4", "sleep", "6").Want(0)
}

func TestASecondJobIsUntouched(t *testing.T) {
	c := newCluster(t, "a")
	bystander := c.StartGorun("-H", "head,a", "sh", "-c", "echo ready; exec sleep 86400").AwaitPuppets(2)
	pids := func() (pids []int) {
		for _, p := range c.Processes() {
			pids = append(pids, p.Pid)
		}
		return pids
	}
	before := pids()

	job := c.StartGorun("-H", "head,a", puppet).AwaitPuppets(2)
	c.Tell("exit 9", 1)
	job.Wait().Want(9)
	c.StartGorun("-H", "head,a", puppet).AwaitPuppets(2).Signal(syscall.SIGKILL)

	c.Eventually("only the first job's processes", func() bool { return slices.Equal(pids(), before) })
	bystander.Signal(syscall.SIGTERM)
	bystander.Wait().Want(killedBy(syscall.SIGTERM))
	wantRanksGone(t, c)
}
