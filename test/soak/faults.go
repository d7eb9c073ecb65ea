package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/test/cluster"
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
		j.bothKilled = true
		j.startAndSettle()
		pick(j.rng, j.Workers...).Crash()
		return 1
	},
	"link cut": func(j *job) int {
		j.startAndSettle()
		h := pick(j.rng, j.All()...)
		h.Cut()
		j.gorun.Wait()
		// Slurm's daemon keeps its own PMIx directory until it can report the step's end.
		// Everything else must go while the link is still down.
		j.AssertClean(cluster.AllocationHolder, "/spmix_appdir_")
		h.Restore()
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
	"full disk under the console": func(j *job) int {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		if err != nil {
			j.t.Fatalf("%v", err)
		}
		defer func() { _ = full.Close() }()
		j.script = pick(j.rng, "printf x; exit 0", j.script)
		cmd := j.command()
		cmd.Stdout = full
		j.gorun = j.Head.Start(cmd)
		return 1
	},
	"stuck console, signal": func(j *job) int {
		j.startStuck()
		j.Tell(pick(j.rng, ":", "yes", "yes >&2"), j.rng.IntN(j.np))
		j.pause(time.Second)
		return j.signal(pick(j.rng, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP))
	},
	"stuck console, time limit": func(j *job) int {
		j.script += "\n" + pick(j.rng, ":", "yes &", "yes >&2 &")
		j.startStuck("--timeout", "3")
		return 124
	},
	"stuck console, rank fails": func(j *job) int {
		pipe := j.startStuck()
		j.Tell("seq 3000 >&2; exit 7", j.rng.IntN(j.np))
		j.pause(3 * time.Second)
		pipe.Resume()
		return 7
	},
	"hung log file": func(j *job) int {
		digits := len(fmt.Sprint(j.np - 1))
		j.Head.Sh(`mkdir -p "$1" && mkfifo "$1/stdout"`, fmt.Sprintf("logs/rank.%0*d", digits, j.rng.IntN(j.np)))
		j.startAndSettle("--output-filename", "logs")
		return j.finishOrSignal()
	},
	"hung report": func(j *job) int {
		j.Head.Sh("mkfifo report.json")
		j.reportHangs = true
		j.startAndSettle()
		return j.finishOrSignal()
	},
	"launcher suspended": func(j *job) int {
		j.script = "while :; do echo chatter; sleep 0.05; done &"
		j.startAndSettle("--stall-timeout", "4", "--host-timeout", "20")
		j.gorun.Signal(syscall.SIGSTOP)
		j.pause(6 * time.Second)
		j.gorun.Signal(syscall.SIGCONT)
		j.pause(time.Second)
		j.tellAll("exit 0")
		return 0
	},
	"agent suspended": func(j *job) int {
		j.startAndSettle()
		_, agent := pick(j.rng, j.Workers...).Agent()
		agent.Signal(syscall.SIGSTOP)
		return 1
	},
	"agent signalled, restart": func(j *job) int {
		j.startAndSettle("--max-restarts", "1")
		_, agent := pick(j.rng, j.Workers...).Agent()
		sig := pick(j.rng, syscall.SIGTERM, syscall.SIGKILL)
		if j.env != nil && len(j.Workers) == 1 {
			sig = syscall.SIGKILL // TERM for every agent is how Slurm cancels a job
		}
		agent.Signal(sig)
		j.gorun.AwaitPuppets(2 * j.np)
		j.tellAll("exit 0")
		return 0
	},
	"agent and guard killed": func(j *job) int {
		j.bothKilled = true
		j.script = "setsid sleep 86400 & echo ready; wait" // a puppet's daemon has no trace of the job to be found by
		j.startAndSettle()
		pick(j.rng, j.Workers...).KillAgentAndGuard()
		return 1
	},
	"victim dies first": func(j *job) int {
		j.startAndSettle()
		const died = cluster.Shared + "/died"
		ranks := j.rng.Perm(j.np)
		j.Tell("until [ -e "+died+" ]; do sleep 0.02; done; sleep 0.2; exit 7", ranks[0])
		if j.np > 1 {
			j.Tell("echo Connection reset by peer >&2; touch "+died+"; exit 1", ranks[1])
		} else {
			j.Head.Sh("touch " + died)
		}
		return 7
	},
	"rank prints like an abort": func(j *job) int {
		j.startAndSettle()
		line := pick(j.rng, "Errorcode: 42", "Abort(42) on node 0", "with errorcode 42.")
		j.Tell("echo '"+line+"' >&2; exit 1", j.rng.IntN(j.np))
		return 1
	},
	"finished host crashes": func(j *job) int {
		j.bothKilled = true
		j.script = pick(j.rng, ":", `trap "" TERM`) // and no chatter, which would outlive its rank
		j.startAndSettle("--max-restarts", "1")
		// mpirun runs on the first host, which therefore stays.
		last := j.hosts[j.np-1]
		if first := slices.Index(j.hosts, last); first > 0 {
			for rank := first; rank < j.np; rank++ {
				j.Tell("exit 0", rank)
			}
			j.Eventually("the host's ranks to end", func() bool {
				return !slices.ContainsFunc(last.Processes(), func(p cluster.Proc) bool { return p.Name == "puppet.sh" })
			})
			time.Sleep(time.Second) // nothing shows when the launcher has heard
			last.Crash()
			j.pause(2 * time.Second)
		}
		j.tellAll("exit 0")
		return 0
	},
}

func (j *job) finishOrSignal() int {
	if j.rng.IntN(2) == 0 {
		return j.signal(syscall.SIGTERM)
	}
	j.tellAll("exit 0")
	return 0
}

func (j *job) signal(sig syscall.Signal) int {
	j.gorun.Signal(sig)
	return 128 + int(sig)
}
