package run

import (
	"flag"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// The simulation plants a cause in each attempt of a job, lets its effects reach the
// real Run in a random order, and checks the verdicts and the world's promises. Half of
// the schedules have no such plot; see chaos_test.go.

var (
	schedules = flag.Uint64("schedules", 3000, "how many schedules the simulation plays")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first schedule")
)

const brokenLink = "RuntimeError: Connection reset by peer"

// A plot starts a cause among running ranks, and returns the verdict that is due.
type plot func(w *world, ranks []*process) string

func verdict(kind outcome.Kind, status int, where any) string {
	return fmt.Sprint(kind, " ", status, " ", where)
}

func verdictOf(a *outcome.Attempt) string {
	switch e := a.Ending; {
	case e == nil:
		return verdict(outcome.Succeeded, 0, "")
	case e.Rank != nil:
		return verdict(e.Kind, e.Status, e.Rank.Rank)
	default:
		return verdict(e.Kind, e.Status, e.Host)
	}
}

func (w *world) pick(ranks []*process) *process { return ranks[w.IntN(len(ranks))] }

// losePeer has some of the other ranks die of a broken connection, by an exit or by
// an abort. The rest wait for ever.
func (w *world) losePeer(ranks []*process, peers ...*process) {
	for _, p := range ranks {
		if slices.Contains(peers, p) || w.oneIn(3) {
			continue
		}
		w.after(w.upTo(300*time.Millisecond), func() {
			if w.oneIn(3) && p.alive {
				p.stderr = append(p.stderr, brokenLink)
				aborted := RankAborted{ID: p.ID, At: w.now, Abort: outcome.Abort{Status: 15, Why: "aborted"}, Stderr: p.stderr}
				if p.ID%3 == 0 {
					aborted.Stderr, aborted.Stdout.Lines = nil, p.stderr
				}
				w.send(p.Slot.Host, aborted)
			} else {
				w.exit(p, 1, brokenLink)
			}
		})
	}
}

// toolGivesUp kills the stand-ins, and then exits.
func (w *world) toolGivesUp(ranks []*process, host string, status int) {
	for _, p := range ranks {
		w.after(w.upTo(200*time.Millisecond), func() {
			p.abandoned = true
			if p.alive {
				w.send(p.Slot.Host, StandInKilled{ID: p.ID, At: w.now})
			}
		})
	}
	w.toolExit = w.now.Add(200*time.Millisecond + w.upTo(4*time.Second))
	exit := w.toolExit
	w.at(exit.Add(-1), func() {
		if w.toolExit.Equal(exit) {
			w.send(host, ToolExited{At: w.now, Exit: outcome.ToolExit{Name: "mpirun", Host: host, Status: status}})
		}
	})
}

// loseHost is a crash, which is noticed at once, or a cut link, which is not.
func (w *world) loseHost(host string, cut bool) {
	gone := HostGone{outcome.Loss{Host: host, Why: "went"}}
	for _, p := range w.live(host) {
		p.alive = false
	}
	w.unreachable[host] = true
	if cut {
		w.silent[host], w.arrivals[host] = true, w.now.Add(w.config.HostTimeout) // Clear waits for the news.
		w.after(w.config.HostTimeout, func() { w.tell(gone) })
	} else {
		w.send(host, gone)
	}
}

func (w *world) succeed(ranks []*process, within time.Duration) {
	for _, p := range ranks {
		w.after(w.upTo(within), func() { w.exit(p, 0) })
	}
}

// preempt has the scheduler signal every host, whose ranks take longer than the grace to save.
func preempt(w *world, ranks []*process) string {
	for _, p := range ranks {
		p.saves = killWait / 2
		w.after(p.saves-1, func() {
			if p.alive != w.config.Signals.SchedulerKills {
				w.fault("rank %d was killed by the wrong party", p.Slot.Rank)
			}
		})
	}
	for _, p := range ranks {
		if p.Slot.LocalRank == 0 {
			w.signalAgent(p.Slot.Host, syscall.SIGTERM)
		}
	}
	return verdict(outcome.Interrupted, 143, "")
}

// retried are the plots after which a job is started again.
var retried = map[string]plot{
	"a crash": func(w *world, ranks []*process) string {
		p, status := w.pick(ranks), 1+w.IntN(100)
		words := [][]string{nil, {"ValueError"}, {"Errorcode: 42"}, {"EOFError: Ran out of input"}}[w.IntN(4)]
		w.after(w.upTo(1500*time.Millisecond), func() { w.exit(p, status, words...) }) // it unwinds first
		w.losePeer(ranks, p)
		return verdict(outcome.RankFailed, status, p.Slot.Rank)
	},
	"a hardware fault": func(w *world, ranks []*process) string {
		p := w.pick(ranks)
		w.faulty = append(w.faulty, p.Slot.Host)
		w.after(w.upTo(time.Second), func() { w.exit(p, 134, "CUDA error: uncorrectable NVLink error detected") })
		w.losePeer(ranks, p)
		return verdict(outcome.RankFailed, 134, p.Slot.Rank)
	},
	"two crashes": func(w *world, ranks []*process) string {
		i := w.IntN(len(ranks))
		w.exit(ranks[i], 3)
		w.after(1+w.upTo(maxLatency), func() { w.exit(ranks[(i+1)%len(ranks)], 4) })
		return verdict(outcome.RankFailed, 3, ranks[i].Slot.Rank)
	},
	"an abort": func(w *world, ranks []*process) string {
		p := w.pick(ranks)
		w.send(p.Slot.Host, RankAborted{ID: p.ID, At: w.now, Abort: outcome.Abort{Status: 9, Why: "aborted"}})
		if w.oneIn(2) {
			w.after(1, func() { w.exit(p, 255*w.IntN(2)) })
		}
		w.losePeer(ranks, p)
		return verdict(outcome.RankFailed, 9, p.Slot.Rank)
	},
	"an abort that mpirun serves": func(w *world, ranks []*process) string {
		p := w.pick(ranks)
		p.stderr = []string{"  Errorcode: 9"}
		w.toolGivesUp(ranks, ranks[0].Slot.Host, 9)
		if w.oneIn(2) {
			w.after(w.upTo(time.Second), func() { w.exit(p, 9) })
		}
		w.losePeer(ranks, p)
		return verdict(outcome.RankFailed, 9, p.Slot.Rank)
	},
	"a lost host": func(w *world, ranks []*process) string {
		host := w.pick(ranks).Slot.Host
		w.loseHost(host, w.oneIn(2))
		w.losePeer(ranks)
		if w.oneIn(2) && host != ranks[0].Slot.Host {
			w.toolGivesUp(ranks, ranks[0].Slot.Host, 1)
		}
		return verdict(outcome.HostLost, 1, host)
	},
	"one agent's TERM": func(w *world, ranks []*process) string {
		host := w.pick(ranks).Slot.Host
		w.send(host, AgentSignalled{outcome.AgentSignal{Host: host, Signal: "SIGTERM", Status: 143, Scheduled: true}})
		return verdict(outcome.HostLost, 1, host)
	},
	"a stall": func(w *world, ranks []*process) string {
		for _, p := range ranks {
			p.hangs = true
		}
		return verdict(outcome.Stalled, 124, "")
	},
	"a rank that outlives KILL": func(w *world, ranks []*process) string {
		ranks[0].unkillable, ranks[0].hangs = true, true
		w.exit(ranks[1], 5)
		return verdict(outcome.RankFailed, 5, ranks[1].Slot.Rank)
	},
	"the user's restart": func(w *world, _ []*process) string {
		w.tell(RestartAsked{})
		return verdict(outcome.Restarted, 0, "")
	},
}

// final are the plots that end a job, whatever restarts it has left.
var final = map[string]plot{
	"success": func(w *world, ranks []*process) string {
		w.succeed(ranks, 5*time.Second)
		return verdict(outcome.Succeeded, 0, "")
	},
	"a suspended launcher": func(w *world, ranks []*process) string {
		w.suspended = w.now.Add(3 * w.config.StallTimeout)
		w.at(w.suspended, func() { w.succeed(ranks, 5*time.Second) })
		return verdict(outcome.Succeeded, 0, "")
	},
	"a host that is lost once it has finished": func(w *world, ranks []*process) string {
		host := ranks[len(ranks)-1].Slot.Host
		for _, p := range w.live(host) {
			w.exit(p, 0)
		}
		w.loseHost(host, false)
		w.toolGivesUp(ranks, ranks[0].Slot.Host, 1)
		w.succeed(ranks, 8*time.Second)
		return verdict(outcome.Succeeded, 0, "")
	},
	"Ctrl-C": func(w *world, ranks []*process) string {
		w.tell(Signalled{syscall.SIGINT})
		w.after(w.upTo(repeatWindow), func() { w.tell(Signalled{syscall.SIGINT}) }) // from a wrapper
		if w.oneIn(2) {
			ranks[0].unkillable = w.oneIn(3)
			w.after(time.Second, func() {
				w.hurried = true
				w.tell(Signalled{syscall.SIGINT})
			})
		}
		return verdict(outcome.Interrupted, 130, "")
	},
	"the scheduler's cancel": func(w *world, ranks []*process) string {
		for _, p := range ranks {
			if p.Slot.LocalRank == 0 {
				w.send(p.Slot.Host, AgentSignalled{outcome.AgentSignal{Host: p.Slot.Host, Signal: "SIGTERM", Status: 143, Scheduled: true}})
			}
			if w.oneIn(2) {
				w.exit(p, 143)
			}
		}
		if w.oneIn(2) {
			w.after(w.upTo(300*time.Millisecond), func() { w.tell(Signalled{syscall.SIGTERM}) })
		}
		w.after(killWait, func() {
			for _, p := range ranks {
				w.exit(p, 137)
			}
		})
		return verdict(outcome.Interrupted, 143, "")
	},
	"a preemption": preempt,
	"a requeue": func(w *world, _ []*process) string {
		warning := Warning{Signal: syscall.SIGUSR1, Lead: 10 * time.Second, End: w.now.Add(11 * time.Second), Requeues: w.IntN(2), MaxRequeues: 1}
		w.config.Warning, w.run.config.Warning = warning, warning
		if warning.Requeues > 0 {
			return verdict(outcome.TimedOut, 124, "")
		}
		return verdict(outcome.ForRequeue, 75, "")
	},
	"a time-out": func(w *world, _ []*process) string {
		w.run.config.Timeout = w.now.Sub(epoch) + w.upTo(time.Second)
		return verdict(outcome.TimedOut, 124, "")
	},
	"a full disk": func(w *world, ranks []*process) string {
		w.tell(OutputFailed{syscall.ENOSPC})
		w.succeed(ranks, time.Second)
		return verdict(outcome.OutputFailed, 1, "")
	},
}

// nameFrom keeps to the order of the names, as a map's own would undo the seed.
func (w *world) nameFrom(names iter.Seq[string]) string {
	sorted := slices.Sorted(names)
	return sorted[w.IntN(len(sorted))]
}

func (w *world) choose(plots map[string]plot) (string, plot) {
	name := w.nameFrom(maps.Keys(plots))
	return name, plots[name]
}

// castFixed plans a job of up to three attempts, and returns where their due
// verdicts will be put.
func (w *world) castFixed() (due *[]string) {
	due = new([]string)
	w.config.MaxRestarts, w.config.StallTimeout = w.IntN(3), 15*time.Second
	restarts := w.config.MaxRestarts
	if restarts > 0 && w.oneIn(5) {
		w.unreachable["h1"] = true
		restarts, *due = restarts-1, append(*due, verdict(outcome.NotStarted, 1, ""))
	}
	w.begun = func(attempt int) {
		ranks := slices.DeleteFunc(w.live(""), func(p *process) bool { return p.Attempt != attempt })
		w.after(maxLatency+w.upTo(time.Second), func() {
			name, cause := w.choose(retried)
			last := attempt > 3 || w.oneIn(3)
			if last {
				name, cause = w.choose(final)
			} else if name != "the user's restart" {
				last, restarts = restarts == 0, restarts-1
			}
			w.history = append(w.history, entry{w.now, name})
			*due = append(*due, cause(w, ranks))
			if last && w.readerBack.After(epoch.Add(time.Hour)) {
				w.outwaitReader(&(*due)[len(*due)-1])
			}
		})
	}
	return due
}

// outwaitReader ends a job whose reader never comes back, well after its ranks. That
// changes no verdict but a success, which has lost its output.
func (w *world) outwaitReader(due *string) {
	succeeded := strings.HasPrefix(*due, string(outcome.Succeeded))
	timeout := w.oneIn(2) || w.config.Warning.MaxRequeues > 0 // A TERM would call the requeue off.
	if succeeded && timeout {
		*due = verdict(outcome.TimedOut, 124, "")
	} else if succeeded {
		*due = verdict(outcome.Interrupted, 143, "")
	}
	w.after(2*time.Minute, func() {
		w.deadline = w.now.Add(10 * time.Second)
		if timeout {
			w.run.config.Timeout = w.now.Sub(epoch)
		} else {
			w.tell(Signalled{syscall.SIGTERM})
		}
	})
}

// castElastic has one host of an elastic job fail, which the others may not survive. Or
// the whole job is preempted.
func (w *world) castElastic() (due *[]string) {
	due = new([]string)
	fatal := w.oneIn(2)
	w.config.Elastic = &gloo.Rules{StartProc: w.config.NumProc, MinProc: 1, Timeout: time.Minute}
	w.begun = func(int) {
		w.after(5*time.Second, func() {
			ranks := w.live("")
			if w.oneIn(4) {
				*due = append(*due, preempt(w, ranks))
				return
			}
			p := w.pick(ranks)
			want := verdict(outcome.RankFailed, 7, p.Slot.Rank)
			if w.oneIn(2) {
				w.exit(p, 7)
			} else {
				w.loseHost(p.Slot.Host, w.oneIn(2))
				want = verdict(outcome.HostLost, 1, p.Slot.Host)
			}
			for _, other := range ranks {
				w.after(w.upTo(time.Second), func() {
					if fatal {
						w.exit(other, 1, brokenLink)
					} else if other.alive && other.termed.IsZero() {
						other.ready = true
						w.send(other.Slot.Host, WorkerReady{gloo.WorkerOf(other.Slot)})
					}
				})
			}
			if !fatal {
				want = verdict(outcome.Succeeded, 0, "")
				w.after(20*time.Second, func() { w.succeed(w.live(""), time.Second) })
			}
			*due = append(*due, want)
		})
	}
	return due
}

func simulate(seed uint64) *world {
	w := newWorld(seed)
	cast := w.castFixed
	chaotic := w.oneIn(2)
	if chaotic {
		cast = w.castChaos
	}
	switch kind := w.IntN(8); {
	case kind == 0 && !chaotic:
		cast = w.castElastic
	case kind == 1 && !chaotic:
		w.readerBack = epoch.Add(never)
	case kind == 2, kind == 3:
		w.readerBack = epoch.Add(w.upTo(time.Minute))
	}
	due := cast()
	w.run = New(w.config)
	if !w.play() {
		w.fault("the job did not end, and is %s", w.run.State())
	} else if !w.deadline.IsZero() && w.now.After(w.deadline) {
		w.fault("a stuck reader held the job for %v too long", w.now.Sub(w.deadline))
	}
	var got []string
	for _, a := range w.verdicts {
		got = append(got, verdictOf(a))
	}
	if due != nil && !slices.Equal(got, *due) {
		w.fault("the verdicts are %q, want %q", got, *due)
	}
	return w
}

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		if w := simulate(seed); w.faults != nil {
			for _, e := range w.history {
				what := e.what
				if in, ok := what.(input); ok {
					what = in.Input
				}
				t.Logf("%8.3f %T%+v", e.at.Sub(epoch).Seconds(), what, what)
			}
			t.Fatalf("with -seed %d: %s", seed, strings.Join(w.faults, "; "))
		}
	}
}

func TestASeedGivesTheSameSchedule(t *testing.T) {
	for seed := range uint64(200) {
		first, second := simulate(seed), simulate(seed)
		if !first.now.Equal(second.now) || len(first.history) != len(second.history) {
			t.Fatalf("seed %d ended at %v, and then at %v", seed, first.now, second.now)
		}
	}
}
