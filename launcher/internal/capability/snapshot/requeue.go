package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// This file carries the ranks' files off the hosts before a requeue, since the job may get other
// nodes, and may then not be let into these.

// requeueReserve is the time that is kept, before the allocation's end, to ask for the requeue.
const requeueReserve = 8 * time.Second

// carryDir has a directory for each host, and the ledger that goes with them.
func (c *Config) carryDir(id string) string { return filepath.Join(c.FetchDir, id, ".requeue") }

// requeueIsDue reports whether the ranks have been told to save their state for a requeue.
func (c *copies) requeueIsDue() bool {
	w, end := c.Plan.Warning, c.Plan.Warning.End
	if timeout := c.began.Add(c.Plan.Timeout); c.Plan.Timeout > 0 && (end.IsZero() || timeout.Before(end)) {
		end = timeout
	}
	return w.Requeues < w.MaxRequeues && !end.IsZero() && time.Until(end) <= w.Lead
}

// beforeRequeue returns a context that ends in time for the requeue.
func (c *copies) beforeRequeue(ctx context.Context) (context.Context, context.CancelFunc) {
	w := c.Plan.Warning
	if w.End.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, w.End.Add(-min(requeueReserve, w.Lead/4)), errors.New("the allocation is about to end"))
}

// carry sets the ledger's Carried if it succeeds.
func (c *copies) carry(ctx context.Context, holders []Holder) {
	groups := c.ledger.Groups
	// A file system that all of several hosts share is taken to be the whole cluster's.
	if !c.hasRun() || len(groups) == 1 && len(groups[0].Hosts) > 1 {
		return
	}
	var endings []*ending
	for _, group := range groups {
		holder := holders[slices.IndexFunc(holders, func(h Holder) bool { return h.Token == group.Token })]
		holder.Hosts = []string{group.name()}
		endings = append(endings, &ending{Holder: holder})
	}
	l := c.ledger
	l.Groups = slices.Clone(groups)
	l.Carried, l.Serial = c.config.carryDir(l.ID), l.Serial+1
	if _, err := unlessDone(ctx, func() (any, error) { return nil, c.snapshot.carry(ctx, endings, l) }); err != nil {
		briefly(func() { _ = os.RemoveAll(l.Carried + partial) })
		c.Fleet.Log.Warn().Msgf("cannot carry the ranks' files off the hosts, so the requeued job must be able to reach these: %v", err)
		return
	}
	c.ledger = l
	c.config.keep(l, true)
}

// carry replaces the files that were carried before only once the new ones are whole.
func (j *Job) carry(ctx context.Context, endings []*ending, l Ledger) error {
	draft := l.Carried + partial
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	eachEnding(endings, func(e *ending) error { return j.open(ctx, e, 10) })
	if err := j.fetchAll(ctx, endings, nil, draft); err != nil {
		return err
	}
	for i, e := range endings {
		if e.err != nil {
			return errors.New(e.Hosts[0] + ": " + e.err.Error())
		}
		l.Groups[i].Altered = e.altered
		if err := os.MkdirAll(hostDir(draft, e.Hosts[0]), 0o777); err != nil {
			return err
		}
	}
	if err := l.withoutLogin().save(filepath.Join(draft, ledgerName)); err != nil {
		return err
	}
	if err := os.RemoveAll(l.Carried); err != nil {
		return err
	}
	return os.Rename(draft, l.Carried)
}
