package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// A runtime is a real one, ready on hosts a and b.
type containerRuntime struct {
	t *testing.T
	c *cluster.Cluster
	// flags name the image, and mount the tests' own files.
	flags []string
	// listed returns the containers that a host's runtime knows of.
	listed func(*cluster.Host) string
	// kept is what the runtime itself keeps on a host.
	kept []string
}

func withImage(t *testing.T) *cluster.Cluster {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	c.MakeImage()
	c.Head.Sh(`mkdir "$1" && cp "$2" "$1"`, workDir, examples+"train.py")
	return c
}

// workDir has the characters that separate the fields of a mount.
const workDir = cluster.Home + `/it's a:b,"c"`

func withApptainer(t *testing.T) containerRuntime {
	c := withImage(t)
	for _, h := range c.Workers {
		h.Runtimes().InstallApptainer()
	}
	return containerRuntime{t: t, c: c, listed: func(*cluster.Host) string { return "" },
		flags: []string{"--container", cluster.Image, "--container-args", "--bind /srv"}}
}

// podmanKeeps are Podman's own files, and the process that holds its user namespace once
// a test has run it.
var podmanKeeps = []string{"parent 1: podman", "/var/tmp/podman", "/tmp/podman-run", "/tmp/containers-user", "/dev/shm/libpod"}

func withPodman(t *testing.T) containerRuntime {
	c := withImage(t)
	c.Host("a").Runtimes().AddDevices()
	for _, h := range c.Workers {
		h.Runtimes().AllowPodman()
		h.Runtimes().LoadImage()
	}
	return containerRuntime{t: t, c: c, kept: podmanKeeps,
		listed: func(h *cluster.Host) string { return h.Sh("podman ps --all --quiet") },
		flags:  []string{"--container", cluster.PodmanImage, "--container-args", "-it --name mine -v /srv/src:/srv/src:ro -v /srv/shared:/srv/shared"}}
}

// start runs gorun for a user whose own Python would break the image's.
func (r containerRuntime) start(args ...string) *cluster.Process {
	return r.c.Head.Start(cluster.Cmd{Args: slices.Concat([]string{"gorun"}, r.flags, args), Dir: workDir,
		Env: []string{"PYTHONHOME=/launcher", "FROM_IMAGE=no", "PLAIN=forwarded"}})
}

func (r containerRuntime) assertGone() {
	r.t.Helper()
	r.c.AssertClean(r.kept...)
	for _, h := range r.c.Workers {
		r.c.Eventually("no container on "+h.Name, func() bool { return r.listed(h) == "" })
	}
}

func (r containerRuntime) trains() {
	const script = `echo $(command -v python3) $FROM_IMAGE $PLAIN $(hostname); echo made >made.$RANK; echo >/dev/shm/made; exec python3 train.py`
	result := r.start("-H", "a:2,b:1", "sh", "-c", script).Wait().Want(0).WantNo("warning")
	wantSameWeights(r.t, result.WantStdout("[2]<stdout>:/opt/image/bin/python3 yes forwarded b\n"), 3)
	wantEqual(r.t, "the owner of a rank's file", r.c.Head.Sh(`stat -c %U "$1"/made.2`, workDir), cluster.User)
	for _, h := range r.c.Workers {
		h.Sh("rm /dev/shm/made") // so the container had the host's
	}
	r.assertGone()
}

// supervises checks signals, stacks, blame and a restart, and a set-up inside.
func (r containerRuntime) supervises() {
	r.c.Head.WriteFile(workDir+"/parked.py", `import os, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: print("USR1"))
signal.signal(signal.SIGUSR2, lambda *_: os.environ["RANK"] == "1" and sys.exit("out of cheese"))
def parked():
    print(os.environ["MADE"], "ready")
    time.sleep(86400)
parked()
`, 0o644)
	job := r.start("-H", "a,b", "--max-restarts", "1", "--name", "boxed", "--setup", counted+"export MADE=$FROM_IMAGE", "python3", "parked.py")
	job.AwaitCount("yes ready\n", 2)
	jobOn(r.c.Head, "stacks", "boxed").Want(0).WantStdout("parked.py")
	job.Signal(syscall.SIGUSR1)
	job.AwaitCount(":USR1\n", 2)
	job.Signal(syscall.SIGUSR2)
	job.AwaitCount("yes ready\n", 4)
	job.Signal(syscall.SIGUSR2)
	wantSummary(r.t, job.Wait().Want(1), "first failure: rank 1 on b exited with status 1", "| out of cheese")
	wantRuns(r.t, r.c, "a b")
	r.assertGone()
}

func (r containerRuntime) outlastsNothing() {
	a := r.c.Host("a")
	for _, kill := range []func(*cluster.Process){
		func(launcher *cluster.Process) { launcher.Signal(syscall.SIGKILL) },
		func(*cluster.Process) { guard, _ := a.Agent(); guard.Signal(syscall.SIGKILL) },
		func(*cluster.Process) { _, agent := a.Agent(); agent.Signal(syscall.SIGKILL) },
		func(*cluster.Process) { a.KillAgentAndGuard() },
		func(*cluster.Process) { inside(a, "gorun").Signal(syscall.SIGKILL) },
	} {
		job := r.start("-H", "a", puppet, ignoreTerm).AwaitPuppets(1)
		kill(job)
		if job.Wait().Status == 0 {
			r.t.Errorf("the job succeeded:\n%s", job.Stderr())
		}
		r.assertGone()
	}
}

// inside finds the process of that name which runs the container's gorun.
func inside(h *cluster.Host, name string) cluster.Proc {
	all := h.Processes()
	return all[slices.IndexFunc(all, func(p cluster.Proc) bool { return p.Name == name && p.Args[0] == "/.gorun/gorun" })]
}

func TestApptainer(t *testing.T) {
	r := withApptainer(t)
	r.trains()
	r.supervises()
	r.outlastsNothing()

	r.start("-H", "a,b", "gorun").Wait().Want(1).WantStderr(`a,b: program "gorun" is not on PATH`, "the image's PATH")
	r.start("-H", "a", "/usr/bin/ssh").Wait().Want(1).WantStderr("mount it with --container-args")
	r.c.Gorun("-H", "a,b", "--container", "missing.sif", "true").Want(1).WantStderr("a,b: image /home/tester/missing.sif does not exist")
	r.start("-H", "a", "--container-args=--nonsense", "true").Wait().Want(1).
		WantStderr("a: the container did not start: apptainer exited with status 1", "--nonsense")
	r.c.Gorun(slices.Concat([]string{"doctor", "-H", "a,b"}, r.flags, []string{"python3", workDir + "/train.py"})...).Want(0).WantStdout("/opt/image/bin/python3")
	r.start("-H", "a,b", "--dry-run", "python3", "train.py").Wait().Want(0).WantStdout("# backend:   built-in", "# container: "+cluster.Image)
	r.assertGone()
}

func TestPodman(t *testing.T) {
	r := withPodman(t)
	r.trains()
	r.supervises()
	r.outlastsNothing()

	// Ctrl-P Ctrl-Q would detach from the container.
	input := strings.NewReader(strings.Repeat("\x10\x11", 50_000))
	job := r.c.Head.Start(cluster.Cmd{Args: slices.Concat([]string{"gorun", "-H", "a"}, r.flags, []string{"sh", "-c", "wc -c; ls /dev/infiniband"}), Stdin: input})
	wantRanks(t, job.Wait().Want(0), "100000\nuverbs0")

	// Open MPI's daemons start inside, as the container's root.
	mpi := cluster.Tool(t, "openmpi5")
	r.flags = append(r.flags, "--container-args", "-v "+mpi+":"+mpi+":ro -e PATH="+mpi+"/bin:"+cluster.ImagePath, "--verbose")
	sum := compile(t, r.c, cluster.OpenMPI5)
	wantSum(t, r.start("-H", "a:2,b:1", sum).Wait().WantStderr("backend mpirun"))

	// Slurm's PMIx server is outside, and knows the ranks by the user's own number.
	r.c.StartSlurm()
	salloc := []string{"salloc", "--quiet", "-N2", "--ntasks-per-node=2", "gorun", "-np", "3"}
	wantSum(t, r.c.Head.Run(slices.Concat(salloc, r.flags, []string{sum})...).WantStderr("takes Slurm's pmix plugin"))
	r.assertGone()
}

// The MPI is only in the container, where a mount and the set-up put it.
func TestContainerWithMPIAndSlurm(t *testing.T) {
	r := withApptainer(t)
	c, mpich := r.c, cluster.Tool(t, "mpich3")
	sum := compile(t, c, cluster.MPICH3)
	hideTool(t, c.Head, "mpich3")
	r.flags = append(r.flags, "--container-args", "--bind "+mpich, "--setup", "PATH="+mpich+"/bin:$PATH", "--verbose")
	wantSum(t, r.start("-H", "a:2,b:1", sum).Wait().WantStderr("backend mpirun: sum-mpich3 uses MPICH"))
	r.start("-H", "a:2,b:1", "--gloo", "--container-args", "--bind "+cluster.Tool(t, "openmpi5"), compile(t, c, cluster.OpenMPI5)).Wait().Want(1).
		WantStderr("The 3 ranks would run as 3 separate jobs").WantNo("rank 0 of")

	c.StartSlurm()
	salloc := slices.Concat([]string{"salloc", "--quiet", "-N2", "--ntasks-per-node=2", "gorun", "-np", "3"}, r.flags)
	wantSum(t, c.Head.Run(append(salloc, sum)...).WantStderr("takes Slurm's pmi2 plugin"))

	// Slurm signals the runtime and the ranks too, and each rank must still hear it once.
	job := c.Head.Start(cluster.Cmd{Args: append(salloc, "--srun-args=--mpi=pmi2", puppet,
		`echo $FROM_IMAGE; trap "echo USR1" USR1; trap "echo TERM; exit" TERM`)}).AwaitPuppets(3)
	c.Head.Sh(`scancel --signal=USR1 $(squeue --noheader --format=%i)`)
	job.AwaitCount(":USR1\n", 3)
	c.Launcher().Signal(syscall.SIGTERM)
	wantRanks(t, job.Wait(), slices.Repeat([]string{"yes\nready\nUSR1\nTERM"}, 3)...)
	r.assertGone()
}

// fakeDocker stands for a client whose daemon pulls until a file appears. It runs gorun
// on the host itself, with an image's variables.
const fakeDocker = `#!/bin/sh
echo "$*" >>/srv/shared/docker.$(hostname)
[ "$1" = run ] || exit 0
echo 'v1: Pulling from library/train' >&2
until [ -e /srv/shared/pulled ] || [ -e /srv/shared/pulled.$(hostname) ]; do sleep 0.1; done
exec env -i PATH=/opt/image/bin:/usr/bin:/bin FROM_IMAGE=yes GORACE="$GORACE" ` + cluster.GorunPath + ` _agent
`

func TestDockerWithASlowPullSparesAndElasticHosts(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "c"}, GorunEverywhere: true})
	c.Head.WriteFile("bin/docker", fakeDocker, 0o755)
	gorun := withEnv(c, nil, "--container", "train:v1", "--container-runtime", cluster.Home+"/bin/docker")
	const pulling, show = "waiting for the container on a: v1: Pulling from library/train", `echo $FROM_IMAGE $(hostname)`

	for _, interrupt := range []func(*cluster.Process){
		func(job *cluster.Process) { job.Signal(syscall.SIGINT) },
		func(*cluster.Process) { _, agent := c.Host("a").Agent(); agent.Signal(syscall.SIGKILL) },
	} {
		job := gorun("-H", "a", "true")
		job.Await(pulling)
		interrupt(job)
		job.Wait()
		c.AssertClean()
		calls := c.Head.Sh(`cat "$1"; rm "$1"`, cluster.Shared+"/docker.a")
		_, name, removed := strings.Cut(calls, "\nrm --force ")
		if !removed || !strings.Contains(calls, " --name="+name+" ") {
			t.Errorf("the container was not removed:\n%s", calls)
		}
	}

	// One elastic host's start does not hide another's pull.
	c.Head.Sh(`touch "$1"`, cluster.Shared+"/pulled.c")
	elastic := gorun("-np", "2", "--host-discovery-script", "echo b; echo c", "sh", "-c", show)
	elastic.Await("waiting for the container on b: v1: Pulling")

	const limit = 5 * time.Second
	job := gorun("-np", "1", "--start-timeout", limit.String(), "--host-timeout", limit.String(), "sh", "-c", show)
	job.Await("Pulling from")
	time.Sleep(limit)
	c.Head.Sh(`touch "$1"`, cluster.Shared+"/pulled")
	wantRanks(t, job.Wait().Want(0), "yes head")
	elastic.Wait().Want(0).WantStdout(":yes b", ":yes c")
	c.Head.Sh(`rm "$1"`, cluster.Shared+"/docker.b")

	job = gorun("-np", "1", "-H", "a,b", "--max-restarts", "1", puppet, show).AwaitPuppets(1)
	c.Eventually("the spare's container", func() bool { return c.Head.Exists(cluster.Shared + "/docker.b") })
	c.Host("a").Crash()
	job.AwaitPuppets(2)
	c.Tell("exit 0", 0)
	wantRanks(t, job.Wait().Want(0), "yes a\nready\nyes b\nready")
	c.AssertClean()
}

func TestSetupAndContainerWithSync(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	c.MakeImage()
	for _, h := range c.Workers {
		h.Runtimes().AllowPodman()
	}
	// The daemon of an earlier run must have gone.
	const setup = `. ./env.sh; echo set-up $VERSION >>history; [ ! -e pid ] || ! kill -0 $(cat pid) || exit 7; sleep 86400 & echo $! >pid`
	const history = "set-up first\nfirst\nfirst\nset-up second\nsecond"
	for _, container := range [][]string{nil, {"--container", cluster.Image, "--container-runtime", "podman", "--container-args", "-v /srv:/srv"}} {
		c.Head.WriteFile("project/env.sh", "export VERSION=first", 0o644)
		flags := append([]string{"--sync", "-H", "a,b", "--setup", setup}, container...)
		job := inProject(c, nil, append(flags, "--fetch", "history", "--max-restarts", "1", puppet, "echo $VERSION >>history")...).AwaitPuppets(2)
		c.Head.WriteFile("project/env.sh", "export VERSION=second", 0o644)
		c.Tell("exit 3", 0)
		job.AwaitPuppets(4)
		jobOn(c.Head, "restart").Want(0)
		job.AwaitPuppets(6)
		c.Tell("exit 0", 0, 1)
		job.Wait().Want(0)
		wantEqual(t, "the hosts' histories", c.Head.Sh("cat project/gorun-fetched/latest/*/history"), history+"\n"+history)
	}

	c.Head.WriteFile("project/train", "#!/bin/sh\necho $VERSION\n", 0o755)
	flags := []string{"--sync", "--setup", ". ./env.sh; PATH=$PWD:$PATH"}
	inProject(c, nil, slices.Concat([]string{"doctor", "-H", "a,b"}, flags, []string{"train"})...).Wait().Want(0)
	inProject(c, nil, append(flags, "-H", "a,b", "--dry-run", "train")...).Wait().Want(0).WantStdout("# backend:   built-in")
	wantRanks(t, inProject(c, nil, append(flags, "-np", "2", "--host-discovery-script", "echo a; echo b", "train")...).Wait().Want(0), "second", "second")
	c.StartSlurm()
	allocation := c.Allocate("--nodes=2", "--ntasks-per-node=1")
	wantRanks(t, inProject(c, allocation, append(flags, "--srun-args=--mpi=pmi2", "train")...).Wait().Want(0), "second", "second")
	c.AssertClean(append(podmanKeeps, cluster.AllocationHolder)...)
}
