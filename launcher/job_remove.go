package launcher

import (
	"context"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// removeSnapshots is the hosts' part of "gorun job remove".
func (c JobCommand) removeSnapshots(ctx context.Context, r record.Record, log zerolog.Logger) (filesKept bool, _ error) {
	locations := slices.Clone(r.Details.Snapshots)
	if locations == nil { // The record is of version 1, or its launcher was killed early.
		for _, l := range snapshot.Ledgers(c.Environ, "", "") {
			if slices.Contains(l.Jobs, r.ID) {
				locations = l.Locations()
			}
		}
	}
	if r.Source != nil {
		locations = append(locations, r.Source.On(r.Login.Host))
	}
	if locations == nil {
		return false, nil
	}
	reach, hangUp, err := revisit(ctx, r.Login, c.Environ, DefaultStartTimeout, log)
	if err != nil {
		return false, err
	}
	defer hangUp()
	defer sayIfSlow(log, "the hosts to remove the snapshots of "+r.Title())()
	filesKept, err = snapshot.Remove(ctx, c.Environ, locations, c.DeleteRankFiles, reach, log)
	if err != nil || filesKept || r.Source == nil {
		return filesKept, err
	}
	coordinator, err := reach(r.Login.Host)
	if err != nil {
		return false, err
	}
	return false, snapshot.ForgetOn(ctx, coordinator, r.ID)
}

// removeUnrecorded is "gorun job remove" for a job of which only a ledger is left, as when the
// history is off. If there is none either, it fails with noJob.
func (c JobCommand) removeUnrecorded(ctx context.Context, noJob error, log zerolog.Logger) (int, error) {
	jobs := slices.DeleteFunc(fetchables(c.Environ), func(job fetchable) bool { return !job.Is(c.Job) })
	// Only a name may fit several, and it then means the latest.
	if len(jobs) == 0 || len(jobs) > 1 && jobs[0].Name != c.Job {
		return 2, noJob
	}
	job := jobs[0]
	r := record.Record{Job: record.Job{ID: job.ID, Name: job.Name}, Login: job.login, Details: record.Details{Snapshots: job.Locations()}}
	if !c.KeepSnapshots {
		filesKept, err := c.removeSnapshots(ctx, r, log)
		if err != nil {
			return 1, fmt.Errorf("%s: %w", r.Title(), err)
		}
		if filesKept {
			log.Info().Msgf("gorun job remove --delete-rank-files %s deletes the ranks' files", r.ID)
			return 0, nil
		}
	}
	if err := snapshot.Forget(c.Environ, r.ID); err != nil {
		return 1, err
	}
	log.Info().Msgf("removed %s", r.Title())
	return 0, nil
}
