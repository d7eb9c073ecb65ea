package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// compile builds testdata/mpi_sum.c, and returns its path on the test hosts.
func compile(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) string {
	t.Helper()
	path := cluster.Shared + "/sum-" + string(mpi)
	mpi.Compile(t, c.Head.Path(path))
	return path
}

// mpiEnv is the environment of a user who has loaded that MPI.
func mpiEnv(t *testing.T, mpi cluster.MPI) []string { return append(mpi.Env(t), mpi.Path(t)) }

// wantSum checks that mpi_sum.c ran as one job on a:2,b:1.
func wantSum(t *testing.T, r cluster.Result) {
	t.Helper()
	wantRanks(t, r.Want(0), "rank 0 of 3, 0 of 2 on a, sum 6", "rank 1 of 3, 1 of 2 on a, sum 6", "rank 2 of 3, 0 of 1 on b, sum 6")
}

// withEnv returns a function that starts gorun on the head with these variables.
func withEnv(c *cluster.Cluster, env []string, flags ...string) func(args ...string) *cluster.Process {
	return func(args ...string) *cluster.Process {
		return c.Head.Start(cluster.Cmd{Args: slices.Concat([]string{"gorun"}, flags, args), Env: env, Limit: trainingLimit / 2})
	}
}

func eachMPI(t *testing.T, mpis []cluster.MPI, config cluster.Config, test func(*testing.T, *cluster.Cluster, cluster.MPI)) {
	t.Parallel()
	config.Hosts, config.GorunEverywhere = []string{"a", "b"}, true
	for _, mpi := range mpis {
		t.Run(string(mpi), func(t *testing.T) {
			config := config
			config.SystemMPI = mpi == cluster.OpenMPI4
			test(t, newClusterWith(t, config), mpi)
		})
	}
}

// dialects has one MPI for each way of writing a command line.
var dialects = []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5, cluster.MPICH5, cluster.IntelMPI}

func TestMpirunContract(t *testing.T) {
	t.Parallel()
	for _, mpi := range dialects {
		t.Run(string(mpi), func(t *testing.T) {
			testContract(t, backend{env: mpi.Env(t), flags: []string{"--mpi", "--mpirun", mpi.Mpirun(t), "-H", "a:2,b:1"}})
		})
	}
}

func TestMpirunOnUnevenSlotsAnotherPortAndADecoyInterface(t *testing.T) {
	eachMPI(t, cluster.MPIs(), cluster.Config{SSHPort: 2222}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		for _, h := range c.All() {
			h.AddDockerBridge()
		}
		c.Head.BlockInbound()
		sum, gorun := compile(t, c, mpi), withEnv(c, mpiEnv(t, mpi), "-p", "2222", "-H", "a:2,b:1")
		r := gorun("--verbose", sum).Wait()
		wantSum(t, r.WantStderr("backend mpirun").WantNo("warning"))
		wantSummary(t, gorun(sum, "abort", "9").Wait().Want(9), "first failure: rank 2 on b ")
		wantSummary(t, gorun(sum, "exit", "5").Wait().Want(5), "first failure: rank 2 on b exited with status 5")
		// Hydra alone hangs on this. The status is the MPI's own.
		if r := gorun(sum, "exit", "0").Wait(); r.Status == 0 {
			t.Errorf("a rank left early, but %s", r)
		}
		c.AssertClean()
	})
}

// slowToExit writes a wrapper that outlives its program's connections, as an
// interpreter does while it unwinds.
func slowToExit(c *cluster.Cluster) string {
	c.Head.WriteFile("unwind", "#!/bin/sh\n\"$@\"\nstatus=$?\nsleep 0.3\nexit $status\n", 0o755)
	return "./unwind"
}

func TestMpirunBlamesARankThatUnwindsWhileItsPeersAbort(t *testing.T) {
	eachMPI(t, cluster.MPIs(), cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		sum, gorun := compile(t, c, mpi), withEnv(c, mpiEnv(t, mpi), "--mpi", "-H", "a:2,b:1")
		gorun(slowToExit(c), sum, "exit", "5").Wait().Want(5).WantStderr("first failure: rank 2 on b")
		// This one is still there when mpirun loses patience.
		gorun("sh", "-c", `"$0" abort 9; exec sleep 600`, sum).Wait().
			Want(9).WantStderr("first failure: rank 2 on b called MPI_Abort with code 9")
		c.AssertClean()
	})
}

func TestAnAbortLeavesTheOtherRanksTheirGrace(t *testing.T) {
	const script = `trap 'sleep 3; echo saved; exit' TERM; "$0" abort 9 & wait; sleep 600 & wait`
	eachMPI(t, []cluster.MPI{cluster.MPICH5, cluster.IntelMPI}, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		r := withEnv(c, mpiEnv(t, mpi), "--mpi", "-H", "a:2,b:1")("sh", "-c", script, compile(t, c, mpi)).Wait()
		r.Want(9).WantStdout("[0]<stdout>:saved", "[1]<stdout>:saved")
	})
}

func TestMpirunWithTheLauncherAmongItsHostsAndDottedNames(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		for _, h := range c.All() {
			h.WriteFile("/etc/hosts", h.ReadFile("/etc/hosts")+c.Host("a").Addr.String()+" gpu.one\n"+c.Host("b").Addr.String()+" gpu.two\n", 0o644)
		}
		sum, gorun := compile(t, c, mpi), withEnv(c, mpiEnv(t, mpi))
		wantSum(t, gorun("-H", "gpu.one:2,"+cluster.User+"@gpu.two", sum).Wait())
		gorun("-H", "a,localhost:2,b", sum).Wait().Want(0).WantStdout("rank 0 of 4, 0 of 1 on a,", "rank 2 of 4, 1 of 2 on head,", "rank 3 of 4, 0 of 1 on b,")
		gorun("-np", "5", sum).Wait().Want(0).WantStdout("rank 4 of 5, 4 of 5 on head, sum 15")
		c.AssertClean()
	})
}

func TestADryRunsCommandCanBePasted(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{SSHPort: 2222}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		plan := withEnv(c, mpiEnv(t, mpi))("--dry-run", "-p", "2222", "-H", "a:2,b:1", compile(t, c, mpi)).Wait().Want(0).WantStdout("# backend:   mpirun", "# reason:")
		c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", plan.Stdout}, Env: mpiEnv(t, mpi)}).Wait().Want(0).
			WantStdout("rank 1 of 3, 1 of 2 on a, sum 6", "rank 2 of 3, 0 of 1 on b, sum 6")
	})
}

func TestMpirunLeavesNothingWhenAHostOrTheLauncherIsLost(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		sum, gorun := compile(t, c, mpi), withEnv(c, mpiEnv(t, mpi), "-H", "a:2,b:1", "--host-timeout", "5")
		job := gorun(sum, "hang", "0")
		job.Await("hanging")
		job.Signal(syscall.SIGKILL)
		c.AssertClean()

		job = gorun(sum, "hang", "0")
		job.Await("hanging")
		c.Host("b").Cut()
		job.Wait().Want(1).WantStderr("lost a host: b")
		c.AssertClean()
	})
}

func TestPMIStartsProgramsWithNoMpirun(t *testing.T) {
	mpis := []cluster.MPI{cluster.MPICH3, cluster.MPICH5, cluster.MVAPICH, cluster.IntelMPI}
	eachMPI(t, mpis, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		for _, h := range c.All() {
			h.AddDockerBridge()
		}
		sum, gorun := compile(t, c, mpi), withEnv(c, append(mpi.Env(t), "I_MPI_PMI_LIBRARY=/usr/lib64/libpmi.so"), "--gloo", "-H", "a:2,b:1")
		wantSum(t, gorun(sum).Wait())
		wantSummary(t, gorun(sum, "abort", "9").Wait().Want(9), "first failure: rank 2 on b ")
		wantSummary(t, gorun(sum, "exit", "0").Wait().Want(1), "first failure: rank 2 on b ", "MPI_Finalize")
		wantSummary(t, gorun("sh", "-c", `test $RANK = 1 || exec "$0"`, sum).Wait().Want(1), "first failure: rank 1 on a exited without reaching")
		c.AssertClean()
	})
}

func TestAnotherMPIsMpirunOnPath(t *testing.T) {
	c := newCluster(t, "a", "b")
	mpich, openmpi := compile(t, c, cluster.MPICH5), compile(t, c, cluster.OpenMPI5)
	underOpenMPI := withEnv(c, mpiEnv(t, cluster.OpenMPI5), "-H", "a:2,b:1")
	underHydra := withEnv(c, mpiEnv(t, cluster.MPICH5), "-H", "a:2,b:1")

	wantSum(t, underOpenMPI(mpich).Wait())
	wantSum(t, underHydra(compile(t, c, cluster.OpenMPI4)).Wait().WantStderr("mpirun.openmpi"))
	wantSum(t, underHydra(openmpi).Wait().WantStderr("in place of"))
	wantSum(t, underOpenMPI("--mpirun", cluster.OpenMPI5.Mpirun(t), mpich).Wait().WantStderr("built-in"))
	for _, refused := range [][]string{
		{"--gloo", openmpi},
		{"--mpirun", cluster.MPICH5.Mpirun(t), openmpi},
		{"--mpi", "--mpirun", cluster.OpenMPI5.Mpirun(t), mpich},
	} {
		r := underHydra(refused...).Wait().Want(1).WantStderr("Open MPI", "3 separate jobs")
		wantEqual(t, "output", r.Stdout, "")
	}
}

func TestLeftoversOfAnotherMPIAreKeptFromTheJob(t *testing.T) {
	c := newCluster(t, "a", "b")
	env := append(mpiEnv(t, cluster.OpenMPI5), "OPAL_PREFIX=/opt/ibm/spectrum_mpi", "MPI_ROOT=/opt/ibm/spectrum_mpi")
	wantSum(t, withEnv(c, env)("-H", "a:2,b:1", compile(t, c, cluster.OpenMPI5)).Wait().WantStderr("OPAL_PREFIX", "MPI_ROOT"))
}

func TestAMissingOrBrokenMpirun(t *testing.T) {
	c := newCluster(t)
	c.Gorun("--mpi", "true").Want(1).WantStderr("--mpi", "mpirun")
	c.Head.WriteFile("/usr/local/bin/mpirun", "#!/bin/sh\necho 'libopen-rte.so: no such file' >&2; exit 127\n", 0o755)
	r := c.Gorun("-np", "2", "true").Want(0).WantStderr("built-in", "libopen-rte.so")
	wantEqual(t, "lines", strings.Count(r.Stderr, "\n"), 1)
	c.Gorun("--mpi", "true").Want(1).WantStderr("libopen-rte.so")
}

func TestAnMPIThatOneHostLacks(t *testing.T) {
	eachMPI(t, []cluster.MPI{cluster.OpenMPI5, cluster.MPICH5}, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		c.Host("b").MountTmpfs(cluster.Tool(t, string(mpi)), "size=64k")
		gorun := withEnv(c, mpiEnv(t, mpi), "-H", "a,b")
		gorun("--mpi", "hostname").Wait().Want(1).WantStderr(" on b ", "same path on every host")
		wantRanks(t, gorun("hostname").Wait().Want(0).WantStderr("using the built-in launcher"), "a", "b")
		c.AssertClean()
	})
}

func TestHorovodTrainsAcrossTwoHosts(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"through mpirun": {"--mpi"},
		"through PMI-1":  {"--gloo"},
		// Alone, this mpirun would make three jobs of one rank.
		"with Open MPI first on PATH": {"-x", cluster.OpenMPI5.Path(t), "-x", "HOROVOD_CONTROLLER=gloo"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "a", "b")
			env := []string{"PATH=" + cluster.Tool(t, "horovod/bin") + ":" + cluster.Path, "UCX_TLS=tcp,self"}
			r := withEnv(c, env, flags...)("-H", "a:2,b:1", torchPython(t), examples+"horovod_torch.py").Wait()
			wantSameWeights(t, r.Want(0), 3)
			c.AssertClean()
		})
	}
}

func TestPlainPyTorchRunsUnderAnMpirunThatItsHorovodDoesNotFit(t *testing.T) {
	c := newCluster(t, "a", "b")
	gorun := withEnv(c, nil, "--mpi", "--mpirun", cluster.OpenMPI5.Mpirun(t), "-H", "a,b", torchPython(t))
	wantSameWeights(t, gorun(examples+"torch_ddp.py", "--steps", "5").Wait().Want(0).WantStderr("warning"), 2)
	gorun(examples+"horovod_torch.py").Wait().Want(1).WantStderr("Open MPI", "MPICH", "separate jobs")
}

func TestHorovodWithGlooTrainsAcrossTwoHosts(t *testing.T) {
	python := cluster.GlooPython(t)
	c := newCluster(t, "a", "b")
	wantSameWeights(t, withEnv(c, nil)("--gloo", "-H", "a:2,b:1", python, examples+"horovod_torch.py").Wait().Want(0), 3)
}

// PALS cannot be installed. Its stand-in shows only that gorun can do without
// being a launcher's remote shell.
func TestALauncherThatReachesHostsByItself(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("/usr/local/bin/mpiexec", `#!/bin/bash
test "$1" = --version && exec echo "mpiexec version 1.8.0 revision 0"
test "${*:1:10}" = "-n 2 --ppn 1 --hosts a,b --cpu-bind none --label --no-transfer" || exit
ssh -n a GORUN_JOB=$GORUN_JOB PALS_RANKID=0 "${@:11}" &
ssh -n b GORUN_JOB=$GORUN_JOB PALS_RANKID=1 "${@:11}" && wait $!`, 0o755)
	wantRanks(t, c.Gorun("--mpi", "-H", "a,b", "hostname").Want(0), "a", "b")
	c.AssertClean()
}

func TestTwoNamesOfThisMachineStayTwoHostsDespiteAnMpirun(t *testing.T) {
	c := newCluster(t)
	r := withEnv(c, mpiEnv(t, cluster.MPICH5))("-H", "localhost,127.0.0.1", "sh", "-c", "echo $HOROVOD_HOSTNAME $LOCAL_RANK").Wait()
	wantRanks(t, r.Want(0), "localhost 0", "127.0.0.1 0")
}

func TestMpirunIsStartedAgainOnASpare(t *testing.T) {
	c := newCluster(t, "lost", "a", "b")
	const script = `test $GORUN_RESTART_COUNT = 0 && exec "$0" hang 0; exec "$0"`
	job := withEnv(c, mpiEnv(t, cluster.OpenMPI5))("--mpi", "-np", "3", "-H", "lost,a:2,b", "--max-restarts", "1", "sh", "-c", script, compile(t, c, cluster.OpenMPI5))
	job.Await("hanging")
	c.Host("lost").Crash()
	job.Wait().Want(0).WantStdout("rank 0 of 3, 0 of 1 on b, sum 6", "rank 2 of 3, 1 of 2 on a, sum 6")
	c.AssertClean()
}
