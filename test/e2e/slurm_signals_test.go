package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// slurmWays are the flags that make srun's tasks agents, or ranks' stand-ins.
var slurmWays = map[string]string{"agents": "", "tasks": "--srun-args=--mpi=pmi2"}

const savesOnTerm = ` 'trap "echo TERM; sleep 1; echo saved; exit" TERM'`

// runningJob returns the id of the cluster's one job. Old versions start from 2.
func runningJob(c *cluster.Cluster) string {
	return strings.TrimSpace(c.Head.Run("squeue", "--noheader", "--format=%i").Want(0).Stdout)
}

func TestSlurmSignalsReachEachRankOnce(t *testing.T) {
	t.Parallel()
	for name, way := range slurmWays {
		t.Run(name, func(t *testing.T) {
			c := newSlurm(t, "a", "b")
			script := "exec gorun " + way + " --report report.json " + puppet + ` 'trap "echo USR1" USR1;'` + savesOnTerm
			job := sbatch(c, "-N2 --ntasks-per-node=2", script).AwaitPuppets(4)
			// These are what --signal=USR1@60 and --signal=B:USR1@60 do.
			for i, target := range [][]string{nil, {"--batch"}} {
				c.Head.Run(slices.Concat([]string{"scancel", "--signal=USR1"}, target, []string{runningJob(c)})...).Want(0)
				job.AwaitCount(":USR1\n", 4*(i+1))
				c.Tell("sleep 2; echo quiet", 0)
				job.AwaitCount("quiet", i+1)
			}
			c.Head.Run("scancel", runningJob(c)).Want(0)
			r := job.Wait()
			for _, line := range []string{":USR1\n", ":TERM\n", ":saved\n"} {
				wantEqual(t, line, strings.Count(r.Stdout, line), map[bool]int{true: 8, false: 4}[line == ":USR1\n"])
			}
			wantEqual(t, "status", readReport(t, c).ExitCode, killedBy(syscall.SIGTERM))
			c.AssertClean()
		})
	}
}

func TestSlurmTimeLimit(t *testing.T) {
	c := newSlurm(t, "a", "b")
	job := sbatch(c, "-N2 --time=10", "gorun --max-restarts 3 "+puppet+savesOnTerm).AwaitPuppets(2)
	c.Head.Root(`scontrol update JobId="$1" EndTime=now+1`, runningJob(c))
	r := job.Wait().WantStderr("TIME LIMIT", "stopped by SIGTERM")
	// Slurm itself sends TERM twice here, to the tasks of a bare srun too.
	r.Stdout = strings.NewReplacer("[0]<stdout>:TERM\n", "", "[1]<stdout>:TERM\n", "").Replace(r.Stdout)
	wantRanks(t, r, "ready\nsaved", "ready\nsaved")
	for _, line := range []string{"[0]<stdout>:TERM", "[1]<stdout>:TERM"} {
		wantEqual(t, "gorun added a TERM", strings.Count(job.Stdout(), line) > 2, false)
	}
	c.AssertClean()
}

func TestSlurmReachingOneNodeLateAddsNoSignal(t *testing.T) {
	for name, way := range slurmWays {
		t.Run(name, func(t *testing.T) {
			c := newSlurm(t, "a", "b")
			job := sbatch(c, "-N2", "exec gorun "+way+" "+puppet+` 'trap "echo TERM" TERM'`).AwaitPuppets(2)
			c.Host("b").Root(`kill -STOP "$(cat /run/slurmd.pid)"`)
			c.Head.Run("scancel", runningJob(c)).Want(0)
			job.Await("[0]<stdout>:TERM")
			c.Tell("sleep 0.7; echo late", 0)
			job.Await("late")
			wantEqual(t, "TERMs ahead of Slurm's", strings.Count(job.Stdout(), "[1]<stdout>:TERM"), 0)

			c.Host("b").Root(`kill -CONT "$(cat /run/slurmd.pid)"`)
			job.Await("[1]<stdout>:TERM")
			c.Tell("sleep 3; exit", 0, 1) // long enough for a second to come
			wantEqual(t, "TERMs", strings.Count(job.Wait().Stdout, ":TERM\n"), 2)
			c.AssertClean()
		})
	}
}

func TestSlurmTermReachesAProgramOnceThoughItsWrapperDies(t *testing.T) {
	c := newSlurm(t, "a", "b")
	c.Head.WriteFile("wrapper", "#!/bin/sh\n\"$@\"\necho unreached\n", 0o755)
	job := sbatch(c, "-N2", "exec gorun ./wrapper "+puppet+savesOnTerm).AwaitPuppets(2)
	c.Head.Run("scancel", runningJob(c)).Want(0)
	wantRanks(t, job.Wait(), "ready\nTERM\nsaved", "ready\nTERM\nsaved")
	c.AssertClean()
}

func TestSlurmTermForTheBatchScriptAloneIsPassedOnWithItsGrace(t *testing.T) {
	c := newSlurm(t, "a", "b")
	job := sbatch(c, "-N2", "exec gorun --grace 2 "+puppet+` 'trap "echo TERM; exit" TERM'`).AwaitPuppets(2)
	c.Head.Run("scancel", "--batch", "--signal=TERM", runningJob(c)).Want(0)
	wantRanks(t, job.Wait().Want(killedBy(syscall.SIGTERM)), "ready\nTERM", "ready\nTERM")
	c.AssertClean()
}
