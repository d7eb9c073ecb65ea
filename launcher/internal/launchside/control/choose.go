package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// refreshInPlace asks each launcher how its job stands, and puts the answers in the records.
func (c Command) refreshInPlace(ctx context.Context, records []record.Record) {
	var group errgroup.Group
	group.SetLimit(8) // sshd turns away more than ten logins at once.
	for i := range records {
		switch {
		case records[i].Over():
			continue
		case records[i].Abandoned:
			records[i] = stale(records[i]) // A month of killed jobs must not cost a login each.
			continue
		}
		group.Go(func() error {
			r := records[i]
			last, err := c.askOnce(ctx, r, request{Question: askJob})
			if errors.Is(err, errCutOff) { // It may have ended just now.
				last, err = c.askOnce(ctx, r, request{Question: askJob})
			}
			if err == nil {
				records[i].Job = *last.Job
			} else {
				records[i].State, records[i].Message = record.Unreachable, err.Error()
			}
			return nil
		})
	}
	_ = group.Wait()
}

// A choice finds the job that the user means.
type choice struct {
	// verb and job are as the user gave them.
	verb, job string
	// follows is set for a verb that goes on until the job ends.
	follows bool
	origin  lineage.Origin
	store   record.Store
	refresh func([]record.Record) []record.Record
	log     zerolog.Logger
}

// A fit is the way in which the word JOB names records.
type fit int

const (
	byID fit = iota
	byName
	byBatch
)

// A NoJobError says that the word JOB fits no record.
type NoJobError struct{ error }

// among returns one of the records, as it was given.
func (c choice) among(all []record.Record) (record.Record, error) {
	r, err := c.find(all)
	byAnID := c.job != "" && (c.job != r.Name || r.Batch.Within(c.job))
	if err != nil || !givesStatus(c.verb) || byAnID || r.Detached || r.Superseded || !succeeded(r) {
		return r, err
	}
	// After "gorun --name x ... &", the job that was meant may have no record yet.
	return record.Record{}, fmt.Errorf("%s ran in the foreground, and has already succeeded; "+
		"if that is the job you mean, use gorun job %s %s", r.Title(), c.verb, r.ID)
}

func succeeded(r record.Record) bool { return r.ExitCode != nil && *r.ExitCode == 0 }

func (c choice) find(all []record.Record) (record.Record, error) {
	all = where(all, func(r record.Record) bool {
		return !r.Removed || c.verb == "remove" && (r.ID == c.job || r.Name == c.job || r.Batch.Within(c.job))
	})
	if c.job == "" {
		return c.unnamed(all)
	}
	found, how := c.matches(all)
	if how == byName {
		inBatch := func(r record.Record) bool { return r.Batch.Within(c.job) }
		if others := where(all, inBatch); others != nil && !slices.ContainsFunc(found, inBatch) {
			return record.Record{}, fmt.Errorf("%s is both a name and a scheduler's id, so %w", c.job, ambiguous(append(others, found...)))
		}
		// Another script's job is the wrong one even if it is the only one that still runs.
		found = orElse(nearest(c.origin.Script(), found), found)
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) == 0 && len(listed(all)) == 0:
		return record.Record{}, NoJobError{fmt.Errorf("you have no jobs on record in %s", c.store)}
	case len(found) == 0:
		return record.Record{}, NoJobError{fmt.Errorf("you have no job %q; gorun job list shows those that you have", c.job)}
	case how == byName:
		return c.runningOrLast(found, func([]record.Record) bool { return true })
	case how == byBatch:
		return c.ofBatch(found)
	}
	return record.Record{}, ambiguous(found)
}

// matches returns the records that the word JOB fits.
func (c choice) matches(all []record.Record) ([]record.Record, fit) {
	if found := where(all, func(r record.Record) bool { return r.ID == c.job }); found != nil {
		return found, byID
	}
	if found := where(all, func(r record.Record) bool { return r.Name == c.job }); found != nil {
		return found, byName
	}
	// A number is a scheduler's, even if an id happens to begin with it.
	found := where(all, func(r record.Record) bool { return r.Batch.Within(c.job) })
	if found != nil || strings.Trim(c.job, "0123456789") == "" {
		return found, byBatch
	}
	// A short word is more likely a misspelt name than the start of an id.
	return where(all, func(r record.Record) bool { return len(c.job) >= 4 && strings.HasPrefix(r.ID, strings.ToLower(c.job)) }), byID
}

// ofBatch chooses among the jobs that one of the scheduler's ids names. A batch script
// may start several, and a requeue starts them again.
func (c choice) ofBatch(found []record.Record) (record.Record, error) {
	last := found[latest(found)]
	if slices.ContainsFunc(found, func(r record.Record) bool {
		return r.Batch.Cluster != last.Batch.Cluster || r.Batch.Scheduler != last.Batch.Scheduler
	}) {
		return record.Record{}, fmt.Errorf("more than one cluster has had a job %s, so %w", c.job, ambiguous(found))
	}
	if slices.ContainsFunc(found, func(r record.Record) bool { return r.Batch.Task != last.Batch.Task }) {
		return record.Record{}, fmt.Errorf("%s is an array; name one task, such as %s_%s, or list them with gorun job list --batch %[1]s",
			c.job, last.Batch.Array, last.Batch.Task)
	}
	if c.verb == "remove" {
		return record.Record{}, ambiguous(found)
	}
	r, err := c.runningOrLast(found, func(fresh []record.Record) bool { return !givesStatus(c.verb) || lastRanAlone(fresh) })
	if err == nil {
		var others []string
		for _, other := range slices.Backward(found) {
			if other.ID != r.ID {
				others = append(others, fmt.Sprintf("%s, %s", other.Title(), stateText(other.Job)))
			}
		}
		c.log.Info().Msgf("this is %s; the scheduler's job %s also ran:\n  %s", r.Title(), c.job,
			strings.Join(few(others, "and more; see gorun job list --batch "+c.job), "\n  "))
	}
	return r, err
}

// unnamed chooses for a verb that was given no JOB.
func (c choice) unnamed(all []record.Record) (record.Record, error) {
	script, onlyShows := c.origin.Script(), c.verb == "status" || c.verb == "logs" && !c.follows
	current := withoutHistory(all)
	// Another script's job is the wrong one even if it is the only one that still runs.
	own := ownAmong(nearest(script, all), current, onlyShows)
	if onlyShows {
		current = all
	}
	// What was started at a prompt counts only until the user starts a job elsewhere.
	typed := nearest(c.origin, current)
	typedLast := typed != nil && typed[latest(typed)].ID == current[latest(current)].ID
	if own == nil && typedLast && givesStatus(c.verb) {
		own = ownAmong(nearest(c.origin, all), typed, false)
	}
	found := orElse(own, listed(current))
	switch {
	case own == nil && script.SchedulerJob != "" && givesStatus(c.verb):
		return record.Record{}, fmt.Errorf("the scheduler's job %s has no jobs on record that run or were detached; name the one that you mean", script.SchedulerJob)
	case len(found) == 1:
		return found[0], nil
	case len(found) == 0 && len(listed(all)) == 0:
		return record.Record{}, fmt.Errorf("you have no jobs on record in %s", c.store)
	case len(found) == 0:
		return record.Record{}, errors.New("you have no jobs that run or were detached; gorun job list shows the others")
	}
	return c.runningOrLast(found, func(fresh []record.Record) bool {
		return own != nil && lastRanAlone(fresh) || own == nil && onlyShows && typedLast
	})
}

// ownAmong returns those of a script's jobs that no JOB can mean: the current ones, and the last
// if it ran after they had ended. Unless it is only to be shown, that one must have failed, so
// that it hides no failure of theirs. A script that has no current job still means one of its own.
func ownAmong(own, current []record.Record, onlyShows bool) []record.Record {
	ids := map[string]bool{}
	for _, r := range current {
		ids[r.ID] = true
	}
	found := where(own, func(r record.Record) bool { return ids[r.ID] })
	if found == nil {
		return own
	}
	last := own[latest(own)]
	if with := append(slices.Clip(found), last); !ids[last.ID] && lastRanAlone(with) && (onlyShows || !succeeded(last)) {
		return with
	}
	return found
}

// withoutHistory leaves out the foreground jobs that have ended. Otherwise, after
// "gorun train.py & gorun job wait", one of those could answer for a job that has yet to
// make its record. One that took a detached job's name stays, as it stands for that name.
func withoutHistory(all []record.Record) []record.Record {
	detached := map[string]bool{}
	for _, r := range all {
		detached[r.Name] = detached[r.Name] || r.Detached && r.Name != ""
	}
	// Version 1 kept no other foreground job than one that stands for a name.
	return where(all, func(r record.Record) bool {
		return r.Detached || r.Version <= 1 || detached[r.Name] || r.State != record.Ended && !r.Abandoned
	})
}

// runningOrLast returns the one job that runs. If none does, it returns the last, provided
// that mayBeLast agrees.
func (c choice) runningOrLast(found []record.Record, mayBeLast func(fresh []record.Record) bool) (record.Record, error) {
	fresh := c.refresh(found)
	var running []record.Record
	for i, r := range fresh {
		if !r.Over() {
			running = append(running, found[i])
		}
	}
	switch {
	case len(running) == 1:
		return running[0], nil
	case len(running) > 1:
		return record.Record{}, ambiguous(running)
	case mayBeLast(fresh):
		return found[latest(fresh)], nil
	}
	return record.Record{}, ambiguous(found)
}

func orElse(records, others []record.Record) []record.Record {
	if records == nil {
		return others
	}
	return records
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

// lastRanAlone reports whether the other jobs had ended when the last one started. Of jobs
// that ran side by side, no single one answers for the rest. A stale job has no known end.
func lastRanAlone(all []record.Record) bool {
	job := all[latest(all)]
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
	var titles []string
	for _, r := range slices.Backward(records) {
		titles = append(titles, strings.TrimSuffix(r.Title()+" on cluster "+r.Batch.Cluster, " on cluster "))
	}
	return fmt.Errorf("say which of %d jobs you mean: %s", len(records), strings.Join(few(titles, "or one of the others in gorun job list"), ", "))
}

// few shortens a long list, and ends it with rest.
func few(items []string, rest string) []string {
	const shown = 5
	if len(items) <= shown {
		return items
	}
	return append(items[:shown:shown], rest)
}
