package launcher

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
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
		locations = append(locations, snapshot.Location{ID: r.Source.ID, Under: r.Source.Config.Under, Hosts: []hostfile.Host{r.Login.Host}})
	}
	if locations == nil {
		return false, nil
	}
	reach, hangUp, err := revisit(ctx, r.Login, c.Environ, log)
	if err != nil {
		return false, err
	}
	defer hangUp()
	slow := time.AfterFunc(2*time.Second, func() { log.Info().Msgf("waiting for the hosts to remove the snapshots of %s", r.Title()) })
	defer slow.Stop()
	return snapshot.Remove(ctx, c.Environ, locations, c.DeleteRankFiles, reach, log)
}
