package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// savesFor is a rank that takes $2 seconds to save on the signal $1, and dies of any other.
const savesFor = `trap 'echo saving; sleep $2; touch saved.$RANK; echo saved; exit' $1
echo ready
while :; do sleep 0.1; done 2>/dev/null`

func startSaving(t *testing.T, script string) (*cluster.Cluster, *cluster.Process) {
	c := newSlurm(t, "a", "b")
	c.Head.WriteFile("saves.sh", savesFor, 0o644)
	job := sbatch(c, "-N2", script)
	job.AwaitCount("ready\n", 2)
	return c, job
}

func TestSlurmsINTIsFollowedByNoOtherSignal(t *testing.T) {
	const rank = " sh saves.sh INT 5"
	for name, row := range map[string]struct{ script, first string }{
		"agents":      {"exec gorun --max-restarts 1" + rank, ""},
		"tasks":       {"exec gorun " + slurmWays["tasks"] + rank, ""},
		"gorun first": {"exec gorun" + rank, "scancel --signal=INT --batch $id;"},
		"torchrun":    {"ln -s $(command -v gorun) torchrun; srun ./torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint a --no-python" + rank, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c, job := startSaving(t, row.script)
			c.Head.Sh("id=" + runningJob(c) + ";" + row.first + "scancel --signal=INT $id")
			r := job.Wait().Want(killedBy(syscall.SIGINT))
			wantEqual(t, "saves begun", strings.Count(r.Stdout, "saving\n"), 2)
			wantEqual(t, "saves finished", strings.Count(r.Stdout, "saved\n"), 2)
			c.AssertClean()
		})
	}
}

// Slurm begins a preempted job's GraceTime with this same signal to its steps.
func TestSlurmsTermLeavesTheKillToSlurm(t *testing.T) {
	for flags, saves := range map[string]int{"": 2, "--grace 1": 0} {
		t.Run(flags, func(t *testing.T) {
			c, job := startSaving(t, "gorun "+flags+" sh saves.sh TERM 38")
			c.Head.Run("scancel", "--signal=TERM", runningJob(c)).Want(0)
			wantEqual(t, "saves", strings.Count(job.Wait().Want(killedBy(syscall.SIGTERM)).Stdout, "saved\n"), saves)
			c.AssertClean()
		})
	}
}

// Where Slurm tracks processes with cgroups, it kills all that a batch script has started
// as soon as the script has died of scancel's TERM. The test hosts have no cgroups, so this
// script does that itself. It suspends them first, or a survivor could cancel the step, which
// belongs to a job that is still running here.
func TestRanksSaveAlthoughSlurmKillsGorunWithTheBatchScript(t *testing.T) {
	c, job := startSaving(t, `below() { for pid in $(pgrep -P $1); do echo $pid; below $pid; done; }
gorun sh saves.sh TERM 5 &
until test -e cancelled; do sleep 0.1; done
all="$! $(below $!)"; kill -STOP $all; kill -KILL $all
until test -e checked; do sleep 0.1; done`)
	c.Head.Run("scancel", "--signal=TERM", runningJob(c)).Want(0)
	job.AwaitCount("saving\n", 2)
	c.Head.WriteFile("cancelled", "", 0o644)
	c.Eventually("both checkpoints", func() bool { return c.Head.Run("ls", "saved.0", "saved.1").Status == 0 })
	c.Head.WriteFile("checked", "", 0o644)
	job.Wait()
	c.AssertClean()
}
