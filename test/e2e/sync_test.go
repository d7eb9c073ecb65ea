package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// The corners of --sync are in the tests of package snapshot. These scenarios follow it
// through each way of starting and restarting ranks.

const (
	project       = cluster.Home + "/project"
	snapshotStore = cluster.Home + "/.local/share/gorun/snapshots"
)

// syncCluster has workers that share nothing with the head, which has the project.
func syncCluster(t *testing.T, config cluster.Config) *cluster.Cluster {
	config.PrivateHomes, config.GorunEverywhere = true, true
	c := newClusterWith(t, config)
	c.Head.WriteFile("project/code", "echo first version", 0o644)
	return c
}

func inProject(c *cluster.Cluster, env []string, args ...string) *cluster.Process {
	return c.Head.Start(cluster.Cmd{Args: append([]string{"gorun"}, args...), Dir: project, Env: env})
}

// fetched returns the last job's files, as lines of HOST/PATH:TEXT.
func fetched(c *cluster.Cluster) string {
	return c.Head.Sh(`cd project/gorun-fetched/latest && grep -r . * | sort`)
}

// wantSyncedJob runs a rank on each of a and b.
func wantSyncedJob(t *testing.T, c *cluster.Cluster, env []string, flags ...string) {
	t.Helper()
	r := inProject(c, env, slices.Concat(flags, []string{"--sync", "--fetch", "result", "sh", "-c", ". ./code; hostname >result"})...).Wait().Want(0)
	wantRanks(t, r, "first version", "first version")
	wantEqual(t, "the fetched files", fetched(c), "a/result:a\nb/result:b")
	wantEqual(t, "the number of gorun's messages in "+r.Stderr, strings.Count(withoutWaits(r.Stderr), "\n"), 1+strings.Count(r.Stderr, "is kept in"))
}

func TestSyncTrainsOnHostsThatShareNothingAndFetchesTheCheckpoint(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	cluster.Program(t, "python3")
	a, run := c.Host("a"), func(args ...string) cluster.Result {
		return inProject(c, nil, append([]string{"-H", "a,b"}, args...)...).Wait()
	}
	c.Head.Sh(`cd project; cp "$1" .; echo '*.secret' >.gitignore; touch key.secret`, examples+"train.py")
	run("python3", "train.py").Want(1).WantStderr("directory "+project+" does not exist", "--sync")

	a.WriteFile("project/train.py", "the worker's own", 0o644)
	run("--sync", "--fetch", "*.txt", "--dry-run", "python3", "train.py").Want(0).WantStdout("# sync:      3 files", "# fetch:     *.txt")
	wantEqual(t, "a dry run made a snapshot", a.Exists(snapshotStore), false)
	inProject(c, nil, "doctor", "--sync", "-H", "a,b", "python3", "train.py").Wait().Want(0).WantStdout("train.py, sha256").WantNo("differs")
	r := run("--sync", "--fetch", "*.txt", "--verbose", "python3", "train.py", "weights.txt").Want(0)
	r.WantStderr("a: sending 0 of the snapshot's files", "a: what the ranks wrote, such as weights.txt, is kept in "+snapshotStore, "fetched 1 file")
	wantEqual(t, "the checkpoint's digest", c.Head.Sh("sha256sum <project/gorun-fetched/latest/a/weights.txt")[:12], wantSameWeights(t, r, 2))
	wantEqual(t, "the worker's own file", a.ReadFile("project/train.py"), "the worker's own")

	run("--sync", "python3", "key.secret").Want(1).WantStderr("key.secret does not exist", "--sync left it out")
	run("--sync", "--sync-limit", "1k", "true").Want(2).WantStderr("the limit is 1 KiB", "train.py")
	run("--fetch", "*.txt", "true").Want(2).WantStderr("needs --sync")

	t.Log("a full disk")
	c.Host("b").MountTmpfs("/srv/small", "size=64k")
	c.Head.Sh("head -c 300000 /dev/zero >project/large")
	inProject(c, nil, "-H", "b", "--sync", "--sync-dir", "/srv/small", "true").Wait().Want(1).WantStderr("b: --sync cannot copy", "no space left")
	c.Head.MountTmpfs("project/gorun-fetched", "size=64k")
	run("--sync", "--fetch", "copy", "cp", "large", "copy").Want(1).WantStderr("no space left", "could not bring back the files of a,b")
	c.AssertClean()
}

func TestSyncGivesASpareTheOldFilesAndARestartOnRequestTheNew(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b", "spare"}})
	job := inProject(c, nil, "--sync", "--fetch", "history", "-np", "2", "-H", "a,b,spare", "--max-restarts", "1",
		cluster.Puppet, ". ./code >>history").AwaitPuppets(2)
	c.Head.WriteFile("project/code", "echo second version", 0o644)
	_, agent := c.Host("b").Agent()
	agent.Signal(syscall.SIGKILL)
	job.AwaitPuppets(4)
	jobOn(c.Head, "restart").Want(0)
	job.AwaitPuppets(6).Signal(syscall.SIGTERM)
	job.Wait().Want(killedBy(syscall.SIGTERM))
	wantEqual(t, "the ranks' histories", c.Head.Sh("cd project/gorun-fetched/latest; grep . */history"), `a/history:first version
a/history:first version
a/history:second version
b/history:first version
spare/history:first version
spare/history:second version`)
	c.AssertClean()
}

func TestSyncGivesAnElasticNewcomerTheOldFiles(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	c.Head.WriteFile("hosts", "a:1\n", 0o644)
	job := inProject(c, nil, "--sync", "--fetch", "result", "--verbose", "-np", "2", "--host-discovery-script", "cat ../hosts", "sh", "-c", ". ./code >result")
	job.Await("of " + project)
	c.Head.Sh("echo 'echo second version' >project/code; echo b:1 >>hosts")
	job.Wait().Want(0)
	wantEqual(t, "the fetched files", fetched(c), "a/result:first version\nb/result:first version")
}

func TestSyncReachesACoordinatorAndSoDoesARestart(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	c.Head.Sh("cd project; echo code >.gitignore; git init -q; git add -f code")
	inProject(c, nil, "--sync", "--fetch", "history", "--coordinator", "a", "-H", "a,b", cluster.Puppet, ". ./code | tee -a history").Wait().Want(0)
	attached := startJobOn(c.Head, "attach")
	attached.AwaitCount("first version", 2)
	c.Head.WriteFile("project/code", "echo second version", 0o644)
	jobOn(c.Head, "restart").Want(0)
	attached.AwaitCount("ready", 4)
	jobOn(c.Head, "stop").Want(0)
	attached.Wait().WantStderr("fetched 2 files", " on a\n")
	wantEqual(t, "b's history", c.Host("a").Sh("cat "+snapshotStore+"/*/project/gorun-fetched/latest/b/history"), "first version\nsecond version")
	c.AssertClean()
}

func TestSyncThroughMpirun(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	// With a home that it cannot write, b keeps its snapshots at another path than a.
	c.Host("b").Root("mkdir -p " + cluster.Home + "/.local; chmod 500 " + cluster.Home + "/.local")
	for _, mpi := range []cluster.MPI{cluster.OpenMPI4, cluster.MPICH5} {
		wantSyncedJob(t, c, mpi.Env(t), "--mpi", "--mpirun", mpi.Mpirun(t), "-H", "a,b")
	}
}

func TestSyncThroughSrun(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	c.StartSlurm()
	allocation := c.Allocate("--nodes=2", "--ntasks-per-node=1")
	wantSyncedJob(t, c, allocation)
	wantSyncedJob(t, c, allocation, "--srun-args", "--mpi=pmi2") // whose agents end with the ranks
}

func TestSyncThroughJsrunMakesOneCopyInASharedHome(t *testing.T) {
	c := newClusterWith(t, lsfConfig())
	installLSF(t, c, summitNode, powerPrograms...)
	c.Head.WriteFile("project/code", "hostname >$(hostname).out", 0o644)
	r := inProject(c, powerJob, "-H", "a,b", "--sync", "--fetch", "*.out", "--verbose", "sh", "code").Wait().Want(0).WantStderr("a,b: what the ranks wrote")
	wantEqual(t, "the number of copies", strings.Count(r.Stderr, ": sending "), 1)
	wantEqual(t, "the fetched files", fetched(c), "a/a.out:a\na/b.out:b")
}
