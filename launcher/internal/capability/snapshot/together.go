package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
)

// This file finds the files that ranks are to start from: those of the last attempt, of the run
// before a requeue, or of the job that --resume-from names.

// lostPatience is how long a restart tries to log in to a host that was lost, for its files.
const lostPatience = 5 * time.Second

// hostsTried is how many of the hosts that share a snapshot are asked for it.
const hostsTried = 3

// together is a cluster.Hook's Assembled.
func (c *copies) together(ctx context.Context, members []*fleet.Member) error {
	c.gathering.Lock()
	defer c.gathering.Unlock()
	defer c.Fleet.Await(c.snapshot.Gathering)()
	targets := c.replicasOf(members)
	if len(targets) == 0 {
		return nil
	}
	if c.config.SetsUp {
		if err := forAll(targets, func(r *replica) error {
			_, err := r.call(ctx, Request{SetUp: true})
			if errors.Is(err, fleet.ErrGone) {
				return fleet.Problems{fleet.Unreached(r.name(), err)}
			} else if err != nil && ctx.Err() == nil {
				c.Fleet.Log.Warn().Msgf("%s: what the set-up wrote will count as the ranks': %v", r.name(), err)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	attempt := c.attempt.Load()
	if c.Plan.Elastic != nil && c.gathered == attempt {
		return c.admit(ctx, targets[0])
	}
	c.stopWatching()
	if err := c.startFrom(ctx, targets); err != nil {
		if _, ofHost := errors.AsType[fleet.Problems](err); !ofHost && c.Plan.Elastic != nil {
			return fleet.Problems{{Host: members[0].Name, What: err.Error(), OfJob: true}}
		}
		return err
	}
	if !c.hasRun() {
		// No other job's snapshot is needed from here on. What is removed now does not delay the job's end.
		for _, r := range targets {
			go func() { _, _ = r.call(c.snapshot.copying, Request{Prune: true}) }() // End asks again.
		}
	}
	c.gathered = attempt
	c.setGroups(targets)
	if err := c.record(ctx, targets); err != nil {
		return err
	}
	c.seen = &sightings{by: map[string]sighting{}}
	if len(targets) > 1 && c.Plan.MaxRestarts > 0 {
		var watching context.Context
		watching, c.stopWatching = context.WithCancel(c.snapshot.copying)
		go c.seen.watch(watching, targets)
	}
	return nil
}

// replicasOf returns the replicas of the members.
func (c *copies) replicasOf(members []*fleet.Member) (targets []*replica) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rank := 0
	for _, m := range members {
		token := c.holders[m.Name].Token
		r := withToken(targets, token)
		if r == nil {
			r = &replica{Group: Group{Token: token, FirstRank: rank}, call: c.snapshot.within(10, CallTo(m.Host))}
			targets = append(targets, r)
		}
		r.Hosts, rank = append(r.Hosts, m.Target), rank+max(m.Target.Slots, 1)
	}
	return targets
}

func withToken(replicas []*replica, token string) *replica {
	if i := slices.IndexFunc(replicas, func(r *replica) bool { return r.Token == token }); i >= 0 {
		return replicas[i]
	}
	return nil
}

// startFrom gives the targets the files of whichever ranks came before theirs.
func (c *copies) startFrom(ctx context.Context, targets []*replica) error {
	from := &c.ledger
	if len(from.Groups) == 0 {
		var err error
		from, err = c.findEarlier(ctx, targets)
		if from == nil || err != nil {
			return err
		}
	}
	if !exists(from.Carried) {
		from.Carried = "" // It is on another machine, or the user has removed it.
	}
	c.mayHaveFiles.Store(true)
	err := c.takeFiles(ctx, from, targets)
	// A run that was cut short has carried nothing off its hosts, but the one before it may have.
	if older, ok := readLedger(filepath.Join(c.config.carryDir(from.ID), ledgerName)); ok && errors.Is(err, errUnsafe) && !c.hasRun() {
		text := fmt.Sprintf("the last files of job %s cannot be had; all ranks start from those that it had at requeue %d", from.ID, older.Batch.Run+1)
		c.warnOfLoss(text)
		return c.takeFiles(ctx, &older, targets)
	}
	return err
}

// errUnsafe matches the refusal to start ranks without a host's files.
var errUnsafe = errors.New("--sync starts no rank")

func (c *copies) takeFiles(ctx context.Context, from *Ledger, targets []*replica) error {
	own := from.ID == c.ledger.ID
	if own && from.Carried == "" && len(from.Groups) == 1 && len(targets) == 1 && from.Groups[0].Token == targets[0].Token {
		return nil
	}
	if err := forAll(targets, func(r *replica) error { return c.listAll(ctx, r) }); err != nil {
		return err
	}
	sources := make([]*replica, len(from.Groups))
	for i, group := range from.Groups {
		sources[i] = &replica{Group: group}
		if in := withToken(targets, group.Token); in != nil && from.Carried == "" {
			sources[i] = in
		}
	}
	if err := forAll(sources, func(r *replica) error { return c.reachSource(ctx, from, r, targets) }); err != nil {
		return err
	}
	assignHeirs(sources, targets)
	found := slices.DeleteFunc(slices.Clone(sources), func(r *replica) bool { return r.call == nil })
	if err := c.judge(from, sources, found); err != nil {
		return fmt.Errorf("%w: %w\n  Once the hosts can be reached, --resume-from %s goes on from the files that they have kept"+
			"\n  If a host is gone for good, gorun job fetch %[3]s . brings what is left: copy a whole checkpoint from that to your directory, and start anew",
			errUnsafe, err, from.ID)
	}
	if !own {
		c.preferEdits(from, found)
	}
	for _, t := range targets {
		if i := slices.IndexFunc(sources, func(r *replica) bool { return r == t || r == t.heirOf }); i >= 0 {
			t.Writes = from.Groups[i].Writes || sources[i].writesOwnFiles(found)
		}
	}
	return c.snapshot.gather(ctx, found, targets)
}

func (c *copies) listAll(ctx context.Context, r *replica) error {
	unreadable, err := r.list(ctx, List{})
	if errors.Is(err, fleet.ErrGone) {
		return fleet.Problems{fleet.Unreached(r.name(), err)}
	} else if err != nil {
		return r.unreadable(err)
	}
	if unreadable != nil {
		c.Fleet.Log.Warn().Msgf("%s: no other host gets what is in %s, which cannot be listed", r.name(), some(unreadable))
	}
	return nil
}

// reachSource finds and lists a source's files. It leaves the call nil if they cannot be had.
func (c *copies) reachSource(ctx context.Context, from *Ledger, r *replica, targets []*replica) error {
	if r.call != nil {
		return nil
	}
	if from.Carried != "" {
		r.call = inDirectory(hostDir(from.Carried, r.name()))
		err := c.listAll(ctx, r)
		r.altered = r.Altered
		return err
	}
	ways := []Call{}
	for _, t := range targets {
		ways = append(ways, t.call) // Any host may share the store.
	}
	r.call = findSnapshot(ctx, from, r.Group, append(ways, c.snapshot.within(10, onThisMachine(c.config.Environ))))
	for _, host := range r.Hosts[:min(len(r.Hosts), hostsTried)] {
		if r.call == nil {
			r.call = findSnapshot(ctx, from, r.Group, c.logIn(ctx, host))
		}
	}
	if r.call == nil && !c.hasRun() {
		c.fromRemains(ctx, from, r)
	}
	if r.call == nil {
		return context.Cause(ctx)
	}
	return c.listAll(ctx, r)
}

// logIn returns the way to a host that is not in the attempt, if it can be reached.
func (c *copies) logIn(ctx context.Context, host hostfile.Host) []Call {
	limit := c.Plan.StartTimeout
	c.mu.Lock()
	if h := c.holders[host.Name].Host; h != nil && h.IsGone() && !h.InStep {
		limit = min(limit, lostPatience)
	}
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	how := *c.Plan
	if !slices.ContainsFunc(how.Hosts, func(h hostfile.Host) bool { return h.Name == host.Name }) {
		how.Scheduler = nil // It starts nothing outside the allocation.
	}
	members, err := c.Fleet.Ready(ctx, fleet.Want{Plan: &how, Hosts: []hostfile.Host{host}, KeepGoing: true, Quiet: true})
	if members[0].Host == nil {
		c.Fleet.Log.Debug().Msgf("cannot get the files of %s: %v", host.Name, err)
		return nil
	}
	return []Call{c.snapshot.within(10, CallTo(members[0].Host))}
}

func onThisMachine(environ []string) Call {
	host := NewHost(environ, nil)
	return func(_ context.Context, r Request) (Reply, error) { return host.Answer(r) }
}

// findSnapshot returns a way to read a group's snapshot through the first host that has it, or nil.
func findSnapshot(ctx context.Context, l *Ledger, group Group, hosts []Call) Call {
	for _, host := range hosts {
		call := aboutJob(l, host)
		if reply, err := call(ctx, Request{}); err == nil && reply.Place.Token == group.Token {
			return call
		}
	}
	return nil
}

// aboutJob returns a Call whose requests concern a ledger's job.
func aboutJob(l *Ledger, host Call) Call {
	return func(ctx context.Context, r Request) (Reply, error) {
		r.OfJob = &Open{ID: l.ID, Under: l.Under}
		return host(ctx, r)
	}
}

// judge says what follows from the sources that were not found, and fails unless that is safe.
func (c *copies) judge(from *Ledger, sources, found []*replica) error {
	for _, r := range sources {
		if replaced, err := r.judgeRemains(found); err != nil {
			return err
		} else if replaced != nil {
			c.warnOfLoss(fmt.Sprintf("the files of %s cannot be had; all ranks start from the other hosts' versions of %s", r.names(), some(replaced)))
		}
	}
	if !c.hasRun() && !slices.ContainsFunc(found, func(r *replica) bool { return len(r.outputs) > 0 }) {
		if len(found) < len(sources) {
			return fmt.Errorf("the files of job %s are neither on a host that can be reached nor in %s", from.ID, c.config.FetchDir)
		} else if from.ID != c.ledger.ID {
			c.Fleet.Log.Warn().Msgf("the ranks of job %s wrote nothing, so there is nothing to resume from", from.ID)
		}
	}
	for _, r := range sources {
		if r.call != nil {
			continue
		}
		text, err := c.seen.judgeLoss(r, found)
		if err != nil && c.Plan.Elastic == nil {
			return err
		} else if err != nil {
			text = fmt.Sprintf("the files of %s cannot be had; the ranks start from the other hosts'", r.names())
		}
		c.warnOfLoss(text)
	}
	return nil
}

// hasRun reports whether this launcher has started ranks.
func (c *copies) hasRun() bool { return c.gathered != 0 }

// preferEdits keeps an earlier job's files from replacing those that the user has edited since.
func (c *copies) preferEdits(from *Ledger, sources []*replica) {
	var edited []string
	for _, e := range c.snapshot.files().entries {
		if e.Mode.IsRegular() && e.Time > from.Started.UnixNano() && !from.Started.IsZero() &&
			slices.ContainsFunc(sources, func(r *replica) bool { return r.has(e.Path) != nil }) {
			edited = append(edited, e.Path)
			for _, r := range sources {
				delete(r.outputs, e.Path)
			}
		}
	}
	if edited != nil {
		c.Fleet.Log.Warn().Msgf("you have changed %s since job %s started, so the ranks get yours, and not what that job's wrote", some(edited), from.ID)
	}
}

// findEarlier returns the job whose files the first ranks start from, or nil. The hosts may know
// of one that this machine does not.
func (c *copies) findEarlier(ctx context.Context, targets []*replica) (*Ledger, error) {
	config := c.config
	if config.Batch.Run == 0 && config.ResumeFrom == "" {
		return nil, nil
	}
	known := Ledgers(config.Environ, config.Under, config.FetchDir)
	answers := make([]Reply, len(targets))
	_ = forAll(targets, func(r *replica) error {
		answers[slices.Index(targets, r)], _ = r.call(ctx, Request{Ledgers: &config.Under}) // A host that fails does so again.
		return nil
	})
	for _, reply := range answers {
		known = append(known, slices.DeleteFunc(reply.Ledgers, func(l Ledger) bool { return !l.valid() })...)
	}
	known = latestOfEach(known)
	if l := config.beforeRequeue(known); l != nil {
		return l, nil
	}
	if config.ResumeFrom == "" {
		c.Fleet.Log.Warn().Msgf("the job was requeued, but neither its hosts nor %s have files of an earlier run, so the ranks start with none", config.FetchDir)
		return nil, nil
	}
	word := config.ResumeFrom
	if word == "latest" {
		i := slices.IndexFunc(known, func(l Ledger) bool { return l.ID != c.ledger.ID && config.isOrigin(l.Dir) })
		if i < 0 {
			return nil, fmt.Errorf("--resume-from latest: no job with --sync has started its ranks from %s", config.origin())
		}
		l := &known[i]
		c.Fleet.Log.Info().Msgf("--resume-from latest is job %s, which started at %s", strings.TrimSpace(l.ID+" "+l.Name), l.Started.Local().Format(time.DateTime))
		return l, nil
	}
	if i := slices.IndexFunc(known, func(l Ledger) bool { return l.Is(word) }); i >= 0 {
		return &known[i], nil
	}
	return c.withoutLedger(ctx, word, targets)
}

// withoutLedger makes a ledger for a job of which only snapshots are left.
func (c *copies) withoutLedger(ctx context.Context, id string, targets []*replica) (*Ledger, error) {
	l := &Ledger{ID: id, Under: c.config.Under}
	for _, t := range targets {
		if reply, err := aboutJob(l, t.call)(ctx, Request{}); err == nil {
			l.Groups = append(l.Groups, Group{Hosts: t.Hosts, Token: reply.Place.Token})
		}
	}
	if dir := filepath.Join(c.config.FetchDir, id); l.Groups == nil && isName(id) && exists(dir) {
		return nil, fmt.Errorf("--resume-from: nothing shows that %s has all that the job's hosts ended with\n"+
			"  Copy a whole checkpoint from there to your directory, and start without --resume-from", dir)
	}
	if l.Groups == nil {
		return nil, fmt.Errorf("--resume-from: neither this machine, the hosts nor %s have files of a job %q", c.config.FetchDir, id)
	}
	return l, nil
}

// admit gives a host that joins an elastic job what the others have. Their ranks may be writing,
// and Horovod hands a newcomer its state, so the job does not depend on the result.
func (c *copies) admit(ctx context.Context, newcomer *replica) error {
	var sources []*replica
	for _, group := range c.ledger.Groups {
		if group.Token == newcomer.Token {
			return nil
		}
		c.mu.Lock()
		if h := c.holders[group.name()].Host; h != nil && h.Answers() {
			sources = append(sources, &replica{Group: group, call: c.snapshot.within(10, CallTo(h))})
		}
		c.mu.Unlock()
	}
	all := append(slices.Clone(sources), newcomer)
	if !c.mayHaveFiles.Load() {
		sources = nil
	}
	var err error
	if sources != nil {
		err = forAll(all, func(r *replica) error { return c.listAll(ctx, r) })
	}
	if err == nil && sources != nil {
		// After a restart, a host keeps its own files although it was not the first to be ready.
		newcomer.ran = newcomer.ran && c.attempt.Load() == 1
		err = c.snapshot.gather(ctx, sources, []*replica{newcomer})
	}
	if err != nil && ctx.Err() == nil {
		c.Fleet.Log.Warn().Msgf("%s joins without the other hosts' files: %v", newcomer.name(), err)
	}
	c.setGroups(all)
	return c.record(ctx, []*replica{newcomer})
}

// setGroups makes the replicas the ledger's groups.
func (c *copies) setGroups(replicas []*replica) {
	l := &c.ledger
	l.Former = slices.DeleteFunc(slices.Concat(l.Groups, l.Former), func(s Group) bool { return withToken(replicas, s.Token) != nil })
	l.Groups = nil
	for _, r := range replicas {
		l.Groups = append(l.Groups, r.Group)
	}
}

// record stores the ledger before ranks start, since the launcher may be killed at any time after.
func (c *copies) record(ctx context.Context, hosts []*replica) error {
	c.ledger.Carried = ""
	c.ledger.Serial++
	err := forAll(hosts, func(r *replica) error {
		_, err := r.call(ctx, Request{Keep: &c.ledger})
		return r.unwritable(err)
	})
	c.config.keep(c.ledger, c.config.Requeues)
	return err
}

// keep stores this machine's copies of a ledger: in the home and, if asked, beside the fetched
// files. The hosts have theirs, so a failure is passed over.
func (c *Config) keep(l Ledger, withFetched bool) {
	l.Groups = slices.Clone(l.Groups) // The work may outlast this call.
	briefly(func() {
		if dir := ledgerDir(c.Environ); dir != "" {
			_ = l.save(filepath.Join(dir, l.ID+".json"))
		}
		if withFetched && makeFetchDir(c.FetchDir, l.ID) == nil {
			_ = l.withoutLogin().save(filepath.Join(c.FetchDir, l.ID, ledgerName))
		}
	})
}

// briefly waits for work on files that the job can do without, unless their server hangs.
func briefly(work func()) { interrupt.After(skipPatience, work) }

// newLedger returns the job's ledger. After a requeue that continues the earlier run's, if this machine
// has it.
func (c *Config) newLedger(id string) Ledger {
	l := Ledger{Version: ledgerVersion, ID: id, Started: time.Now()}
	if c.Batch.Run > 0 {
		l = *cmp.Or(c.beforeRequeue(Ledgers(c.Environ, c.Under, c.FetchDir)), &l)
	}
	l.Jobs = append(l.Jobs, id)
	l.Name = c.Name
	l.Dir = c.origin()
	l.Under = c.Under
	l.Batch = c.Batch
	l.Login = c.Login
	return l
}
