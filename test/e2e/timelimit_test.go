package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestRanksAreWarnedAheadOfTheTimeout(t *testing.T) {
	c := newCluster(t, "a", "b")
	const saves = `trap 'echo saved; exit $0' TERM; while :; do sleep 0.1; done`
	c.Gorun("-H", "a,b", "true").Want(0) // copying gorun could outlast the time before the warning
	warned := func(status string) *cluster.Process {
		return c.StartGorun("-H", "a,b", "--timeout", "1h", "--signal-before", "sigterm@59m45s", "--max-restarts", "3", "sh", "-c", saves, status)
	}
	succeeds, fails := warned("0"), warned("5")
	wantRanks(t, succeeds.Wait().Want(0), "saved", "saved")
	fails.Wait().Want(5).WantNo("restart 1")
	for flags, problem := range map[string]string{
		"--signal-before USR1":                         "as in USR1@5m",
		"--signal-before KILL@5":                       "want the signal USR1",
		"--signal-before USR1@5 --timeout 5":           "not less than --timeout",
		"--requeue":                                    "needs --signal-before",
		"--requeue --signal-before USR1@5 --timeout 9": "needs a Slurm batch job",
	} {
		c.Gorun(append(strings.Fields(flags), "true")...).Want(2).WantStderr(problem)
	}
	c.AssertClean()
}

func TestABatchJobRequeuesItself(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a"}, GorunEverywhere: true})
	c.StartSlurm("AuthInfo=cred_expire=10")
	// Each run of the rank follows its own line of the plan.
	c.Head.WriteFile("rank.sh", `shift ${SLURM_RESTART_COUNT:-0}; test $1 = finish && exit
trap "echo saved; exit $1" USR1; while :; do sleep 0.1; done`, 0o644)
	// A requeued job waits until its old credential has expired, which is two minutes by default.
	const follow = `id=$(sbatch --parsable --time=2 --output=$0 --open-mode=append --wrap "gorun --signal-before USR1@105s --requeue $1; echo status \$?")
while state=$(squeue --noheader --jobs=$id --format=%T) && test -n "$state"; do
	sleep 0.5
done >/dev/null 2>&1
cat $0`
	start := func(name, words string) *cluster.Process {
		return c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", follow, name, words}, Limit: trainingLimit})
	}
	finishes, fails, endless := start("finishes", "sh rank.sh 0 finish"), start("fails", "sh rank.sh 4 finish"), start("endless", "--max-requeues 1 sh rank.sh 0 0 finish")
	detached := start("detached", `--detach --name train sh rank.sh 0 finish && gorun job wait train && echo published`)
	r := finishes.Wait().WantStdout("saved", "requeue 1 of 10", "status 0")
	wantEqual(t, "runs that reached the script's end", strings.Count(r.Stdout, "status "), 1)
	wantEqual(t, "runs that published", strings.Count(detached.Wait().Stdout, "published"), 1)
	fails.Wait().WantStdout("saved", "status 4").WantNo("requeue 1")
	endless.Wait().WantStdout("requeue 1 of 1", "has had its 1 requeues", "status 124")
}
