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
	c.Head.WriteFile("project/lib/hostname", "hostname >result", 0o644)
	r := inProject(c, append(slices.Clip(env), "PYTHONPATH="+project+"/lib"),
		slices.Concat(flags, []string{"--sync", "--fetch", "result", "sh", "-c", `. "$PWD/code"; . "$PYTHONPATH/hostname"`})...).Wait().Want(0)
	wantRanks(t, r, "first version", "first version")
	wantEqual(t, "the fetched files", fetched(c), "a/result:a\nb/result:b")
	wantEqual(t, "the number of gorun's messages in "+r.Stderr, strings.Count(withoutWaits(r.Stderr), "\n"), 1+strings.Count(r.Stderr, "is kept in"))

	t.Log("a restart after a failure has the old files, and one on request the new")
	job := inProject(c, env, slices.Concat(flags, []string{"--sync", "--fetch", "history", "--max-restarts", "1", cluster.Puppet, ". ./code >>history"})...)
	job.AwaitPuppets(2)
	c.Head.WriteFile("project/code", "echo second version", 0o644)
	c.Tell("exit 3", 1)
	job.AwaitPuppets(4)
	jobOn(c.Head, "restart").Want(0)
	job.AwaitPuppets(6).Signal(syscall.SIGTERM)
	job.Wait().Want(killedBy(syscall.SIGTERM))
	wantEqual(t, "the ranks' histories", c.Head.Sh("cat project/gorun-fetched/latest/[ab]/history")+"\n",
		strings.Repeat("first version\nfirst version\nsecond version\n", 2))
	c.Head.WriteFile("project/code", "echo first version", 0o644)
}

func TestSyncTrainsOnHostsThatShareNothingAndFetchesTheCheckpoint(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	python := cluster.Tool(t, "torch/bin/python")
	a, run := c.Host("a"), func(args ...string) cluster.Result {
		return inProject(c, nil, append([]string{"-H", "a,b"}, args...)...).Wait()
	}
	c.Head.Sh(`cd project; cp "$1" train.py; echo '*.secret' >.gitignore; touch key.secret`, examples+"torch_ddp.py")
	run(python, "train.py").Want(1).WantStderr("directory "+project+" does not exist", "--sync")
	run("--wdir", "/", python, project+"/train.py").Want(1).WantStderr("train.py does not exist", "--sync")

	a.WriteFile("project/train.py", "the worker's own", 0o644)
	run("--sync", "--fetch", "*.pt", "--dry-run", python, "train.py").Want(0).WantStdout("# sync:      3 files", "# fetch:     *.pt")
	wantEqual(t, "a dry run made a snapshot", a.Exists(snapshotStore), false)
	inProject(c, nil, "doctor", "--sync", "-H", "a,b", "sh", "code").Wait().Want(0).WantStdout("code, sha256").WantNo("differs")
	r := c.Head.Start(cluster.Cmd{Dir: project, Limit: trainingLimit, Args: []string{"gorun", "-H", "a,b", "--sync", "--fetch", "*.pt", "--verbose",
		python, "train.py", "--steps", "10", "--checkpoint", "model.pt"}}).Wait().Want(0)
	r.WantStderr("a: sending 0 of the snapshot's files", "a: what the ranks wrote, such as model.pt, is kept in "+snapshotStore, "fetched 1 file")
	wantSameWeights(t, r, 2)
	wantEqual(t, "the checkpoint's digest", c.Head.Sh("sha256sum <project/gorun-fetched/latest/a/model.pt"), a.Sh("cat "+snapshotStore+"/*/project/model.pt | sha256sum"))
	wantEqual(t, "the worker's own file", a.ReadFile("project/train.py"), "the worker's own")

	run("--sync", "python3", "key.secret").Want(0)
	run("--sync", "--sync-limit", "1k", "true").Want(2).WantStderr("the limit is 1 KiB", "train.py")
	run("--fetch", "*.txt", "true").Want(2).WantStderr("needs --sync")

	t.Log("a full disk")
	c.Host("b").MountTmpfs("/srv/small", "size=64k")
	c.Head.Sh("head -c 300000 /dev/zero >project/large")
	inProject(c, nil, "-H", "b", "--sync", "--sync-dir", "/srv/small", "true").Wait().Want(1).WantStderr("b: --sync cannot copy", "no space left")
	c.Head.MountTmpfs("project/gorun-fetched", "size=64k")
	run("--sync", "--fetch", "copy", "cp", "large", "copy").Want(1).WantStderr("no space left", "could not bring back the files of a,b")
	c.AssertClean("torchinductor") // PyTorch's own cache
}

func TestSyncAsAnOrdinaryUserAfterAKillInMidCopy(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a"}})
	a, run := c.Host("a"), func(script string) *cluster.Process {
		return inProject(c, nil, "-H", "a", "--sync", "sh", "-c", script)
	}
	c.Head.Sh(`cd project; mkdir locked; head -c 20000000 /dev/urandom >locked/large; echo odd >"$(printf -- '-odd \377\n')"; chmod -R a-w locked`)
	c.Head.Throttle(2)
	job := run("touch ~/ran")
	c.Eventually("the copy has begun", func() bool { return a.Sh("find . -name large -size +0") != "" })
	job.Signal(syscall.SIGKILL)
	job.Wait()
	c.Head.Throttle(10_000)
	c.Eventually("the agent has gone", func() bool { return len(c.Leftovers()) == 0 })
	wantEqual(t, "a rank ran", a.Exists("ran"), false)

	const digest = `(find . -mindepth 1 -printf '%p %m\n'; find . -type f -exec sha256sum {} +) | LC_ALL=C sort | sha256sum`
	wantWhole := func(job *cluster.Process) {
		t.Helper()
		wantRanks(t, job.Wait().Want(0), c.Head.Sh("cd project; "+digest))
	}
	wantWhole(run(digest))
	wantEqual(t, "the number of snapshots", a.Sh("ls -A "+snapshotStore+" | wc -l"), "1")

	t.Log("two jobs at once, after a change in a read-only directory")
	c.Head.Sh("cd project; chmod u+w locked; rm -f locked/large; echo small >locked/small; chmod u-w locked")
	first, second := run(digest), run(digest)
	wantWhole(first)
	wantWhole(second)

	t.Log("a home is sent without its keys")
	c.Head.Sh("mkdir -p .ssh; touch .ssh/key; echo .cache >.gorunignore")
	c.Gorun("-H", "a", "--sync", "sh", "-c", "test -f project/code && test ! -e .ssh && test ! -e .local/state/gorun/jobs").Want(0)

	c.Head.Sh("chmod 0 project/code")
	run("true").Wait().Want(2).WantStderr("project/code: permission denied", ".gorunignore")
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
	attached.Wait().WantStderr("fetched 2 files", " on a\n", "gorun job fetch")
	inProject(c, nil, "job", "fetch", "history").Wait().Want(0)
	wantEqual(t, "the files where the job was typed", c.Head.ReadFile("project/gorun-fetched/latest/b/history"), "first version\nsecond version\n")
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

func TestSyncThroughLSF(t *testing.T) {
	c := syncCluster(t, lsfConfig())
	installLSF(t, c, summitNode, append(slices.Clip(powerPrograms), "blaunch")...)
	for _, h := range c.Workers {
		h.WriteFile("lsf.json", c.Head.ReadFile("lsf.json"), 0o644)
	}
	wantSyncedJob(t, c, powerJob, "-H", "a,b")
	c.Head.Root("rm /usr/local/bin/jsrun")
	wantSyncedJob(t, c, []string{"LSB_JOBID=7", "LSB_HOSTS=a b"}, "--gloo")
	wantLSFCall(t, c, "blaunch")
}

func TestSyncInABatchJobMakesOneCopyInASharedHome(t *testing.T) {
	t.Parallel()
	for _, system := range []batchSystem{gridEngine(), pbs()} {
		t.Run(system.starter, func(t *testing.T) {
			b := system.run(t)
			b.Head.WriteFile("project/code", "hostname >$(hostname).out", 0o644)
			r := b.job(nil, "gorun", "--wdir", project, "--sync", "--fetch", "*.out", "--verbose", "sh", "code").Wait().Want(0)
			r.WantStderr("a,b: what the ranks wrote")
			wantEqual(t, "the number of copies", strings.Count(r.Stderr, ": sending "), 1)
			wantEqual(t, "the fetched files", b.Head.Sh("cd gorun-fetched/latest; grep . */*"), "a/a.out:a\na/b.out:b")
		})
	}
}
