package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// A batchSystem is a scheduler that starts tasks host by host: a real Grid Engine,
// or the PBS of [cluster.Cluster.StartPBS].
type batchSystem struct {
	start func(*cluster.Cluster)
	// qsub submits a job with two slots on a, where its script runs, and one on b.
	qsub []string
	env  []string
	// starter is the program that starts tasks. A rank's value of hostVariable is
	// onA or onB only if it is in a task of the job on that host.
	starter, hostVariable, onA, onB string
}

func gridEngine() batchSystem {
	return batchSystem{
		start: func(c *cluster.Cluster) { c.StartGridEngine("1,[a=2]") },
		qsub:  []string{"qsub", "-pe", "mpi", "3", "-masterq", "all.q@a"}, env: cluster.GridEngineEnv,
		starter: "qrsh", hostVariable: "SGE_JOB_SPOOL_DIR", onA: "/execd/a/", onB: "/execd/b/",
	}
}

func pbs() batchSystem {
	return batchSystem{
		start:   (*cluster.Cluster).StartPBS,
		qsub:    []string{cluster.PBSBin() + "/qsub", "-f", "-l", "select=1:host=a:ncpus=2:mpiprocs=2+1:host=b:ncpus=1"},
		starter: "pbs_tmrsh", hostVariable: "PBS_NODENUM", onA: "0", onB: "1",
	}
}

// batchConfig has nothing on SSH's port, so only a job that gives -p can use SSH.
func batchConfig() cluster.Config {
	return cluster.Config{Hosts: []string{"a", "b"}, SSHPort: cluster.PBSPort, GorunEverywhere: true}
}

var overSSH = fmt.Sprint("-p=", cluster.PBSPort)

func (b batchSystem) wrapper() []string {
	return slices.Concat([]string{testdata + "injob.py"}, b.qsub, []string{"--"})
}

func (b batchSystem) backend() backend {
	return backend{
		config: batchConfig(), wrapper: b.wrapper(), env: b.env, onA: true,
		prepare: func(_ *testing.T, c *cluster.Cluster) { b.start(c) },
	}
}

func TestGridEngineContract(t *testing.T) { testContract(t, gridEngine().backend()) }
func TestPBSContract(t *testing.T)        { testContract(t, pbs().backend()) }

// batchCluster is a running batchSystem.
type batchCluster struct {
	batchSystem
	*cluster.Cluster
	t *testing.T
}

func (b batchSystem) run(t *testing.T) batchCluster {
	config := batchConfig()
	config.SystemMPI = true
	c := newClusterWith(t, config)
	b.start(c)
	return batchCluster{b, c, t}
}

// job runs a command in a new job.
func (b batchCluster) job(env []string, args ...string) *cluster.Process {
	return b.Head.Start(cluster.Cmd{Args: append(b.wrapper(), args...), Env: slices.Concat(b.env, env)})
}

// wantInside runs words, which end in gorun and its flags, and checks that every
// rank is inside the job, with nothing said about it.
func (b batchCluster) wantInside(words ...string) {
	b.t.Helper()
	r := b.job(nil, append(words, "printenv", b.hostVariable)...).Wait().Want(0).WantNo("SSH")
	for rank, want := range []string{b.onA, b.onA, b.onB} {
		if got := byRank(r.Stdout)[rank]; len(got) != 1 || !strings.Contains(got[0], want) {
			b.t.Errorf("rank %d has %s=%q, want %q in it; %s", rank, b.hostVariable, got, want, r)
		}
	}
}

func eachBatchSystem(t *testing.T, test func(*testing.T, batchCluster)) {
	t.Parallel()
	for name, system := range map[string]batchSystem{"Grid Engine": gridEngine(), "PBS": pbs()} {
		t.Run(name, func(t *testing.T) {
			b := system.run(t)
			test(t, b)
			b.AssertClean()
			wantEqual(t, "tasks left in the home directory", b.Head.Sh("find . -name '.gorun-task-*'"), "")
		})
	}
}

func TestBatchRanksAreInsideTheJob(t *testing.T) {
	eachBatchSystem(t, func(t *testing.T, b batchCluster) {
		b.wantInside("gorun", "--gloo")
		b.job(nil, "gorun", "--dry-run", "--gloo", "true").Wait().Want(0).WantStdout("3 on a:2,b:1", b.starter)
		b.job(nil, "gorun", "doctor").Wait().WantStdout(b.starter)

		// A restart needs b's only slot again.
		r := b.job(nil, "gorun", "--gloo", "--max-restarts", "1", "sh", "-c", `test $RANK$GORUN_RESTART_COUNT != 20`).Wait()
		r.Want(0).WantStderr("restart 1 of 1").WantNo("SSH")

		// The agent's ticket is in its environment, and must be nowhere public.
		job := b.job(nil, "gorun", "--gloo", puppet).AwaitPuppets(3)
		guard, _ := b.Host("b").Agent()
		ticket := b.Host("b").Sh(`tr '\0' '\n' </proc/$1/environ | sed -n 's/^GORUN_JOB=:\([^.]*\).*/\1/p'`, fmt.Sprint(guard.Pid))
		if listing := fmt.Sprint(commandLines(b.Cluster)); len(ticket) < 20 || strings.Contains(listing, ticket) {
			t.Errorf("the ticket %q shows in %s", ticket, listing)
		}
		wantEqual(t, "files with the ticket", b.Host("b").Root(`grep -rlsI -e "$1" /home /srv/gridengine/spool /run || true`, ticket), "")
		b.Tell("exit", 0, 1, 2)
		job.Wait().Want(0)

		// Another gorun at the launcher's path is not taken for it.
		b.Host("b").Root(`rm "$1"; printf '#!/bin/sh\nexit 9\n' >"$1"; chmod 755 "$1"`, cluster.GorunPath)
		b.wantInside("gorun", "--gloo")
	})
}

func TestBatchJobsFallBackOnSSH(t *testing.T) {
	eachBatchSystem(t, func(t *testing.T, b batchCluster) {
		hostnames := func(words ...string) cluster.Result {
			r := b.job(nil, append(words, overSSH, "--gloo", "hostname")...).Wait().Want(0)
			wantRanks(t, r, "a", "a", "b")
			return r
		}
		hostnames("gorun", "--ssh-client", "builtin").WantNo(b.starter)
		// Only a has this home directory, so b cannot read its task.
		b.Host("a").Sh("mkdir -p /var/tmp/home && cp -r .ssh /var/tmp/home")
		hostnames("env", "HOME=/var/tmp/home", "gorun").WantStderr(b.starter+" started no agent on b", "over SSH")
		b.Host("a").Sh("rm -r /var/tmp/home")
		if b.starter == "qrsh" {
			b.qsub = []string{"qsub", "-pe", "loose", "3", "-masterq", "all.q@a"}
			hostnames("gorun").WantStderr("didn't accept task", "over SSH")
		}
	})
}

// Each mpirun knows these schedulers, and must still use gorun's agents: they hold
// the job's slots.
func TestMPIInBatchJobs(t *testing.T) {
	eachBatchSystem(t, func(t *testing.T, b batchCluster) {
		for _, mpi := range []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5, cluster.MPICH5, cluster.IntelMPI} {
			wantSum(t, b.job(mpiEnv(t, mpi), "gorun", "--mpi", compile(t, b.Cluster, mpi)).Wait())
		}
	})
}

func TestDeletingABatchJobLeavesNothing(t *testing.T) {
	eachBatchSystem(t, func(t *testing.T, b batchCluster) {
		job := b.job(nil, "gorun", "--gloo", puppet).AwaitPuppets(3)
		switch {
		case b.starter == "qrsh":
			b.Head.Start(cluster.Cmd{Args: []string{"qdel", "-u", cluster.User}, Env: b.env}).Wait().Want(0)
		case os.Getenv("GORUN_TEST_PBS") != "":
			b.Head.Sh(`"$1"/qdel $("$1"/qselect)`, cluster.PBSBin())
		default: // as PBS does
			guard, _ := b.Host("b").Agent()
			guard.Signal(syscall.SIGTERM)
			b.Launcher().Signal(syscall.SIGTERM)
		}
		if r := job.Wait(); r.Status == 0 {
			t.Errorf("a deleted job succeeded: %s", r)
		}
	})
}

// Grid Engine signals every process of a job, and so gorun must not.
func TestGridEnginesSignalReachesEachRankOnce(t *testing.T) {
	b := gridEngine().run(t)
	job := b.job(nil, "gorun", "--gloo", puppet, `for s in USR1 USR2; do trap "echo $s" $s; done`).AwaitPuppets(3)
	// These are qsub -notify's targets, less its second copy for the script's group.
	for _, h := range b.Workers {
		var pids []string
		for _, p := range h.Processes() {
			if filepath.Base(p.Args[0]) == "gorun" || p.Name == filepath.Base(puppet) {
				pids = append(pids, fmt.Sprint(p.Pid))
			}
		}
		h.Sh(`kill -USR1 "$@"`, pids...)
	}
	job.AwaitCount(":USR1\n", 3)
	// This one is held as long as a second USR1 would be, and so comes after it.
	b.Launcher().Signal(syscall.SIGUSR2)
	job.AwaitCount(":USR2\n", 3)
	b.Tell("exit", 0, 1, 2)
	wantRanks(t, job.Wait().Want(0), slices.Repeat([]string{"ready\nUSR1\nUSR2"}, 3)...)
	b.AssertClean()
}

func TestPBSFindsTheRightNode(t *testing.T) {
	b := pbs().run(t)
	// In this file b has the number of a's first slot.
	const reordered = `sort -r $PBS_NODEFILE >part; PBS_NODEFILE=$PWD/part gorun --gloo sh -c 'echo $(hostname) $PBS_NODENUM'`
	wantRanks(t, b.job(nil, "sh", "-c", reordered).Wait().Want(0), "b 1", "a 0", "a 0")

	// Torque has only pbsdsh, which exits 0 whatever its task did.
	b.Host("a").Hide(cluster.PBSBin() + "/pbs_tmrsh")
	b.job(nil, "gorun", "--dry-run", "--gloo", "true").Wait().Want(0).WantStdout("pbsdsh")
	b.Host("b").Root(`rm "$1"`, cluster.GorunPath)
	b.wantInside("gorun", "--gloo")
	b.AssertClean()
}

func TestANoteNamesOneRankPerGPU(t *testing.T) {
	c := newCluster(t)
	c.Head.WriteFile("pbs", "a\nb\n", 0o644)
	c.Head.WriteFile("sge", "a 32 all.q@a UNDEFINED\n", 0o644)
	const note = "--slots-per-host gpu"
	for job, ranks := range map[string]string{"PBS_NODEFILE=pbs": "a:1,b:1", "PE_HOSTFILE=sge": "a:32", "LSB_JOBID=7": "a:16,b:16"} {
		dryRun := func(gpus string, flags ...string) cluster.Result {
			env := []string{job, "LSB_MCPU_HOSTS=a 16 b 16", "CUDA_VISIBLE_DEVICES=" + gpus}
			return withEnv(c, env, flags...)("--dry-run", "true").Wait().Want(0)
		}
		dryRun("0,1,2,3").WantStdout(ranks).WantStderr(note)
		dryRun("").WantNo(note)
		dryRun("0,1,2,3", "--slots-per-host", "2").WantNo(note)
	}
}
