package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"
)

// Each fault starts the job, does its harm, and returns the right exit status.
var faults = map[string]func(*job) int{
	"none": func(j *job) int {
		j.startAndSettle()
		j.tellAll("exit 0")
		return 0
	},
	"rank fails": func(j *job) int {
		j.startAndSettle()
		status := 1 + j.rng.IntN(98)
		j.Tell(fmt.Sprint("exit ", status), j.rng.IntN(j.np))
		return status
	},
	"rank fails at once": func(j *job) int {
		j.script = fmt.Sprintf("[ $RANK != %d ] || exit 17; %s", j.rng.IntN(j.np), j.script)
		j.start()
		return 17
	},
	"rank killed": func(j *job) int {
		j.startAndSettle()
		sig := pick(j.rng, syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGABRT)
		j.Tell(fmt.Sprintf("ulimit -c 0; kill -%d $$", sig), j.rng.IntN(j.np))
		return 128 + int(sig)
	},
	"rank killed, restart": func(j *job) int {
		j.startAndSettle("--max-restarts", "1")
		j.Tell("kill -KILL $$", j.rng.IntN(j.np))
		j.gorun.AwaitPuppets(2 * j.np)
		j.tellAll("exit 0")
		return 0
	},
	"agent killed": func(j *job) int {
		j.startAndSettle()
		guard, agent := pick(j.rng, j.Workers...).Agent()
		pick(j.rng, guard, agent).Signal(syscall.SIGKILL)
		return 1
	},
	"launcher signalled": func(j *job) int {
		j.startAndSettle()
		return j.signal(pick(j.rng, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP))
	},
	"launcher killed": func(j *job) int {
		j.startAndSettle()
		return j.signal(syscall.SIGKILL)
	},
	"signal during start-up": func(j *job) int {
		j.start()
		j.pause(pick(j.rng, 20*time.Millisecond, 200*time.Millisecond, 800*time.Millisecond))
		return j.signal(pick(j.rng, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL))
	},
	"host crashes": func(j *job) int {
		j.startAndSettle()
		pick(j.rng, j.Workers...).Crash()
		return 1
	},
	"link cut": func(j *job) int {
		j.startAndSettle()
		pick(j.rng, j.All()...).Cut()
		return 1
	},
	"short outage": func(j *job) int {
		j.startAndSettle()
		h := pick(j.rng, j.All()...)
		h.Cut()
		j.pause(2 * time.Second)
		h.Restore()
		j.tellAll("exit 0")
		return 0
	},
	"full disk under the logs": func(j *job) int {
		j.Head.MountTmpfs("logs", "size=16k")
		j.startAndSettle("--output-filename", "logs")
		j.tellAll("seq 10000; exit 0")
		if r := j.gorun.Wait().WantStderr("no space left"); strings.Count(r.Stdout, ":10000\n") != j.np {
			j.t.Fatalf("the console lost lines: %s", r)
		}
		return 0
	},
}

func (j *job) signal(sig syscall.Signal) int {
	j.gorun.Signal(sig)
	return 128 + int(sig)
}
