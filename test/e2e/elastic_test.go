package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// An elasticJob runs testdata/elastic.py, with hosts discovered from a file.
type elasticJob struct {
	*cluster.Process
	t    *testing.T
	c    *cluster.Cluster
	seen map[string]int
}

// startElastic uses Horovod's real collectives if it has a build with Gloo. With
// no hosts to discover, the flags name fixed ones.
func startElastic(t *testing.T, discovered string, flags ...string) *elasticJob {
	c := newCluster(t, "a", "b", "c")
	e := &elasticJob{t: t, c: c, seen: map[string]int{}}
	if discovered != "" {
		e.discover(discovered)
		flags = append(flags, "--host-discovery-script", ". ./discover")
	}
	python, collectives := cluster.ElasticPython(t)
	e.Process = withEnv(c, nil, flags...)(python, testdata+"elastic.py", collectives)
	return e
}

func (e *elasticJob) discover(hosts string) { e.script("printf '%s\\n' " + hosts) }

func (e *elasticJob) script(text string) {
	e.c.Head.Sh(`echo "$1" >next && mv next discover`, text)
}

// await waits for a new round with these workers, in order of rank.
func (e *elasticJob) await(workers ...string) {
	e.t.Helper()
	for rank, worker := range workers {
		line := fmt.Sprintf("%s is rank %d of %d.", worker, rank, len(workers))
		e.seen[line]++
		e.AwaitCount(line, e.seen[line])
	}
}

// finish ends the training, and checks that every worker has the whole history.
func (e *elasticJob) finish(workers int, sizes string) cluster.Result {
	e.t.Helper()
	e.c.Head.WriteFile("done", "", 0o644)
	r := e.Wait().Want(0)
	if strings.Count(r.Stdout, "finished after sizes "+sizes) != workers {
		e.t.Errorf("want %d workers to finish after sizes %s, but %s", workers, sizes, r)
	}
	e.c.AssertClean()
	return r
}

func TestElasticGrowsFromOneHostAndShrinks(t *testing.T) {
	e := startElastic(t, "b:1", "-np", "1", "--max-np", "3")
	e.await("b:0")
	e.discover("a:2 b:1 c:1")
	e.await("b:0", "a:0", "a:1")
	e.discover("a:2")
	e.await("a:0", "a:1")
	e.finish(2, "[1, 3, 2]")
}

func TestElasticOutlivesABadDiscoveryRun(t *testing.T) {
	e := startElastic(t, "a", "--min-np", "1")
	e.await("a:0")
	e.script("echo cloud is down >&2; exit 1")
	e.Await("cloud is down")
	e.script("touch hung; sleep 600")
	e.c.Eventually("the script to hang", func() bool { return e.c.Head.Exists("hung") })
	e.discover("a b")
	e.await("a:0", "b:0")
	e.finish(2, "[1, 2]")
}

func TestElasticOnFixedHostsSurvivesAKilledRank(t *testing.T) {
	e := startElastic(t, "", "-np", "3", "--min-np", "1", "-H", "a:1,b:2")
	e.await("a:0", "b:0", "b:1")
	ranks := e.c.Host("b").Processes()
	ranks[len(ranks)-1].Signal(syscall.SIGKILL)
	e.await("a:0")
	e.finish(1, "[3, 1]").WantStderr("SIGKILL")
}

func TestElasticLosesRankZerosHostAndThenASilentOne(t *testing.T) {
	e := startElastic(t, "a b c", "-np", "3", "--min-np", "1", "--host-timeout", "5", "--gloo-timeout-seconds", "10")
	e.await("a:0", "b:0", "c:0")
	e.c.Host("a").Crash()
	e.await("b:0", "c:0")
	e.c.Host("c").Cut()
	e.await("b:0")
	e.finish(1, "[3, 2, 1]").WantStderr("was silent")
}

func TestElasticHostReturnsAfterItsCooldown(t *testing.T) {
	e := startElastic(t, "a b", "-np", "2", "--min-np", "1", "--blacklist-cooldown-range", "3", "4")
	e.await("a:0", "b:0")
	e.c.Head.WriteFile("fail-b", "", 0o644)
	e.await("a:0")
	e.c.Head.Sh("rm fail-b")
	e.await("a:0", "b:0")
	e.finish(2, "[2, 1, 2]")
}

func TestElasticFailures(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]struct {
		flags, failing, message string
		status                  int
	}{
		"reset limit":   {"--min-np 1 --reset-limit 0", "fail-b", "--reset-limit", 1},
		"all ranks":     {"--min-np 1", "fail-a fail-b", "was told to fail", 3},
		"too few slots": {"--min-np 2 --elastic-timeout 8", "fail-b", "--elastic-timeout", 1},
	} {
		t.Run(name, func(t *testing.T) {
			e := startElastic(t, "a b", append([]string{"-np", "2"}, strings.Fields(s.flags)...)...)
			e.await("a:0", "b:0")
			e.c.Head.Sh("touch " + s.failing)
			wantSummary(t, e.Wait().Want(s.status), s.message)
			e.c.AssertClean()
		})
	}
}

func TestElasticTakesTwoNamesOfOneMachineForTwoHosts(t *testing.T) {
	e := startElastic(t, "localhost 127.0.0.1", "-np", "2", "--min-np", "1")
	e.await("localhost:0", "127.0.0.1:0")
	e.discover("127.0.0.1")
	e.await("127.0.0.1:0")
	e.finish(1, "[2, 1]")
}

func TestElasticRefusesWhatCannotWork(t *testing.T) {
	c := newCluster(t)
	c.Gorun("-np", "1", "--host-discovery-script", "echo no cloud >&2; false", "true").Want(1).WantStderr("discovery script", "no cloud")
	c.Gorun("-np", "1", "--host-discovery-script", "echo localhost", torchPython(t), examples+"horovod_torch.py").Want(1).WantStderr("needs Gloo")
	c.AssertClean()
}
