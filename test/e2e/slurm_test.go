package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// newSlurm starts a Slurm whose nodes have 8 CPUs and 4 GPUs, and no SSH.
func newSlurm(t *testing.T, nodes ...string) *cluster.Cluster {
	t.Helper()
	c := newClusterWith(t, cluster.Config{Hosts: nodes, GorunEverywhere: true})
	c.StartSlurm()
	return c
}

// sbatch submits a script of one line.
func sbatch(c *cluster.Cluster, options, script string, env ...string) *cluster.Process {
	return c.Sbatch(env, append(strings.Fields(options), "--wrap", script)...)
}

const showPlace = ` sh -c 'echo $(hostname) $LOCAL_RANK $CUDA_VISIBLE_DEVICES'`

// places is what showPlace prints on a host.
func places(host string, ranks int, gpus string) (lines []string) {
	for i := range ranks {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(host, " ", i, " ", gpus)))
	}
	return lines
}

func TestSrunContract(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"agents": nil, "tasks": {"--srun-args", "--mpi=pmi2"}} {
		t.Run(name, func(t *testing.T) {
			testContract(t, backend{
				config:  cluster.Config{GorunEverywhere: true},
				prepare: func(_ *testing.T, c *cluster.Cluster) { c.StartSlurm() },
				wrapper: []string{"salloc", "--quiet", "-N2", "--ntasks-per-node=2"},
				flags:   append(flags, "-np", "3"),
			})
		})
	}
}

func TestSlurmJobShapes(t *testing.T) {
	c := newSlurm(t, "a", "b", "c")
	const all = "0,1,2,3"
	uneven := slices.Concat(places("a", 5, ""), places("b", 1, ""), places("c", 1, ""))
	release := cluster.SlurmRelease(t)
	if release == "19.05" { // which grants the CPUs more evenly
		uneven = slices.Concat(places("a", 3, ""), places("b", 2, ""), places("c", 2, ""))
	}
	for _, row := range []struct {
		options, flags string
		want           []string
		note           string
	}{
		{"-N2 --ntasks-per-node=4 --gres=gpu:4", "", slices.Concat(places("a", 4, all), places("b", 4, all)), ""},
		{"-N3 -n7", "", uneven, ""},
		{"-N2 --gres=gpu:4", "", slices.Concat(places("a", 4, all), places("b", 4, all)), ""},
		{"-N2 --gpus-per-node=2 --ntasks-per-node=1 -c4", "", []string{"a 0 0,1", "b 0 0,1"}, "2 of the job's 4 GPUs stay idle"},
		{"-n4 --gpus-per-task=1", "", places("a", 4, all), ""},

		{"-N2 --gres=gpu:4", "-np 10", slices.Concat(places("a", 5, all), places("b", 5, all)), ""},
		{"-N2", "-np 4", slices.Concat(places("a", 2, ""), places("b", 2, "")), ""},
		{"-N2 --gres=gpu:2 -n2", "--slots-per-host gpu", slices.Concat(places("a", 2, "0,1"), places("b", 2, "0,1")), ""},
		{"-N3", "--srun -H c:2,a", []string{"c 0", "c 1", "a 0"}, ""},
		{"-N2 --gpus=5", "", slices.Concat(places("a", 4, all), places("b", 1, "0")), ""},

		{"-n2 --ntasks-per-node=4", "", places("a", 2, ""), ""},
		{"-n6 --ntasks-per-node=4", "", slices.Concat(places("a", 3, ""), places("b", 3, "")), ""},
		{"--gpus=a100", "", places("a", 1, "0"), ""},
		{"-N2 --gres=gpu:4 -c8 --hint=nomultithread", "", slices.Concat(places("a", 4, all), places("b", 4, all)), ""},
		{"-N2 --gres=gpu:4 --ntasks-per-core=1", "", slices.Concat(places("a", 4, all), places("b", 4, all)), ""},
	} {
		if release < "19.05" && strings.Contains(row.options, "--gpus") {
			continue
		}
		for _, way := range []string{"", " --srun-args=--mpi=pmi2"} {
			r := sbatch(c, row.options, "gorun "+row.flags+way+showPlace).Wait().Want(0)
			wantRanks(t, r.WantStderr(row.note).WantNo("warning", "srun:"), row.want...)
		}
	}
	c.AssertClean()
}

func TestSlurmJobWithFewerGPUsThanNodes(t *testing.T) {
	c := newSlurm(t, "a", "b", "c")
	r := sbatch(c, "-n3 --ntasks-per-node=1 --gpus=a100", `gorun sh -c 'echo "GPUs: $CUDA_VISIBLE_DEVICES"'`).Wait()
	if cluster.SlurmRelease(t) != "22.05" && refusal.MatchString(r.Stderr) {
		t.Skip("this Slurm grants no such job")
	}
	r.Want(0)
	wantEqual(t, "ranks, and those with a GPU", []int{strings.Count(r.Stdout, "GPUs:"), strings.Count(r.Stdout, "GPUs: 0")}, []int{3, 1})
}

func TestSlurmHeterogeneousJob(t *testing.T) {
	c := newSlurm(t, "a", "b")
	for _, way := range []string{"", "--srun-args=--mpi=pmi2"} {
		if way != "" && cluster.SlurmRelease(t) == "17.11" {
			continue // its srun has no MPI across a job's parts
		}
		r := c.Head.Run("salloc", "-wa", "-n2", ":", "-wb", "-n1", "sh", "-c", "gorun "+way+showPlace)
		wantRanks(t, r.Want(0), "a 0", "a 1", "b 0")
	}
}

func TestSlurmRanksHaveTheirOwnTaskVariablesInOneStep(t *testing.T) {
	c := newSlurm(t, "a", "b")
	r := sbatch(c, "-N2 --ntasks-per-node=2", `gorun sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_NTASKS $SLURM_STEP_ID $SLURMD_NODENAME'`).Wait()
	wantRanks(t, r.Want(0), "0 0 0 4 0 a", "1 1 0 4 0 a", "2 0 1 4 0 b", "3 1 1 4 0 b")
}

func TestSlurmGivesEachMPIItsPlugin(t *testing.T) {
	c := newSlurm(t, "a", "b")
	for mpi, plugin := range map[cluster.MPI]string{
		cluster.OpenMPI4: "pmix", cluster.OpenMPI5: "pmix", cluster.MPICH3: "pmi2", cluster.MPICH5: "pmi2", cluster.IntelMPI: "pmi2",
	} {
		gorun, sign := "gorun --verbose -np 3 "+compile(t, c, mpi), "--mpi="+plugin
		if plugin == "pmix" && cluster.SlurmRelease(t) < "22.05" { // which cannot be built with PMIx 4
			sign = "Slurm lacks the pmix plugin"
		}
		wantSum(t, sbatch(c, "-N2 --ntasks-per-node=2", gorun, mpi.Env(t)...).Wait().WantStderr(sign))
		// Slurm would not share out the tasks so by itself.
		sbatch(c, "-N2", strings.Replace(gorun, "-np 3", "-H a:1,b:3", 1), mpi.Env(t)...).Wait().Want(0).WantStdout("rank 3 of 4, 2 of 3 on b")
		sbatch(c, "-N2 --ntasks-per-node=2", gorun+" exit 5", mpi.Env(t)...).Wait().Want(5).WantStderr("first failure: rank 2 on b")
		sbatch(c, "-N2 --ntasks-per-node=2", gorun+" abort 9", mpi.Env(t)...).Wait().Want(9)
	}
}

func TestSlurmServesPMI2ThroughTheAgents(t *testing.T) {
	c := newSlurm(t, "a", "b")
	clients, _ := filepath.Glob("/usr/lib/*/libpmi2.so.0")
	if len(clients) == 0 {
		cluster.Missing(t, "Slurm's libpmi2")
	}
	env := append(cluster.IntelMPI.Env(t), "I_MPI_PMI_LIBRARY="+clients[0])
	gorun := "gorun -np 3 " + compile(t, c, cluster.IntelMPI)
	wantSum(t, sbatch(c, "-N2 --ntasks-per-node=2", gorun, env...).Wait().WantNo("warning"))
	sbatch(c, "-N2 --ntasks-per-node=2", gorun+" abort 9", env...).Wait().Want(9)
	// Slurm would not share out the tasks so by itself.
	sbatch(c, "-N2", strings.Replace(gorun, "-np 3", "-H a:1,b:3", 1), env...).Wait().Want(0).WantStdout("rank 3 of 4, 2 of 3 on b")
}

func TestSlurmBlamesARankThatUnwindsWhileItsPeersAbort(t *testing.T) {
	c := newSlurm(t, "a", "b")
	wrapper := slowToExit(c)
	for _, mpi := range []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5, cluster.MPICH3, cluster.MPICH5, cluster.IntelMPI} {
		r := sbatch(c, "-N2 --ntasks-per-node=2", "gorun -np 3 "+wrapper+" "+compile(t, c, mpi)+" exit 5", mpi.Env(t)...).Wait()
		r.Want(5).WantStderr("first failure: rank 2 on b")
	}
}

func TestSlurmWithoutThePluginUsesTheProgramsMpirun(t *testing.T) {
	c := newSlurm(t, "a", "b")
	noPlugin := wrapSrun(t, c, `test "$1" = --mpi=list && exec echo none`)
	for _, mpi := range dialects[1:] {
		gorun := noPlugin + "gorun --verbose -np 3 " + compile(t, c, mpi)
		wantSum(t, sbatch(c, "-N2 --ntasks-per-node=2", gorun, mpiEnv(t, mpi)...).Wait().WantStderr("backend mpirun"))
	}
}

func TestSlurmTrains(t *testing.T) {
	c := newSlurm(t, "a", "b")
	wantSameWeights(t, c.Sbatch(nil, "--chdir", cluster.Source, examples+"slurm.sh").Wait().Want(0), 8)
	for _, script := range []string{"horovod_torch.py", "torch_ddp.py --steps 5"} {
		wantSameWeights(t, sbatch(c, "-N2", "gorun "+torchPython(t)+" "+examples+script, "UCX_TLS=tcp,self").Wait().Want(0), 2)
	}
	sbatch(c, "-N2 -n5", "gorun "+buildWorker(t, c)).Wait().Want(0).WantStdout("rank 4 of 5: initialised")
}

func TestSlurmWaysToStartGorun(t *testing.T) {
	c := newSlurm(t, "a", "b")
	const shape = "-N2 --ntasks-per-node=2"
	wantRanks(t, sbatch(c, shape, "srun gorun hostname").Wait().Want(0).WantStderr("only the first"), "a", "a", "b", "b")

	// Each waits for the other, so they must run at once.
	meet := `meet() { gorun sh -c "touch $1; until test -e $2; do sleep 0.1; done; echo met"; }; meet x y & meet y x && wait $!`
	wantEqual(t, "ranks that met", strings.Count(sbatch(c, shape, meet).Wait().Want(0).Stdout, "met"), 8)

	shell := newOutputTerminal(t, c, []string{"NO_COLOR=1"}, "srun", "-N2", "--gres=gpu:2", "--pty", "bash", "--norc")
	shell.await("$ ")
	shell.enter("gorun" + showPlace + "; exit")
	shell.await("[3]<stdout>:b 1 0,1")
	shell.job.Wait().Want(0)
}

func TestSlurmNodesWithoutGorunGetACopy(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.StartSlurm()
	for _, way := range []string{"--verbose", "--srun-args=--mpi=pmi2"} {
		wantRanks(t, c.Head.Run("salloc", "-N2", "gorun", way, "hostname").Want(0).WantNo("execve"), "a", "b")
	}
	// With the copy in the shared home, no step is spent on finding that out again.
	steps := c.Head.Run("salloc", "-N2", "gorun", "printenv", "SLURM_STEP_ID").Want(0)
	wantRanks(t, steps, "0", "0")
}

func TestSlurmVariablesThatMakeNoSenseStartNothing(t *testing.T) {
	c := newCluster(t)
	env := []string{"SLURM_JOB_ID=5", "SLURM_JOB_NODELIST=n[1-", "SLURM_TASKS_PER_NODE=2"}
	withEnv(c, env)("hostname").Wait().Want(2).WantStderr("SLURM_JOB_NODELIST").WantNo("<stdout>")
	c.Gorun("--srun", "hostname").Want(2).WantStderr("needs a Slurm job")
}

// pam_slurm_adopt gives an SSH login only the job's id.
func TestSlurmJobIDAloneGivesALocalJob(t *testing.T) {
	c := newCluster(t)
	wantRanks(t, withEnv(c, []string{"SLURM_JOB_ID=5"})("-np", "2", "hostname").Wait().Want(0).WantStderr("not using Slurm job 5"), "head", "head")
}

func TestSlurmJobSubmittedFromAStepHasItsOwnLayout(t *testing.T) {
	c := newSlurm(t, "a", "b")
	c.Head.WriteFile("inner", "#!/bin/sh\ngorun"+showPlace+"\n", 0o755)
	submit := `test $SLURM_PROCID != 0 || sbatch --quiet --dependency=afterany:$SLURM_JOB_ID --output=out -wb -N1 --gres=gpu:3 --mem-per-cpu=10 inner`
	c.Head.Run("mkfifo", "out").Want(0)
	tasks := "--ntasks-per-node=2"
	if cluster.SlurmRelease(t) > "22.05" { // where Slurm itself applies a leftover one to the new job
		tasks = "--ntasks=4"
	}
	c.Head.Run("srun", "-N2", tasks, "--gres=gpu:1", "--mem=100", "sh", "-c", submit).Want(0)
	r := c.Head.Run("cat", "out")
	wantRanks(t, r.WantNo("warning", "only the first", "idle"), places("b", 3, "0,1,2")...)
}

func TestSlurmDoctorAndRestart(t *testing.T) {
	c := newSlurm(t, "a", "b")
	sbatch(c, "-N2", "gorun doctor hostname").Wait().Want(0).WantStdout("srun")
	r := sbatch(c, "-N2", `gorun --max-restarts 1 sh -c 'test $GORUN_RESTART_COUNT = 1 && hostname'`).Wait()
	wantRanks(t, r.Want(0), "a", "b")
}

func TestSlurmElasticJobLosesANode(t *testing.T) {
	c := newSlurm(t, "a", "b")
	python, collectives := cluster.ElasticPython(t)
	e := &elasticJob{t: t, c: c, seen: map[string]int{}}
	e.Process = sbatch(c, "-N2", strings.Join([]string{"gorun -np 2 --min-np 1", python, testdata + "elastic.py", collectives}, " "))
	e.await("a:0", "b:0")
	_, agent := c.Host("b").Agent()
	agent.Signal(syscall.SIGKILL)
	e.await("a:0")
	e.finish(1, "[2, 1]")
}

func TestSlurmJobRestartsOnASpareNode(t *testing.T) {
	c := newSlurm(t, "a", "b", "c")
	job := c.Head.Start(cluster.Cmd{Args: []string{
		"salloc", "-N3", "--no-kill", "gorun", "-np", "2", "-H", "a,b,c", "--max-restarts", "1", puppet, "hostname",
	}}).AwaitPuppets(2)
	c.Host("b").Crash()
	job.AwaitPuppets(4)
	c.Tell("exit", 0, 1)
	wantRanks(t, job.Wait().Want(0).WantStderr("lost a host: b"), "a\nready\na\nready", "b\nready\nc\nready")
}
