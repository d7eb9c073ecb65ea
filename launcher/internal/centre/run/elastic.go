package run

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// KeptRanks bounds the ranks that an elastic attempt remembers once they have ended.
const KeptRanks = 256

// elastic is the policy of a job whose ranks come and go. A gloo.Membership makes
// the choices, and a failure ends the attempt only if that says so.
type elastic struct {
	run        *Run
	membership *gloo.Membership
	// members are the hosts that can take workers. Those on their way are in joining,
	// with the ticket that their answer will have.
	members    map[string]bool
	joining    map[string]int
	lastTicket int
	workers    map[gloo.Worker]*rank
	// failures are those of the current round.
	failures []outcome.Fact
	// signalled has the signals to members' agents that may be the scheduler's, by host.
	// Whether it is ending the whole job shows only once the other hosts have had theirs.
	signalled map[string]outcome.Fact
	// complaints holds the last reason why each host could not join.
	complaints map[string]string
	// unsuited has the hosts whose last answer was that the job cannot run there.
	unsuited map[string]bool
	// discovered is set once the hosts are known, and listed has the latest of them.
	discovered bool
	listed     []hostfile.Host
}

func (e *elastic) begin() {
	config := e.run.config
	*e = elastic{run: e.run, lastTicket: e.lastTicket, membership: gloo.NewMembership(*config.Elastic), discovered: !config.Discovers,
		members: map[string]bool{}, joining: map[string]int{}, workers: map[gloo.Worker]*rank{}, complaints: map[string]string{},
		signalled: map[string]outcome.Fact{}, unsuited: map[string]bool{}, listed: config.Hosts}
	if config.Discovers {
		e.run.order(Discover{})
	} else {
		e.membership.Discovered(config.Hosts)
	}
}

func (e *elastic) step(in Input) {
	switch in := in.(type) {
	case RankStarted:
		return // it changes nothing, and there may be thousands
	case Tick:
		for _, host := range slices.Sorted(maps.Keys(e.signalled)) {
			if fact := e.signalled[host]; e.run.now.Sub(fact.At) >= proctree.SchedulerLag {
				e.remove(host, fact)
			}
		}
	case Discovered:
		e.discovered, e.listed = true, in.Hosts
		e.membership.Discovered(in.Hosts)
	case Joined:
		e.joined(in)
	case WorkerReady:
		e.membership.Ready(e.run.now, in.Worker)
	case WorkerRegistered:
		e.membership.Registered(in.Worker, in.Service)
	}
	// The membership decides nothing while it has yet to hear of a host that is leaving.
	if e.discovered && !e.run.attempt.fresh && len(e.signalled) == 0 {
		e.follow(e.membership.Step(e.run.now))
	}
}

func (e *elastic) joined(in Joined) {
	if e.joining[in.Host] != in.Ticket {
		return
	}
	delete(e.joining, in.Host)
	e.unsuited[in.Host] = in.JobAtFault
	switch {
	case in.Why == "":
		e.members[in.Host] = true
		delete(e.complaints, in.Host)
		e.membership.Joined(in.Host)
	case in.JobAtFault && e.run.state == Starting && !e.mayStart():
		e.run.decide(outcome.NotStarted, 1, in.Why) // waiting would not bring a missing program
	default:
		if e.complaints[in.Host] != in.Why {
			e.complaints[in.Host] = in.Why
			e.run.say(zerolog.WarnLevel, "a host cannot join, and will be tried again: %s", strings.TrimSpace(in.Why))
		}
		e.disconnect(in.Host)
		e.membership.Lost(e.run.now, in.Host, "cannot join")
	}
}

// mayStart reports whether the listed hosts have enough slots without the unsuited ones.
func (e *elastic) mayStart() bool {
	suited := slices.DeleteFunc(slices.Clone(e.listed), func(h hostfile.Host) bool { return e.unsuited[h.Name] })
	return size(suited) >= e.run.config.Elastic.StartProc
}

func (e *elastic) exited(k *rank, fact *outcome.Fact) {
	id := gloo.WorkerOf(k.source.Slot)
	if e.workers[id] != k || !e.run.undecided() {
		return
	}
	delete(e.workers, id)
	if _, leaving := e.signalled[id.Host]; leaving && k.record.State != outcome.Finished {
		return // The membership hears of its host instead.
	}
	why := ""
	if k.record.State != outcome.Finished {
		why = k.record.Exited()
	}
	if fact != nil {
		if unstarted, ok := fact.What.(*outcome.Decision); ok {
			why = "was not started: " + unstarted.Message
		}
	}
	if !e.membership.Exited(e.run.now, id, why) {
		k.record.State = outcome.Stopped // a dismissed worker exits with an error
	} else if fact != nil {
		e.failures = append(e.failures, *fact)
	}
}

func (e *elastic) lost(host string, fact outcome.Fact) {
	signal, _ := fact.What.(outcome.AgentSignal)
	if !signal.Scheduled || !e.members[host] {
		e.remove(host, fact)
		return
	}
	if _, known := e.signalled[host]; !known {
		e.signalled[host] = fact
	}
	if len(e.signalled) == len(e.members) {
		signal.Everywhere = true
		e.run.note(outcome.Fact{At: fact.At, What: signal})
	}
}

// remove takes a host out of the job.
func (e *elastic) remove(host string, fact outcome.Fact) {
	why := ""
	switch what := fact.What.(type) {
	case outcome.Loss:
		why = what.Why
	case outcome.AgentSignal:
		why = what.Why()
	}
	switch {
	case !e.run.undecided():
	case e.joining[host] != 0:
		e.joined(Joined{Host: host, Ticket: e.joining[host], Why: host + " " + why})
	case e.members[host]:
		e.disconnect(host)
		if e.membership.Lost(e.run.now, host, why) {
			e.failures = append(e.failures, outcome.Fact{At: fact.At, What: outcome.Loss{Host: host, Why: why}})
		}
	}
}

// replace does nothing, as each attempt finds out for itself which hosts work.
func (e *elastic) replace([]string) change { return change{} }

func (e *elastic) spares() (standby, awaited []hostfile.Host) { return nil, nil }
func (e *elastic) checked(HostChecked)                        {}

func (e *elastic) disconnect(host string) {
	delete(e.joining, host)
	delete(e.members, host)
	delete(e.signalled, host)
	maps.DeleteFunc(e.workers, func(id gloo.Worker, _ *rank) bool { return id.Host == host })
	e.run.giveUpOn(host, outcome.Stopped)
	e.run.order(Drop{Host: host, Grace: e.run.config.Grace})
}

// follow turns the membership's orders into the run's.
func (e *elastic) follow(orders gloo.Orders) {
	r := e.run
	for _, warning := range orders.Warnings {
		r.say(zerolog.WarnLevel, "%s", warning)
	}
	for _, note := range orders.Notes {
		r.say(zerolog.InfoLevel, "%s", note)
	}
	for _, host := range orders.Disconnect {
		e.disconnect(host)
	}
	for _, host := range orders.Connect {
		e.lastTicket++
		e.joining[host.Name] = e.lastTicket
		r.order(Join{Host: host, Ticket: e.lastTicket})
	}
	stop := StopRanks{Grace: r.config.Grace}
	for _, id := range orders.Stop {
		if k := e.workers[id]; k != nil {
			stop.IDs = append(stop.IDs, k.source.ID)
		}
	}
	slices.Sort(stop.IDs)
	if len(stop.IDs) > 0 {
		r.order(stop)
	}
	for _, id := range orders.Dismiss {
		r.order(DismissWorker{id})
	}
	if orders.Round != nil {
		e.beginRound(orders.Round)
	}
	if orders.Notice != nil {
		r.order(Notify{*orders.Notice})
	}
	if orders.End != nil {
		e.end(*orders.End)
	}
}

func (e *elastic) beginRound(round *gloo.Round) {
	e.failures = nil
	e.forgetOldRanks()
	regroup := Regroup{Slots: round.Slots}
	for _, slot := range round.Keep {
		k := e.workers[gloo.WorkerOf(slot)]
		k.record.Rank = slot.Rank
		regroup.Keep = append(regroup.Keep, Kept{k.source.ID, slot})
	}
	e.run.order(regroup)
	for _, k := range e.run.startRanks(round.Slots, round.Start) {
		e.workers[gloo.WorkerOf(k.source.Slot)] = k
	}
}

// forgetOldRanks keeps a job that runs for days from growing.
func (e *elastic) forgetOldRanks() {
	a, old := e.run.attempt, map[*outcome.Rank]bool{}
	ended := slices.DeleteFunc(slices.Collect(maps.Values(a.ranks)), func(k *rank) bool { return a.live[k.source.ID] != nil })
	slices.SortFunc(ended, func(a, b *rank) int { return cmp.Compare(a.source.ID, b.source.ID) })
	for _, k := range ended[:max(0, len(ended)-KeptRanks)] {
		old[k.record] = true
		delete(a.ranks, k.source.ID)
	}
	a.record.Ranks = slices.DeleteFunc(a.record.Ranks, func(record *outcome.Rank) bool { return old[record] })
}

func (e *elastic) end(end gloo.End) {
	r := e.run
	r.attempt.over = true
	if end.ByFailure && len(e.failures) > 0 {
		r.say(zerolog.ErrorLevel, "%s", end.Why)
		for _, fact := range e.failures {
			r.note(fact)
		}
	} else if end.Why != "" {
		r.decide(outcome.ElasticFailed, 1, end.Why)
	}
}
