package combine

import (
	"syscall"
)

// An ending is how the manual says that a run must end.
type ending struct {
	status  int
	outcome string // empty if the launcher was killed, and so wrote no report
	// blamed is the line of the rank that failed first, or whose host was lost.
	blamed   *line
	restarts int
	// signal is one that each rank of the first world must have got exactly once.
	signal string
}

// events happen to a job whose ranks have met. Each leads the job to its end.
var events = map[string]func(*job) ending{
	"fail":  func(j *job) ending { return j.strike("fail", np-1, ending{status: 3, outcome: "rank failed"}) },
	"crash": func(j *job) ending { return j.strike("crash", 0, ending{status: 137, outcome: "rank failed"}) },
	"lose-host": func(j *job) ending {
		j.mayLoseLines = true
		return j.strike("kill-agent", np-1, ending{status: 1, outcome: "host lost"})
	},
	"term": func(j *job) ending {
		j.signal(syscall.SIGTERM)
		return ending{status: 143, outcome: "interrupted", signal: "TERM"}
	},
	"kill": func(j *job) ending {
		j.mayLoseLines = true
		j.signal(syscall.SIGKILL)
		if j.detached() {
			return ending{status: 1}
		}
		return ending{status: 137}
	},
	"job-stop": func(j *job) ending {
		j.verb("stop").Want(0)
		return ending{status: 143, outcome: "interrupted", signal: "TERM"}
	},
	"job-signal": func(j *job) ending {
		j.verb("signal", "USR2").Want(0)
		j.await("USR2 to reach the ranks", func() bool { return len(j.said("signalled")) >= np })
		end := j.finish()
		end.signal = "USR2"
		return end
	},
	"job-restart": func(j *job) ending {
		j.site.edit("model.py")
		j.verb("restart").Want(0)
		j.awaitWorld(j.first)
		end := j.finish()
		end.restarts, end.signal = 1, "TERM"
		return end
	},
}

func (j *job) finish() ending {
	j.order("finish")
	return ending{outcome: "succeeded"}
}

// strike gives one rank an order that is fatal to a job which cannot recover.
func (j *job) strike(order string, rank int, fatal ending) ending {
	victim := j.first[rank]
	j.order(order, victim.facts["process"])
	if !j.on("elastic") && !j.on("restarts") {
		fatal.blamed = &victim
		return fatal
	}
	world := j.awaitWorld(j.first)
	end := j.finish()
	if j.on("elastic") {
		for _, l := range world {
			if l.host() == victim.host() {
				j.t.Errorf("the host that failed is not banned: %s", l.text)
			}
		}
		return end
	}
	// One failure is not held against a host, but a lost one gives way to a spare.
	want := victim.host()
	if fatal.outcome == "host lost" && j.on("spares") {
		want = "c"
	}
	if got := world[rank].host(); got != want {
		j.t.Errorf("rank %d restarted on %s, want %s", rank, got, want)
	}
	end.restarts = 1
	return end
}
