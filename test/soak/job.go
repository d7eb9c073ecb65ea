package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// A job is one run of gorun, on hosts of its own. Its ranks are puppets.
type job struct {
	*cluster.Cluster
	t   cluster.T
	rng *rand.Rand

	np      int
	hosts   []*cluster.Host // of each rank
	flags   []string
	backend []string // the flags that choose it
	env     []string
	script  string // what each puppet runs first
	gorun   *cluster.Process

	reportHangs bool
	// bothKilled says that an agent and its guard may have died together, and left their lease on gorun's copy.
	// Their host removes that file when it next prunes its cache.
	bothKilled bool
}

// backends are the ways to start ranks. One that is listed twice is used twice as often.
var backends = []string{"built-in", "built-in", "built-in", "Open MPI", "Open MPI", "MPICH", "Slurm", "Slurm, tasks"}

func newJob(t cluster.T, rng *rand.Rand, backend string) *job {
	j := &job{t: t, rng: rng}
	j.Cluster = cluster.New(t, cluster.Config{
		Hosts:           cluster.Names(1 + rng.IntN(4)),
		GorunEverywhere: rng.IntN(3) == 0,
		PrivateHomes:    rng.IntN(3) == 0,
		SystemMPI:       true,
	})
	used := pick(rng, j.Workers, j.All())
	switch backend {
	case "built-in":
		j.backend = []string{"--gloo"}
	case "Open MPI":
		j.backend = []string{"--mpi"}
	case "MPICH":
		j.backend = []string{"--mpi", "--mpirun", cluster.MPICH5.Mpirun(t)}
	case "Slurm, tasks":
		j.backend = []string{"--srun-args=--mpi=pmi2"}
		fallthrough
	case "Slurm":
		j.StartSlurm()
		used, j.env = j.Workers, j.Allocate(fmt.Sprint("--nodes=", len(j.Workers)), "--ntasks-per-node=3")
	}
	var hosts []string
	for _, h := range used {
		slots := 1 + rng.IntN(3)
		j.hosts = append(j.hosts, slices.Repeat([]*cluster.Host{h}, slots)...)
		hosts = append(hosts, fmt.Sprint(h.Name, ":", slots))
		j.np += slots
	}
	j.flags = []string{"-H", strings.Join(hosts, ","), "--grace", "1", "--host-timeout", "8", "--report", "report.json"}
	// In a Slurm job that flag would ask for SSH, which the nodes refuse.
	if rng.IntN(3) == 0 && j.env == nil {
		j.flags = append(j.flags, "--ssh-client", "system")
	}
	j.script = pick(rng,
		":",
		`trap "" TERM`,
		`trap "exit 99" TERM`,
		`while :; do echo chatter; sleep 0.05; done &`)
	return j
}

func (j *job) start(flags ...string) {
	j.gorun = j.Head.Start(j.command(flags...))
}

func (j *job) command(flags ...string) cluster.Cmd {
	return cluster.Cmd{Args: slices.Concat([]string{"gorun"}, j.backend, j.flags, flags, []string{cluster.Puppet, j.script}), Env: j.env}
}

// startStuck starts a job whose stdout, stderr or both are not being read, and
// returns once every rank is running and has printed to both.
func (j *job) startStuck(flags ...string) *cluster.StuckPipe {
	const up = cluster.Shared + "/up."
	j.script += "\necho out; printf err >&2; touch " + up + "$RANK"
	cmd, pipe := j.command(flags...), cluster.NewStuckPipe(j.t)
	switch j.rng.IntN(3) {
	case 0:
		cmd.Stdout = pipe.Writer
	case 1:
		cmd.Stderr = pipe.Writer
	default:
		cmd.Stdout, cmd.Stderr = pipe.Writer, pipe.Writer
	}
	j.gorun = j.Head.Start(cmd)
	for rank := range j.np {
		j.Eventually("the ranks to start", func() bool { return j.Head.Exists(fmt.Sprint(up, rank)) || !j.gorun.Running() })
	}
	j.pause(100 * time.Millisecond)
	return pipe
}

// startAndSettle returns once every rank is running.
func (j *job) startAndSettle(flags ...string) {
	j.start(flags...)
	j.gorun.AwaitPuppets(j.np)
	j.pause(100 * time.Millisecond)
}

// pause varies the moment at which a fault strikes.
func (j *job) pause(most time.Duration) {
	time.Sleep(time.Duration(j.rng.Int64N(int64(most))))
}

func (j *job) tellAll(line string) {
	for _, rank := range j.rng.Perm(j.np) {
		j.Tell(line, rank)
	}
}

// run applies a fault, which returns the status that gorun must exit with.
func (j *job) run(fault func(*job) int) {
	status := fault(j)
	r := j.gorun.Wait().Want(status).WantNo("panic:", "goroutine ")
	// Only a gorun that a signal killed outright is excused from a report that it can write.
	if r.State.Exited() && !j.reportHangs && !json.Valid([]byte(j.Head.ReadFile("report.json"))) {
		j.t.Fatalf("the report is not JSON: %s", r)
	}
	j.AssertClean(cluster.AllocationHolder)
	find := []string{"find", ".", "!", "-type", "d", "!", "-path", "./.ssh/*", "!", "-path", "./logs/*", "!", "-path", "./.local/state/gorun/jobs/*",
		"!", "-name", "report.json", "!", "-name", "gorun-*", "!", "-name", "mpirun-*"}
	if j.bothKilled {
		find = append(find, "!", "-path", "./.cache/gorun/.use-gorun-*")
	}
	for _, h := range j.All() {
		if !h.Crashed() {
			h.Run(find...).Want(0).WantNo("./")
		}
	}
}
