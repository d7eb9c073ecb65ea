package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// A row is one comparison, on a cluster of its own.
type row struct {
	name, title  string
	hosts        int
	privateHomes bool
	run          func(*bench)
}

var rows = []row{
	{name: "local", title: "true, 8 local ranks", run: localStart},
	{name: "2x4", title: "true, 2 hosts x 4", hosts: 2, run: smallStart},
	{name: "32x4", title: "true, 32 hosts x 4", hosts: 32, run: largeStart},
	{name: "far", title: "true, 2 hosts behind a 200 ms round trip", hosts: 2, privateHomes: true, run: farStart},
	{name: "bottleneck", title: "a first --sync of 100 MB to 8 hosts behind one slow link", hosts: 8, privateHomes: true, run: bottleneck},
	{name: "copy", title: "true, 32 hosts x 4 that share no home", hosts: 32, privateHomes: true, run: agentCopies},
	{name: "sync", title: "--sync of 5,000 files to 32 hosts that share no home", hosts: 32, privateHomes: true, run: syncTree},
	{name: "checkpoint", title: "a checkpoint reaches three other hosts before a restart", hosts: 4, privateHomes: true, run: spreadCheckpoint},
	{name: "mpi", title: "true, 32 hosts x 4, through Hydra", hosts: 32, run: delegatedStart},
	{name: "slurm", title: "true, 2 nodes x 4 in a Slurm allocation", hosts: 2, run: slurmStart},
	{name: "pmi", title: "an MPICH program's allreduce, 2 hosts x 4", hosts: 2, run: pmiStart},
	{name: "choice", title: "planning a Horovod job, with and without choosing its backend", run: backendChoice},
	{name: "output", title: "200 MB of 100-byte lines to a file, 2 hosts x 4", hosts: 2, run: flood(toFile)},
	{name: "pipe", title: "the same to a pipe", hosts: 2, run: flood(toPipe)},
	{name: "null", title: "the same to /dev/null", hosts: 2, run: flood(toNull)},
	{name: "init", title: "the requests of hvd.init(), 8 hosts x 8", hosts: 8, run: rendezvous},
	{name: "scale", title: "a job that waits, on 20 and 200 hosts x 8", hosts: 200, run: eachGorun(scale)},
	{name: "input", title: "10 MB of standard input over a 100 ms round trip", hosts: 1, run: distantInput},
	{name: "restart", title: "a restart on 32 hosts", hosts: 32, run: eachGorun(restartTime)},
	{name: "step", title: "from Enter to PyTorch's first step, 2 hosts, with Open MPI on PATH", hosts: 2, run: torchFirstStep},
	{name: "recovery", title: "from a PyTorch rank's death to the next first step, 2 hosts, with Open MPI on PATH", hosts: 2, run: torchRecovery},
	{name: "slowhost", title: "gorun doctor --bandwidth on 32 hosts", hosts: 32, run: slowHost},
	{name: "restarts", title: "the launcher's memory over 200 restarts, 2 hosts x 4 with 4 MiB in the rendezvous", hosts: 2, run: eachGorun(restartMemory)},
	{name: "resets", title: "the launcher's memory while an elastic job changes a host of 8 ranks 200 times", hosts: 3, run: eachGorun(resetMemory)},
	{name: "noise", title: "the launcher's memory while mpirun prints 60 MB to a blocked stderr", hosts: 1, run: eachGorun(noisyMpirun)},
	{name: "list", title: "gorun job list with 10,000 kept jobs", run: listHistory},
	{name: "history", title: "from Enter to a local rank's start, with 10,000 kept jobs", run: startWithHistory},
	{name: "simulated", title: "the real launcher and agents with simulated ranks, to 1,250 hosts x 8", run: benchmark("launcher/internal/centre/job")},
	{name: "gloo", title: "the launcher's share of one Gloo meeting", run: benchmark("gloo")},
}

// benchmark runs a package's own, for what needs its internals.
func benchmark(dir string) func(*bench) {
	return func(b *bench) {
		out, err := exec.Command("sh", "-c", `ulimit -Sn 1024 && exec go test -run '^$' -bench . -benchtime 1x "$0"`,
			"github.com/gorun/gorun/"+dir).CombinedOutput()
		if err != nil {
			b.t.Fatalf("%v\n%s", err, out)
		}
		for line := range strings.Lines(string(out)) {
			if strings.HasPrefix(line, "Benchmark") {
				b.printf("  %s\n", strings.Join(strings.Fields(line), " "))
			}
		}
	}
}

func nothing(hosts, slots int) job { return job{hosts: hosts, slots: slots, argv: []string{"true"}} }

func localStart(b *bench) {
	times := b.race(nothing(0, 8), gorun(), floor, hydra, openMPI, torchrun, horovodrun)
	b.ratioGoal(times, "gorun", "Hydra", 1)
	b.ratioGoal(times, "gorun", "horovodrun", 0.05)
}

func smallStart(b *bench) {
	times := b.race(nothing(2, 4), gorun(), gorun().firstLaunch(), floor,
		hydra, hydra.curve25519(), openMPI, openMPI.curve25519(), horovodrun)
	b.ratioGoal(times, "gorun", "Hydra", 0.4)
}

func largeStart(b *bench) {
	times := b.race(nothing(32, 4), gorun(), gorun().firstLaunch(), floor,
		hydra, hydra.curve25519(), openMPI, openMPI.curve25519(), horovodrun.takesMinutes())
	b.ratioGoal(times, "gorun", "floor", 1.2)
	b.ratioGoal(times, "gorun", "Hydra, curve25519", 0.8)
}

func agentCopies(b *bench) { b.race(nothing(32, 4), gorun(), gorun().firstLaunch()) }

func delegatedStart(b *bench) {
	j := nothing(32, 4)
	j.env = pathWith(cluster.Tool(b.t, "mpich5/bin"))
	b.ratioGoal(b.race(j, gorun("--mpi"), hydra), "gorun --mpi", "Hydra", 0.5)
}

func slurmStart(b *bench) {
	b.StartSlurm()
	// Both launchers start steps in one allocation, so that queueing is not timed.
	j := nothing(2, 4)
	j.env = b.Allocate("--nodes=2", "--ntasks-per-node=4")
	b.ratioGoal(b.race(j, gorunInSlurm, srun), "gorun", "srun", 1.2)
}

func pmiStart(b *bench) {
	mpich := cluster.Tool(b.t, "mpich5")
	b.Head.Sh(`gcc -O -o allreduce "$1" -I "$2/include" -L "$2/lib" -Wl,-rpath,"$2/lib" -lmpi`,
		filepath.Join(cluster.Source, "test/bench/testdata/allreduce.c"), mpich)
	j := job{hosts: 2, slots: 4, argv: []string{"./allreduce"}, line: "8 ranks answered", count: 1,
		env: []string{"UCX_TLS=tcp,self"}} // test hosts share a kernel but no memory
	b.race(j, gorun(), hydra, hydra.curve25519())
}

func backendChoice(b *bench) {
	horovod := pathWith(cluster.Tool(b.t, "horovod/bin"))
	plan := func(name string, args ...string) launcher {
		return launcher{name: name, command: func(*bench, job) cluster.Cmd {
			return cluster.Cmd{Args: append([]string{"sh", "-c", `exec gorun --dry-run -np 8 "$@" >plan`, "sh"}, args...), Env: horovod}
		}}
	}
	script := filepath.Join(cluster.Source, "examples/horovod_torch.py")
	times := b.race(job{}, plan("gorun, nothing to choose", "--gloo", "true"),
		plan("gorun, choosing", "python", script), plan("gorun --disable-cache", "--disable-cache", "python", script))
	if times["gorun, choosing"] > 0 && times["gorun, nothing to choose"] > 0 {
		b.goal("seconds added by choosing", times["gorun, choosing"]-times["gorun, nothing to choose"], 0.05)
	}
}

func flood(to sink) func(*bench) {
	return func(b *bench) {
		line := strings.Repeat("123456789", 11)
		j := job{hosts: 2, slots: 4, argv: []string{"sh", "-c", "yes " + line + " | head -c 25000000"}, line: line, count: 250_000, sink: to}
		times := b.race(j, gorun(), floor, hydra, hydra.curve25519(), openMPI, horovodrun.takesMinutes())
		b.ratioGoal(times, "gorun", "Hydra", 0.5)
	}
}

func rendezvous(b *bench) {
	j := job{hosts: 8, slots: 8, argv: []string{b.goProgram("test/hvdinit")}, line: "of 64: initialised", count: 1,
		env: []string{"HOROVOD_GLOO_TIMEOUT_SECONDS=600"}} // horovodrun needs more than the default
	b.ratioGoal(b.race(j, gorun(), floor, horovodrun.takesMinutes()), "gorun", "floor", 1.3)
}

func distantInput(b *bench) {
	b.Host("n1").Delay(50 * time.Millisecond)
	b.Head.Sh("head -c 10000000 /dev/urandom >input")
	j := job{hosts: 1, slots: 1, argv: []string{"wc", "-c"}, input: "input", line: "10000000", count: 1}
	b.ratioGoal(b.race(j, gorun(), ssh), "gorun", "ssh", 1.5)
}
