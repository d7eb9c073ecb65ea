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

	np     int
	flags  []string
	script string // what each puppet runs first
	gorun  *cluster.Process
}

func newJob(t cluster.T, rng *rand.Rand) *job {
	j := &job{t: t, rng: rng}
	j.Cluster = cluster.New(t, cluster.Config{
		Hosts:           cluster.Names(1 + rng.IntN(4)),
		GorunEverywhere: rng.IntN(3) == 0,
		PrivateHomes:    rng.IntN(3) == 0,
		SystemMPI:       true,
	})
	var hosts []string
	for _, h := range pick(rng, j.Workers, j.All()) {
		slots := 1 + rng.IntN(3)
		hosts = append(hosts, fmt.Sprint(h.Name, ":", slots))
		j.np += slots
	}
	j.flags = slices.Concat(
		[]string{"-H", strings.Join(hosts, ","), "--grace", "1", "--host-timeout", "8", "--report", "report.json"},
		pick(rng, []string{"--gloo"}, []string{"--gloo"}, []string{"--mpi"}),
		pick(rng, nil, nil, []string{"--ssh-client", "system"}))
	j.script = pick(rng,
		":",
		`trap "" TERM`,
		`trap "exit 99" TERM`,
		`while :; do echo chatter; sleep 0.05; done &`)
	return j
}

func (j *job) start(flags ...string) {
	j.gorun = j.StartGorun(slices.Concat(j.flags, flags, []string{cluster.Puppet, j.script})...)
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
	// Only a gorun that a signal killed outright is excused from its report.
	if r.State.Exited() && !json.Valid([]byte(j.Head.ReadFile("report.json"))) {
		j.t.Fatalf("the report is not JSON: %s", r)
	}
	j.AssertClean()
	for _, h := range j.All() {
		if !h.Crashed() {
			h.Run("find", ".", "!", "-type", "d", "!", "-path", "./.ssh/*", "!", "-path", "./logs/*",
				"!", "-name", "report.json", "!", "-name", "gorun-*", "!", "-name", "mpirun-*").Want(0).WantNo("./")
		}
	}
}
