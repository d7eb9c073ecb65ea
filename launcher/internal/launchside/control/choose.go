package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// refresh asks each launcher how its job stands, and returns the records with the answers.
func (c Command) refresh(ctx context.Context, records []record.Record) []record.Record {
	fresh := slices.Clone(records)
	var group errgroup.Group
	group.SetLimit(8) // sshd turns away more than ten logins at once.
	for i, r := range records {
		group.Go(func() error {
			last, err := c.askOnce(ctx, r, request{Question: askJob})
			if errors.Is(err, errCutOff) { // It may have ended just now.
				last, err = c.askOnce(ctx, r, request{Question: askJob})
			}
			if err == nil {
				fresh[i].Job = *last.Job
			} else {
				fresh[i].State, fresh[i].Message = record.Unreachable, err.Error()
			}
			return nil
		})
	}
	_ = group.Wait()
	return fresh
}

// A choice finds the job that the user means.
type choice struct {
	// verb and job are as the user gave them.
	verb, job string
	origin    lineage.Origin
	store     record.Store
	refresh   func([]record.Record) []record.Record
}

// among returns one of the records, as it was given.
func (c choice) among(all []record.Record) (record.Record, error) {
	found, named := c.matches(all)
	own := c.own(found)
	switch batchJob := c.origin.Script().SchedulerJob; {
	case own != nil:
		found = own
	case c.job == "" && batchJob != "" && givesStatus(c.verb):
		return record.Record{}, fmt.Errorf("the scheduler's job %s has no jobs on record; name the one that you mean", batchJob)
	case c.job == "":
		found = listed(found)
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) == 0 && len(listed(all)) == 0:
		return record.Record{}, fmt.Errorf("you have no jobs on record in %s", c.store)
	case len(found) == 0:
		return record.Record{}, fmt.Errorf("you have no job %q; gorun job list shows those that you have", c.job)
	case c.job != "" && !named:
		return record.Record{}, ambiguous(found)
	}
	fresh := c.refresh(found)
	var running []record.Record
	for i, r := range fresh {
		if !r.Over() {
			running = append(running, found[i])
		}
	}
	last := latest(fresh)
	switch {
	case len(running) == 1:
		return running[0], nil
	case len(running) > 1:
		return record.Record{}, ambiguous(running)
	case named || own != nil && ranAlone(fresh[last], fresh):
		return found[last], nil
	}
	return record.Record{}, ambiguous(found)
}

// matches returns the records that the word JOB fits, and whether it is their name.
func (c choice) matches(all []record.Record) (found []record.Record, named bool) {
	if c.job == "" {
		return all, false
	}
	if found := where(all, func(r record.Record) bool { return r.ID == c.job }); found != nil {
		return found, false
	}
	if found := where(all, func(r record.Record) bool { return r.Name == c.job }); found != nil {
		return found, true
	}
	// A short word is more likely a misspelt name than the start of an id.
	return where(all, func(r record.Record) bool { return len(c.job) >= 4 && strings.HasPrefix(r.ID, strings.ToLower(c.job)) }), false
}

// own returns those of the jobs that the caller's script has started, or nil. Another
// script's job is the wrong one even if it is the only one that still runs.
func (c choice) own(records []record.Record) []record.Record {
	if c.job != "" && (len(records) == 0 || records[0].Name != c.job) {
		return nil // An id means the same to everybody.
	}
	own := nearest(c.origin.Script(), records)
	// What was started at a prompt counts only until the user starts a job elsewhere, and
	// only for the verbs that exit with a job's status.
	if own == nil && c.job == "" && givesStatus(c.verb) {
		typed := nearest(c.origin, records)
		if typed != nil && typed[latest(typed)].ID == records[latest(records)].ID {
			return typed
		}
	}
	return own
}

// nearest returns the records that are most closely related to origin.
func nearest(origin lineage.Origin, records []record.Record) (found []record.Record) {
	var least int
	for _, r := range records {
		switch steps, related := origin.Distance(r.Origin); {
		case !related:
		case found == nil || steps < least:
			found, least = []record.Record{r}, steps
		case steps == least:
			found = append(found, r)
		}
	}
	return found
}

// latest returns the index of the record that was started last.
func latest(records []record.Record) (last int) {
	for i, r := range records {
		if !records[last].Follows(r) {
			last = i
		}
	}
	return last
}

// ranAlone reports whether the other jobs had ended when this one started. Of jobs that
// ran side by side, no single one answers for the rest. A stale job has no known end.
func ranAlone(job record.Record, all []record.Record) bool {
	return !slices.ContainsFunc(all, func(r record.Record) bool { return r.ID != job.ID && r.Ended.After(job.Started) })
}

func listed(records []record.Record) []record.Record {
	return where(records, func(r record.Record) bool { return !r.Unlisted })
}

func where(records []record.Record, keep func(record.Record) bool) (kept []record.Record) {
	for _, r := range records {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

func ambiguous(records []record.Record) error {
	const shown = 5
	var titles []string
	for _, r := range records[max(len(records)-shown, 0):] {
		titles = append(titles, r.Title())
	}
	if len(records) > shown {
		titles = append(titles, "or one of the others in gorun job list")
	}
	return fmt.Errorf("say which of %d jobs you mean: %s", len(records), strings.Join(titles, ", "))
}
