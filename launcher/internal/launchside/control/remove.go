package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// remove deletes a job that is over. Its snapshots go first, so that a host which cannot be
// reached leaves the job on record, to be tried again.
func (c Command) remove(ctx context.Context, r record.Record) error {
	last, err := c.askOnce(ctx, r, request{Question: askJob})
	if err != nil {
		return err
	}
	switch job := last.Job; {
	case job.State == record.Unreachable && r.Copy && c.KeepSnapshots: // Its coordinator may be gone for good.
	case job.State == record.Unreachable:
		return notRunning(job)
	case !job.Over():
		return fmt.Errorf("it is still %s; gorun job stop %s ends it", job.State, r.ID)
	}
	r.Job, r.Details = *last.Job, last.Details
	filesKept := false
	if !c.KeepSnapshots {
		filesKept, err = c.RemoveSnapshots(r)
		if err != nil {
			return fmt.Errorf("%w\n  The job is still listed. With --keep-snapshots, gorun removes it and leaves the hosts alone", err)
		}
	}
	if r.Copy && !r.Removed {
		_, err := c.order(ctx, r, request{Question: askRemove})
		if err != nil && !c.KeepSnapshots {
			return fmt.Errorf("%w\n  The job is still listed. With --keep-snapshots, gorun removes it here all the same", err)
		} else if err != nil {
			c.Log.Warn().Msgf("%s keeps its own record of %s: %v", r.Launcher, r.Title(), err)
		}
	}
	if !filesKept {
		if err := errors.Join(snapshot.Forget(c.Environ, r.ID), c.store.Delete(r.ID)); err != nil {
			return err
		}
		c.Log.Info().Msgf("removed %s", r.Title())
		return nil
	}
	c.store.Log(r.ID).Remove()
	c.Log.Info().Msgf("removed %s, but not its ranks' files; gorun job remove --delete-rank-files %s deletes those", r.Title(), r.ID)
	return c.store.Amend(r.ID, func(kept *record.Record) {
		kept.Job, kept.Removed, kept.LogBytes = r.Job, true, 0
		kept.Message, kept.Details = "", record.Details{Snapshots: r.Details.Snapshots}
	})
}

// checkRemove refuses options that contradict each other.
func (c Command) checkRemove() error {
	switch {
	case c.Verb != "remove":
	case c.Job == "":
		return errors.New("say which job to remove")
	case c.KeepSnapshots && c.DeleteRankFiles:
		return errors.New("--keep-snapshots and --delete-rank-files exclude each other")
	}
	return nil
}
