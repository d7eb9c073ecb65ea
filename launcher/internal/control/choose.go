package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/launcher/internal/record"
)

// refresh asks each launcher how its job stands.
func (c Command) refresh(ctx context.Context, records []record.Record) []record.Job {
	jobs := make([]record.Job, len(records))
	var group errgroup.Group
	group.SetLimit(8) // sshd turns away more than ten logins at once
	for i, r := range records {
		group.Go(func() error {
			last, err := c.askOnce(ctx, r, request{Question: askJob})
			if errors.Is(err, errCutOff) { // as when it ends just now
				last, err = c.askOnce(ctx, r, request{Question: askJob})
			}
			if jobs[i] = r.Job; err == nil {
				jobs[i] = *last.Job
			} else {
				jobs[i].State, jobs[i].Message = record.Unreachable, err.Error()
			}
			return nil
		})
	}
	_ = group.Wait()
	return jobs
}

// choose finds the job that the user means. Of several, that is the only one that
// runs or, for a name whose jobs are all over, the latest.
func (c Command) choose(ctx context.Context, all []record.Record) (record.Record, error) {
	where := func(keep func(record.Record) bool) []record.Record {
		return slices.DeleteFunc(slices.Clone(all), func(r record.Record) bool { return !keep(r) })
	}
	found := where(func(r record.Record) bool { return r.ID == c.Job })
	if len(found) == 0 && c.Job != "" {
		found = where(func(r record.Record) bool { return r.Name == c.Job })
	}
	named := len(found) > 0
	// A short word is more likely a misspelt name than the start of an id.
	if !named && (c.Job == "" || len(c.Job) >= 4) {
		found = where(func(r record.Record) bool { return strings.HasPrefix(r.ID, strings.ToLower(c.Job)) })
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(all) == 0:
		return record.Record{}, fmt.Errorf("you have no jobs on record in %s", c.store)
	case len(found) == 0:
		return record.Record{}, fmt.Errorf("you have no job %q; gorun job list shows those that you have", c.Job)
	}
	var running []record.Record
	for i, job := range c.refresh(ctx, found) {
		if !job.Over() {
			running = append(running, found[i])
		}
	}
	switch {
	case len(running) == 1 && (named || c.Job == ""):
		return running[0], nil
	case len(running) == 0 && named:
		return found[len(found)-1], nil
	case len(running) > 1:
		found = running
	}
	const shown = 5
	var titles []string
	for _, r := range found[max(len(found)-shown, 0):] {
		titles = append(titles, r.Title())
	}
	if len(found) > shown {
		titles = append(titles, "or one of the others in gorun job list")
	}
	return record.Record{}, fmt.Errorf("say which of %d jobs you mean: %s", len(found), strings.Join(titles, ", "))
}
