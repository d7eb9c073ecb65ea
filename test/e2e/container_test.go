package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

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
		h.InstallApptainer()
	}
	return containerRuntime{t: t, c: c, listed: func(*cluster.Host) string { return "" },
		flags: []string{"--container", cluster.Image, "--container-args", "--bind /srv"}}
}

func withPodman(t *testing.T) containerRuntime {
	c := withImage(t)
	for _, h := range c.Workers {
		h.LoadImage()
	}
	return containerRuntime{t: t, c: c, kept: []string{"podman", "catatonit", "/tmp/containers-user", "libpod"},
		listed: func(h *cluster.Host) string { return h.Sh("podman ps --all --quiet") },
		flags:  []string{"--container", cluster.PodmanImage, "--container-args", "-v /srv/src:/srv/src:ro -v /srv/shared:/srv/shared"}}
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
	const script = `echo $(command -v python3) $FROM_IMAGE $PLAIN $(hostname); echo made >made.$RANK; exec python3 train.py`
	result := r.start("-H", "a:2,b:1", "sh", "-c", script).Wait().Want(0).WantNo("warning")
	wantSameWeights(r.t, result.WantStdout("[2]<stdout>:/opt/image/bin/python3 yes forwarded b\n"), 3)
	wantEqual(r.t, "the owner of a rank's file", r.c.Head.Sh(`stat -c %U "$1"/made.2`, workDir), cluster.User)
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
		if kill(job); job.Wait().Status == 0 {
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

	r.start("-H", "a,b", "gorun").Wait().Want(1).WantStderr(`a,b: program "gorun" is not on PATH`)
	r.c.Gorun("-H", "a,b", "--container", "missing.sif", "true").Want(1).WantStderr("a,b: image /home/tester/missing.sif does not exist")
	r.start("-H", "a", "--container-args=--nonsense", "true").Wait().Want(1).
		WantStderr("a: the container did not start: apptainer exited with status 1", "--nonsense")
	r.c.Gorun(slices.Concat([]string{"doctor", "-H", "a,b"}, r.flags, []string{"python3", workDir + "/train.py"})...).WantStdout("/opt/image/bin/python3")
	r.assertGone()
}

func TestPodman(t *testing.T) {
	r := withPodman(t)
	r.trains()
	r.supervises()
	r.outlastsNothing()

	// Ctrl-P Ctrl-Q would detach from the container.
	input := strings.NewReader(strings.Repeat("\x10\x11", 50_000))
	job := r.c.Head.Start(cluster.Cmd{Args: slices.Concat([]string{"gorun", "-H", "a"}, r.flags, []string{"wc", "-c"}), Stdin: input})
	wantRanks(t, job.Wait().Want(0), "100000")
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
