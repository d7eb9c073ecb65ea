package run

import (
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// This file has the schedules with no plot. Any options meet any disturbances at any
// time, so no verdict is known in advance, and only the promises can be checked.

// chaosSpan is the part of a job in which it is disturbed.
const chaosSpan = 25 * time.Second

// disturbances can come in any state.
var disturbances = map[string]func(w *world){
	"a signal": func(w *world) {
		sig := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}[w.IntN(4)]
		w.hurried = w.hurried || sig == syscall.SIGINT || sig == syscall.SIGQUIT
		w.tell(Signalled{sig})
	},
	"USR2":              func(w *world) { w.tell(Signalled{syscall.SIGUSR2}) },
	"a caller's cancel": func(w *world) { w.tell(Cancelled{Why: "enough"}) },
	"an overruling": func(w *world) {
		kill := w.oneIn(2)
		w.hurried = w.hurried || kill
		w.tell(Overruled{Status: 1, Why: "no", Kill: kill})
	},
	"a restart request": func(w *world) { w.askRestart() },
	"a failed write":    func(w *world) { w.tell(OutputFailed{[]error{syscall.EPIPE, errors.New("full")}[w.IntN(2)]}) },
	"a sick host":       func(w *world) { w.forAWhile(w.sick, w.anyHost()) },
	"a host that is down": func(w *world) {
		if host := w.anyHost(); !w.used[host] {
			w.forAWhile(w.unreachable, host)
		}
	},
	"other hosts": func(w *world) {
		if w.discovering {
			w.discover()
		}
	},
}

// mishaps befall a rank that is running.
var mishaps = map[string]func(w *world, p *process){
	"a crash": func(w *world, p *process) {
		w.exit(p, []int{1, 3, 130, 137, 143, 128 + int(syscall.SIGUSR2)}[w.IntN(6)], "ValueError")
		w.peersNotice(p)
	},
	"a lost peer":     func(w *world, p *process) { w.exit(p, 1, brokenLink) },
	"an early finish": func(w *world, p *process) { w.exit(p, 0) },
	"an abort": func(w *world, p *process) {
		if w.config.Elastic == nil {
			w.send(p.Slot.Host, RankAborted{ID: p.ID, At: w.now, Abort: outcome.Abort{Status: 9, Why: "aborted"}, Stderr: []string{"giving up"}})
		}
	},
	"a tool's end": func(w *world, p *process) {
		if w.config.Elastic == nil && w.run.undecided() {
			w.toolGivesUp(w.live(""), p.Slot.Host, w.IntN(2))
		}
	},
	"a failed service": func(w *world, p *process) {
		if w.config.Elastic == nil {
			w.send(p.Slot.Host, ServiceFailed{At: w.now, Service: outcome.Service{Name: "s", Host: p.Slot.Host, State: outcome.Failed, ExitCode: new(w.IntN(2))}})
		}
	},
	"a lost host": func(w *world, p *process) {
		if host := p.Slot.Host; !w.unreachable[host] {
			w.loseHost(host, w.oneIn(2))
			w.peersNotice(p)
			w.after(2*w.config.HostTimeout, func() { w.unreachable[host], w.silent[host] = false, false })
		}
	},
	"an agent's signal": func(w *world, p *process) { w.signalAgent(p.Slot.Host, syscall.SIGTERM) },
	"the scheduler's signal": func(w *world, _ *process) {
		sig := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM}[w.IntN(2)]
		for _, host := range w.config.Hosts {
			if len(w.live(host.Name)) > 0 {
				w.signalAgent(host.Name, sig)
			}
		}
	},
	"a stop that nobody ordered": func(w *world, p *process) {
		p.termed = w.now
		w.exit(p, 0)
	},
	"a hang": func(w *world, _ *process) {
		for _, p := range w.live("") {
			p.hangs = true
		}
	},
	"a stuck driver": func(w *world, p *process) {
		p.sticks = true
		w.askRestart()
	},
}

func (w *world) anyHost() string { return w.config.Hosts[w.IntN(len(w.config.Hosts))].Name }

func (w *world) forAWhile(state map[string]bool, host string) {
	state[host] = true
	w.after(w.upTo(chaosSpan), func() { state[host] = false })
}

// askRestart checks that a refusal changes nothing, and that a consent stops the ranks.
func (w *world) askRestart() {
	refusal, before := w.run.MayRestart(), w.run.State()
	w.tell(Tick{Active: true})
	if w.run.State() != before || (w.run.MayRestart() == nil) != (refusal == nil) {
		return // The time alone has moved the job on.
	}
	w.tell(RestartAsked{})
	switch stopped := before == Running && w.run.State() != Running; {
	case refusal == nil && w.warned:
		w.fault("a restart was allowed after the warning")
	case stopped != (refusal == nil):
		w.fault("a restart was answered with %v, and the job is %s", refusal, w.run.State())
	}
}

// signalAgent is a scheduler's signal to all that runs on a host. Its KILL follows.
func (w *world) signalAgent(host string, sig syscall.Signal) {
	w.send(host, AgentSignalled{outcome.AgentSignal{Host: host, Signal: sig.String(), Status: 128 + int(sig), Scheduled: true}})
	for _, p := range w.live(host) {
		if p.termed.IsZero() {
			p.termed = w.now
			w.after(p.saves, func() { w.exit(p, w.IntN(2)*(128+int(sig))) })
		}
		w.after(killWait, func() {
			p.unkillable = false
			w.exit(p, 137)
		})
	}
}

// peersNotice has an elastic job's other workers ask for a reset, and otherwise fail.
func (w *world) peersNotice(failed *process) {
	if w.config.Elastic == nil {
		w.losePeer(w.live(""), failed)
	} else {
		w.askForReset()
	}
}

func (w *world) askForReset() {
	for _, p := range w.live("") {
		w.after(w.upTo(time.Second), func() {
			if p.alive && p.termed.IsZero() && !p.dropped && !p.ready {
				p.ready = true
				w.send(p.Slot.Host, WorkerReady{gloo.WorkerOf(p.Slot)})
			}
		})
	}
}

func (w *world) discover() {
	hosts := slices.Clone(w.config.Hosts)
	w.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	w.tell(Discovered{Hosts: hosts[w.IntN(3):]})
}

// startLife has a rank start badly, or finish unless something else comes first.
func (w *world) startLife(p *process) {
	if w.oneIn(100) {
		p.alive = false
		w.send(p.Slot.Host, RankExited{ID: p.ID, At: w.now, Status: 1, Error: "no such program"})
		return
	}
	if w.config.Elastic != nil {
		w.send(p.Slot.Host, WorkerRegistered{gloo.WorkerOf(p.Slot), gloo.Service{Port: 1}})
	}
	var finish func()
	finish = func() {
		if p.alive && (p.ready || !p.termed.IsZero()) {
			w.after(w.work, finish)
		} else {
			w.exit(p, 0)
		}
	}
	w.after(w.work+w.upTo(w.work/4), finish)
}

// signalRanks has each rank save and exit, save and go on, die of the signal, or fail.
func (w *world) signalRanks(o SignalRanks) {
	w.warned = w.warned || o.Direct
	habit := w.IntN(5)
	if !w.chaotic && habit == 2 {
		habit = 0 // A plot's verdict allows for no failure.
	}
	for _, p := range w.live("") {
		if habit < 3 {
			w.after(w.upTo(2*time.Second), func() { w.exit(p, []int{0, 128 + int(o.Signal), 4 * w.IntN(2)}[habit]) })
		}
	}
}

// sometimes returns a value once in so many times, and otherwise its type's zero.
func sometimes[T any](w *world, n int, value T) (zero T) {
	if w.oneIn(n) {
		return value
	}
	return zero
}

func (w *world) castChaos() (due *[]string) {
	c := &w.config
	w.chaotic, w.work, w.begun = true, time.Millisecond+w.upTo(chaosSpan), func(int) {}
	c.Hosts = c.Hosts[:len(c.Hosts)-w.IntN(7)] // There may be no spare.
	c.MaxRestarts, c.HasFallback = w.IntN(3), w.oneIn(3)
	c.Timeout, c.StallTimeout = sometimes(w, 4, 1+w.upTo(2*chaosSpan)), sometimes(w, 3, 5*time.Second)
	c.Signals.AtLimit = sometimes(w, 3, syscall.SIGUSR2)
	if w.oneIn(2) {
		c.Warning = Warning{Signal: syscall.SIGUSR1, Lead: 1 + w.upTo(chaosSpan), Requeues: w.IntN(2), MaxRequeues: w.IntN(3)}
		c.Warning.End = sometimes(w, 1+w.IntN(2), epoch.Add(c.Warning.Lead+w.upTo(chaosSpan)))
	}
	if w.oneIn(3) {
		cooldown := sometimes(w, 2, 5*time.Second)
		c.Elastic = &gloo.Rules{StartProc: c.NumProc, MinProc: 1 + w.IntN(2), MaxProc: sometimes(w, 2, c.NumProc), Timeout: 10 * time.Second,
			ResetLimit: sometimes(w, 3, new(1)), CooldownMin: cooldown, CooldownMax: 2 * cooldown, Seed: w.Uint64()}
		c.Discovers = w.oneIn(2)
	} else {
		c.ShrinkTo, c.Apart = sometimes(w, 2, 1+w.IntN(c.NumProc)), sometimes(w, 3, 2)
		c.Hosts = append(c.Hosts, []hostfile.Host{{Name: "s0", Slots: 3}, {Name: "s1", Slots: 3}}[:c.Apart]...)
	}
	if w.oneIn(4) {
		w.sick[w.anyHost()] = true
	}
	for range w.IntN(6) {
		w.after(w.upTo(chaosSpan), w.disturb)
	}
	return nil
}

func (w *world) disturb() {
	ranks := slices.DeleteFunc(w.live(""), func(p *process) bool { return p.dropped || p.Attempt != w.attempt })
	if len(ranks) > 0 && w.open && !w.clearing && !w.oneIn(3) {
		name := w.nameFrom(maps.Keys(mishaps))
		w.history = append(w.history, entry{w.now, name})
		mishaps[name](w, w.pick(ranks))
	} else {
		name := w.nameFrom(maps.Keys(disturbances))
		w.history = append(w.history, entry{w.now, name})
		disturbances[name](w)
	}
}
