package run

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// This file records what happens to an attempt's ranks and hosts.

// attempt is what is known of one start of the ranks.
type attempt struct {
	record outcome.Attempt
	facts  []outcome.Fact
	// fresh says that a fact has come which may change the blame.
	fresh bool
	// ranks are those of record, and live the ones that are awaited, by id.
	ranks, live map[int]*rank
	// lost names the hosts that should not be used again.
	lost []string
	// stuck says that some rank has outlived its KILL.
	stuck bool
	// overdue is the time-out that ended it, if one did.
	overdue *outcome.Decision
	// examining is set once Failing has asked what the survivors are doing, and examined
	// once it knows. Of those, the unwinding ones may yet end by themselves.
	examining, examined bool
	unwinding           map[int]bool
	// over says that the policy has nothing more to run.
	over bool
	// stopped says that all its ranks have been told to stop.
	stopped bool
	// graceEnds is when they are then killed. With killWithheld that takes another order.
	graceEnds    time.Time
	killWithheld bool
	// schedulerSaid is as in Cleared.
	schedulerSaid string
	// toolFailed says that its mpirun could not start, and restart that the user
	// asked for another attempt.
	toolFailed, restart bool
	// unhealthy says that the lost hosts failed the health check, and cutOff the network test.
	unhealthy, cutOff bool
}

type rank struct {
	source *event.Source
	record *outcome.Rank
	// announced is set once the readers have been told of its start.
	announced bool
}

func (r *Run) beginAttempt(number int) {
	asked := r.attempt != nil && r.attempt.restart
	r.attempt = &attempt{record: outcome.Attempt{Number: number, Started: r.now}, ranks: map[int]*rank{}, live: map[int]*rank{}}
	r.enter(Starting)
	r.order(Open{Attempt: number, Fallback: r.fallback, Asked: asked})
	r.policy.begin()
}

// notePhase records the milestones that entering a state passes.
func (r *Run) notePhase() {
	phases := &r.attempt.record.Phases
	switch r.state {
	case Running:
		phases.Running, phases.Ending = cmp.Or(phases.Running, r.now), time.Time{}
	case Failing, Examining, Stopping:
		phases.Ending = cmp.Or(phases.Ending, r.now)
	case Clearing:
		phases.Ending, phases.Clearing = cmp.Or(phases.Ending, r.now), r.now
	}
}

func (r *Run) note(fact outcome.Fact) {
	r.attempt.facts, r.attempt.fresh = append(r.attempt.facts, fact), true
}

// noteOf notes a rank's own failure. Thousands of ranks may lose a peer together, and
// one more of those cannot change the blame.
func (r *Run) noteOf(rank *outcome.Rank, fact outcome.Fact) {
	fresh := r.attempt.fresh
	r.note(fact)
	if r.state == Failing && rank.Victim() {
		r.attempt.fresh = fresh
	}
}

func (r *Run) decide(kind outcome.Kind, status int, message string) *outcome.Decision {
	d := &outcome.Decision{Kind: kind, Status: status, Message: message}
	r.note(outcome.Fact{At: r.now, What: d})
	return d
}

func (r *Run) blame() *outcome.Ending { return outcome.Blame(r.attempt.facts, r.attempt.record.Ranks) }

// notPrepared is ignored once the attempt is ending, as the error only echoes that.
func (r *Run) notPrepared(in NotPrepared) {
	if r.state == Starting {
		r.attempt.lost, r.attempt.toolFailed = append(r.attempt.lost, in.Unreachable...), in.ToolFailed
		r.attempt.unhealthy, r.attempt.cutOff = in.Unhealthy, in.CutOff
		r.decide(outcome.NotStarted, 1, in.Why)
	}
}

// startRanks starts the fresh ones among all of a job's slots.
func (r *Run) startRanks(all, fresh []hostfile.Slot) []*rank {
	a, order := r.attempt, StartRanks{Slots: all}
	if r.state == Starting {
		r.silence = 0
		r.enter(Running)
	}
	started := make([]*rank, len(fresh))
	for i, slot := range fresh {
		r.lastID++
		k := &rank{
			source: &event.Source{ID: r.lastID, Attempt: a.record.Number, Slot: slot},
			record: &outcome.Rank{Rank: slot.Rank, LocalRank: slot.LocalRank, Host: slot.Host, State: outcome.Running, Started: r.now},
		}
		a.ranks[r.lastID], a.live[r.lastID], started[i] = k, k, k
		a.record.Ranks, order.Ranks = append(a.record.Ranks, k.record), append(order.Ranks, k.source)
		r.publish(event.RankStarting{Source: k.source})
	}
	order.Spares, _ = r.policy.spares()
	r.order(order)
	return started
}

func (r *Run) rankStarted(in RankStarted) {
	if k := r.attempt.live[in.ID]; k != nil && !k.announced {
		k.announced = true
		r.publish(event.RankStarted{Source: k.source, PID: in.PID})
	}
}

func (r *Run) rankExited(in RankExited) {
	k := r.attempt.live[in.ID]
	if k == nil {
		return
	}
	if in.Error == "" {
		r.rankStarted(RankStarted{ID: in.ID, PID: in.PID})
	}
	record := k.record
	record.ExitCode, record.Ended, record.PeakMemory, record.OutOfMemory = &in.Status, in.At, in.PeakMemory, in.OutOfMemory
	if in.Signal != "" {
		record.Signal = &in.Signal
	}
	var fact *outcome.Fact
	switch {
	case in.Stopped:
		record.State = outcome.Stopped
	case in.Status == 0:
		record.State = outcome.Finished
	case in.Error != "":
		record.State = outcome.Failed
		fact = &outcome.Fact{At: in.At, What: &outcome.Decision{Kind: outcome.NotStarted, Status: 1, Message: record.Host + ": " + in.Error}}
	default:
		record.State, record.Words = outcome.Failed, outcome.ReadStreams(in.Stderr, in.Stdout)
		record.Words.LostPeer = record.Words.LostPeer || in.Victim
		fact = &outcome.Fact{At: in.At, What: outcome.Exit{Rank: record, Abandoned: in.Abandoned}}
		r.diedOf(in.Status)
	}
	delete(r.attempt.live, in.ID)
	delete(r.attempt.unwinding, in.ID)
	r.policy.exited(k, fact)
	r.publish(event.RankEnded{Source: k.source, Rank: *record})
}

// rankAborted ignores an abort once gorun has begun to stop the ranks, and one
// from a rank whose own exit status says more.
func (r *Run) rankAborted(in RankAborted) {
	k := r.attempt.ranks[in.ID]
	if k == nil || k.record.State != outcome.Running && k.record.State != outcome.Finished {
		return
	}
	if !r.undecided() && (r.state != Clearing || len(r.attempt.facts) > 0 || r.attempt.restart) {
		return
	}
	k.record.Words, in.Abort.Rank = outcome.ReadStreams(in.Stderr, in.Stdout), k.record
	r.noteOf(k.record, outcome.Fact{At: in.At, What: in.Abort})
	if r.attempt.live[in.ID] != nil {
		r.order(StopRanks{IDs: []int{in.ID}, Grace: r.config.Grace}) // MPI_Abort may return
	}
}

func (r *Run) standInKilled(in StandInKilled) {
	if k := r.attempt.live[in.ID]; k != nil && r.undecided() {
		r.note(outcome.Fact{At: in.At, What: outcome.StandInKilled{Rank: k.record}})
	}
}

// toolExited leaves a tool that fails to start the ranks to NotPrepared.
func (r *Run) toolExited(in ToolExited) {
	a := r.attempt
	if len(a.ranks) > 0 && !a.restart && (in.Exit.Status != 0 || len(a.live) > 0) {
		r.note(outcome.Fact{At: in.At, What: in.Exit})
	}
}

// serviceFailed takes a late report only where it may explain another failure. Once the ranks
// have succeeded or been told to stop, a service may well end with them.
func (r *Run) serviceFailed(in ServiceFailed) {
	at := cmp.Or(in.At, r.now)
	if r.undecided() || at.Before(r.entered) && r.blame() != nil {
		r.note(outcome.Fact{At: at, What: &in.Service})
	}
}

func (r *Run) hostGone(loss outcome.Loss) {
	if r.state == Closing {
		return
	}
	loss.Finished = r.finished(loss.Host)
	r.giveUpOn(loss.Host, outcome.Lost)
	r.policy.lost(loss.Host, outcome.Fact{At: r.now, What: loss})
}

func (r *Run) agentSignalled(signal outcome.AgentSignal) {
	if r.state != Closing {
		signal.Finished = r.finished(signal.Host)
		r.policy.lost(signal.Host, outcome.Fact{At: r.now, What: signal})
	}
}

// finished reports whether a host had ranks, all of which have succeeded. One that is set
// apart is needed until every rank has.
func (r *Run) finished(host string) (had bool) {
	if a := r.attempt; r.config.Apart > 0 && a.over && !a.restart && r.blame() == nil {
		return true
	}
	for _, record := range r.attempt.record.Ranks {
		if record.Host == host {
			if record.State != outcome.Finished {
				return false
			}
			had = true
		}
	}
	return had
}

// giveUpOn stops waiting for the ranks of a host, or for "" of all hosts.
func (r *Run) giveUpOn(host string, state outcome.State) {
	for _, k := range r.liveRanks(host) {
		k.record.State = state
		if state != outcome.Running {
			k.record.Ended = r.now
		}
		delete(r.attempt.live, k.source.ID)
		r.publish(event.RankEnded{Source: k.source, Rank: *k.record})
	}
}

// liveRanks returns those of a host, or for "" of all hosts, oldest first.
func (r *Run) liveRanks(host string) (ranks []*rank) {
	for k := range maps.Values(r.attempt.live) {
		if host == "" || k.record.Host == host {
			ranks = append(ranks, k)
		}
	}
	slices.SortFunc(ranks, func(a, b *rank) int { return a.source.ID - b.source.ID })
	return ranks
}

// Waiting names the ranks that have been told to stop and have not, or is empty.
func (r *Run) Waiting() string {
	if r.state != Stopping {
		return ""
	}
	return r.whereLive() + " to stop"
}

func (r *Run) whereLive() string {
	var records []*outcome.Rank
	for _, k := range r.liveRanks("") {
		records = append(records, k.record)
	}
	return outcome.Where(records)
}

// abandonRanks gives up on ranks that have outlived their KILL, and on their hosts,
// where another generation would run beside them.
func (r *Run) abandonRanks() {
	r.say(zerolog.WarnLevel, "%s did not confirm that they had ended; a process that survives KILL is usually stuck in a driver or a file system", r.whereLive())
	var hosts []string
	for _, k := range r.liveRanks("") {
		if !slices.Contains(hosts, k.record.Host) {
			hosts = append(hosts, k.record.Host)
		}
	}
	r.attempt.lost, r.attempt.stuck = append(r.attempt.lost, hosts...), true
	r.config.Hosts = slices.DeleteFunc(slices.Clone(r.config.Hosts), func(h hostfile.Host) bool { return slices.Contains(hosts, h.Name) })
	r.order(HangUp{Hosts: hosts})
	r.giveUpOn("", outcome.Running)
}
