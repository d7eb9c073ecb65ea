package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// counted is a set-up that notes each host on which it runs.
const counted = `hostname >>` + cluster.Shared + `/runs; `

// wantRuns checks where counted has run since the last call.
func wantRuns(t *testing.T, c *cluster.Cluster, want string) {
	t.Helper()
	wantEqual(t, "the hosts that ran the set-up", c.Head.Sh(`echo $(sort "$1"); rm "$1"`, cluster.Shared+"/runs"), want)
}

// hideTool takes one of test/setup's environments away from a host.
func hideTool(t *testing.T, h *cluster.Host, name string) {
	t.Helper()
	h.Root(`mount -t tmpfs tmpfs "$1"`, cluster.Tool(t, name))
}

// withMPIModule gives the workers a module of MPICH, which the head lacks.
func withMPIModule(t *testing.T, c *cluster.Cluster) (sum string) {
	t.Helper()
	cluster.Program(t, "modulecmd")
	sum = compile(t, c, cluster.MPICH3)
	hideTool(t, c.Head, "mpich3")
	c.Head.WriteFile("modules/mpich", "#%Module\nprepend-path PATH "+cluster.Tool(t, "mpich3/bin")+"\nsetenv FROM_MODULE yes\n", 0o644)
	// As on Debian and Ubuntu, the file that installers write to serves only interactive shells.
	c.Head.WriteFile(".profile", ". ~/.bashrc\n", 0o644)
	c.Head.WriteFile(".bashrc", "case $- in *i*) ;; *) return ;; esac\necho Welcome\nmodule use ~/modules\n", 0o644)
	return sum
}

func TestSetupWithModulesAndConda(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	sum, gorun := withMPIModule(t, c), withEnv(c, nil, "-H", "a:2,b:1")
	conda, python := cluster.Tool(t, "conda"), cluster.Tool(t, "python38")
	c.Head.Sh(`echo ". $1/etc/profile.d/conda.sh" >>.bashrc; mkdir -p .conda/envs; ln -s "$2" .conda/envs/train`, conda, python)
	hideTool(t, c.Head, "python38")

	r := gorun("--setup", counted+"module load mpich; conda activate train", "sh", "-c",
		`echo $FROM_MODULE $CONDA_PREFIX; exec python "$0"`, examples+"train.py").Wait().Want(0).WantNo("Welcome", "warning")
	wantSameWeights(t, r.WantStdout("[2]<stdout>:yes "+cluster.Home+"/.conda/envs/train"), 3)
	wantRuns(t, c, "a b")

	// The backend and the check of the MPI go by what the module gives.
	load := []string{"--setup", counted + "module load mpich"}
	wantSum(t, gorun(append(load, "--verbose", sum)...).Wait().WantStderr("backend mpirun: sum-mpich3 uses MPICH"))
	wantRuns(t, c, "a b")
	gorun(append(load, "--dry-run", sum)...).Wait().Want(0).WantStdout("# backend:   mpirun", "module load mpich", "/mpich3/bin/mpirun ")
	wantRuns(t, c, "a")
	c.Gorun("doctor", "-H", "a,b", "--setup", "module load mpich", sum).Want(0).WantStdout("/mpich3/bin/mpirun")
	gorun("--setup", "module load mpich", "--mpi", "--mpirun", "mpirun", compile(t, c, cluster.OpenMPI4)).Wait().Want(1).
		WantStderr("The 3 ranks would run as 3 separate jobs").WantNo("rank 0 of")

	gorun("--setup", "module load missing; true", "echo", "started").Wait().Want(1).WantNo("started", "Welcome").
		WantStderr("a,b: --setup exited with status 1. It printed:\n  | ERROR: Unable to locate a modulefile for 'missing'")
	c.AssertClean()
}

func TestSetupWithRestartsSparesAndElasticHosts(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "c"}, GorunEverywhere: true})
	const setup = counted + `export MADE_ON=$(hostname) PATH=/made:$PATH; unset GONE; ulimit -n 2000; umask 027`
	const show = `echo $MADE_ON $GONE ${PATH%%:*} $(ulimit -n) $(umask)`
	gorun := withEnv(c, []string{"GONE=1"})

	const failsOnB = `[ $(hostname) != b ] || { echo no licence >&2; false; }`
	gorun("-H", "a,b", "--setup", failsOnB, "echo", "started").Wait().Want(1).WantNo("started").
		WantStderr("b: --setup exited with status 1. It printed:\n  | no licence")
	gorun("doctor", "-H", "a,b", "--setup", failsOnB).Wait().Want(1).WantStdout("set-up", "no licence")
	// Scripts take a host whose login has no error to have every fact.
	gorun("doctor", "--json", "-H", "b", "--setup", failsOnB).Wait().Want(1).WantStdout(`"failed_step": "set-up"`, `"error": "--setup exited`)
	gorun("--dry-run", "-H", "b", "--setup", failsOnB, "true").Wait().Want(1).WantStderr("b: --setup exited with status 1")
	gorun("--dry-run", "-H", "b", "-p", "23", "--setup", "true", "true").Wait().Want(0).WantStderr("the backend is not known").WantStdout("# set-up:")

	wantRanks(t, gorun("-H", "a", "--setup", "export X=1\r\ncd /\r\n", "echo", "$X", "; id", "`id`", "*").Wait().Want(0), "$X ; id `id` *")

	// A slow set-up is shown, and can be interrupted.
	job := gorun("-H", "a", "--setup", "echo installing; sleep 86400", "true")
	job.Await("waiting for --setup on a: installing")
	job.Signal(syscall.SIGINT)
	job.Wait().Want(killedBy(syscall.SIGINT))
	c.AssertClean()

	// What it starts lasts for the job, and no longer.
	job = gorun("-np", "2", "-H", "a,b,c", "--max-restarts", "2", "--setup", setup+"; sleep 86401 & export DAEMON=$!", puppet, show+"; kill -0 $DAEMON || exit 9")
	job.AwaitPuppets(2)
	c.Tell("exit 3", 0)
	job.AwaitPuppets(4)
	c.Eventually("the spare's set-up", func() bool { return strings.Contains(c.Head.ReadFile(cluster.Shared+"/runs"), "c") })
	c.Host("b").Crash()
	job.AwaitPuppets(6)
	c.Tell("exit 0", 0, 1)
	const same = " /made 2000 0027\nready"
	wantRanks(t, job.Wait().Want(0), "a"+same+"\na"+same+"\na"+same, "b"+same+"\nb"+same+"\nc"+same)
	wantRuns(t, c, "a b c")

	r := gorun("-np", "2", "--host-discovery-script", "echo a; echo c", "--setup", setup, "sh", "-c", show).Wait().Want(0)
	r.WantStdout(":a /made 2000 0027", ":c /made 2000 0027")
	wantRuns(t, c, "a c")
	gorun("--host-discovery-script", "echo a", "--setup", "exit 4", "true").Wait().Want(1).WantStderr("a: --setup exited with status 4")
	c.AssertClean()
}

func TestSetupUnderSlurm(t *testing.T) {
	c := newSlurm(t, "a", "b")
	sum := withMPIModule(t, c)
	gorun := func(args ...string) cluster.Result {
		return c.Head.Run(append([]string{"salloc", "--quiet", "-N2", "--ntasks-per-node=2", "gorun", "-np", "3", "--setup", counted + "module load mpich"}, args...)...)
	}
	wantSum(t, gorun("--verbose", sum).WantStderr("takes Slurm's pmi2 plugin"))
	wantRuns(t, c, "a b")
	// A task's PATH is the launcher's, and a restart has new tasks.
	r := gorun("--srun-args=--mpi=pmi2", "--max-restarts", "1", "sh", "-c", `[ $GORUN_RESTART_COUNT = 1 ] && echo ${PATH%%:*}`).Want(0)
	bin := cluster.Tool(t, "mpich3/bin")
	wantRanks(t, r, bin, bin, bin)
	wantRuns(t, c, "a b")
	c.AssertClean()
}

func TestSetupAndContainerUnderJsrun(t *testing.T) {
	c, gorun := onPower(t, powerNode{cores: 44, gpus: 1, smt: 4}, powerPrograms...)
	wantRanks(t, gorun("--setup", counted+"export PATH=/made:$PATH", "sh", "-c", `echo ${PATH%%:*} $JSM_NAMESPACE_RANK`).Want(0), "/made 0", "/made 1")
	wantRuns(t, c, "a b")
	c.MakeImage()
	r := gorun("--container", cluster.Image, "--container-runtime", cluster.Tool(t, "apptainer/bin/apptainer"),
		"--container-args", "--bind /srv", "sh", "-c", `echo ${PATH%%:*} $JSM_NAMESPACE_RANK`)
	wantRanks(t, r.Want(0), "/opt/image/bin 0", "/opt/image/bin 1")
	c.AssertClean()
}
