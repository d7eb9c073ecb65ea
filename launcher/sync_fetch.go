package launcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// This file is "gorun job fetch". Ranks' files may outlast their job's record, so it goes by
// the ledgers, and by the records only for a scheduler's id or a launcher on a coordinator.

// A fetchable is a job with --sync. One on a coordinator has only a sketch of its ledger.
type fetchable struct {
	snapshot.Ledger
	login   record.Login
	running bool
	batch   lineage.Batch
}

func fetchables(environ []string) (jobs []fetchable) {
	var records []record.Record
	if store, err := record.Locate(environ); err == nil {
		records, _ = store.List(func(error) {})
	}
	byID := map[string]*record.Record{}
	for i := range records {
		byID[records[i].ID] = &records[i]
	}
	for _, l := range snapshot.Ledgers(environ, "", "") {
		job := fetchable{Ledger: l}
		_ = json.Unmarshal(l.Login, &job.login) // Without it, the hosts are reached in the default way.
		for _, id := range l.Jobs {
			if r := byID[id]; r != nil {
				job.running, job.batch = job.running || !r.Over(), r.Batch
			}
		}
		jobs = append(jobs, job)
	}
	for _, r := range records {
		if r.Source != nil && !slices.ContainsFunc(jobs, func(job fetchable) bool { return job.ID == r.ID }) {
			sketch := snapshot.Ledger{ID: r.ID, Jobs: []string{r.ID}, Name: r.Name, Dir: r.Source.Config.Dir, Under: r.Source.Config.Under, Started: r.Started}
			jobs = append(jobs, fetchable{sketch, r.Login, !r.Over(), r.Batch})
		}
	}
	slices.SortStableFunc(jobs, func(a, b fetchable) int { return b.Started.Compare(a.Started) })
	return jobs
}

// idForBatch returns the id of the job that a scheduler's id names, and any other word as it is.
func idForBatch(jobs []fetchable, word string) (string, error) {
	var ids []string
	named := false
	for _, job := range jobs {
		inBatch := job.batch.Within(word)
		if inBatch && job.Name == word {
			return word, nil
		} else if inBatch {
			ids = append(ids, job.ID)
		}
		named = named || job.Name == word
	}
	if named && ids != nil {
		return "", fmt.Errorf("%s is both a name and a scheduler's id; give the job's own id, from gorun job list", word)
	}
	if len(ids) > 1 {
		return "", fmt.Errorf("%s names %d jobs with files; give the id of one, from gorun job list --batch %[1]s", word, len(ids))
	}
	return append(ids, word)[0], nil
}

// chooseFetchable takes the first word for the job if it is one's id or name. Otherwise the job is
// the one that runs or else the last, among those that were started from this directory if any were.
func chooseFetchable(jobs []fetchable, words []string) (_ fetchable, patterns []string, _ error) {
	first, err := idForBatch(jobs, words[0])
	if err != nil {
		return fetchable{}, nil, err
	}
	words = append([]string{first}, words[1:]...)
	if i := slices.IndexFunc(jobs, func(job fetchable) bool { return job.Is(words[0]) }); i >= 0 && len(words) > 1 {
		return jobs[i], words[1:], nil
	} else if i >= 0 && jobs[i].ID == words[0] {
		return fetchable{}, nil, errors.New("say which files to fetch, as in gorun job fetch " + words[0] + " '*.pt'")
	}
	// A word that was meant for a job must not bring another job's files.
	if len(words) > 1 && !strings.ContainsAny(words[0], "./*?[!") {
		return fetchable{}, nil, fmt.Errorf("no job %q has files that gorun knows of; if that is a pattern, write '**/%[1]s'", words[0])
	}
	here, _ := os.Getwd()
	only := func(jobs []fetchable, keep func(fetchable) bool) []fetchable {
		return slices.DeleteFunc(slices.Clone(jobs), func(job fetchable) bool { return !keep(job) })
	}
	local := only(jobs, func(job fetchable) bool { return job.Dir == here })
	if len(local) > 0 {
		jobs = local
	}
	running := only(jobs, func(job fetchable) bool { return job.running })
	switch {
	case len(jobs) == 0:
		return fetchable{}, nil, errors.New("you have no job with --sync whose ranks wrote files")
	case len(running) == 1:
		return running[0], words, nil
	case len(running) == 0 && (len(local) > 0 || len(jobs) == 1):
		return jobs[0], words, nil
	case len(running) > 0:
		jobs = running
	}
	var ids []string
	for _, job := range jobs[:min(len(jobs), 5)] {
		ids = append(ids, strings.TrimSpace(job.ID+" "+job.Name))
	}
	return fetchable{}, nil, fmt.Errorf("say which of %d jobs you mean, such as %s", len(jobs), strings.Join(ids, ", "))
}

// fetch returns the status to exit with.
func (c JobCommand) fetch(ctx context.Context, log zerolog.Logger) (int, error) {
	words := c.Patterns
	if c.Job != "" {
		words = append([]string{c.Job}, words...)
	}
	if len(words) == 0 {
		return 2, errors.New("say which files to fetch")
	}
	job, patterns, err := chooseFetchable(fetchables(c.Environ), words)
	for _, pattern := range patterns {
		err = errors.Join(err, snapshot.CheckPattern(pattern))
	}
	if err != nil {
		return 2, err
	}
	config := &snapshot.Config{Environ: c.Environ, Fetch: patterns, Timeout: DefaultStartTimeout}
	config.FetchDir, err = fetchDir()
	if err == nil {
		err = job.fetch(ctx, config, log)
	}
	if err != nil {
		return 1, err
	}
	return 0, nil
}

// revisit returns a way to log in to the hosts of an earlier job, and what ends those logins.
func revisit(ctx context.Context, login record.Login, environ []string, timeout time.Duration, log zerolog.Logger) (reach func(hostfile.Host) (*fleet.Host, error), hangUp func(), _ error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	config := login.Config()
	config.Self, config.Environ = self, environ
	f, err := fleet.New(config)
	if err != nil {
		return nil, nil, err
	}
	f.LogTo(log)
	return func(host hostfile.Host) (*fleet.Host, error) {
		limits := &plan.Job{StartTimeout: timeout, HostTimeout: DefaultHostTimeout}
		members, err := f.Ready(ctx, fleet.Want{Plan: limits, Hosts: []hostfile.Host{host}, Quiet: true})
		return members[0].Host, err
	}, f.Close, nil
}

func (job fetchable) fetch(ctx context.Context, config *snapshot.Config, log zerolog.Logger) error {
	logIn, hangUp, err := revisit(ctx, job.login, config.Environ, config.Timeout, log)
	if err != nil {
		return err
	}
	defer hangUp()
	slow := time.AfterFunc(2*time.Second, func() { log.Info().Msgf("waiting for the files of job %s", job.ID) })
	defer slow.Stop()
	reach := func(host hostfile.Host) (snapshot.Call, error) {
		h, err := logIn(host)
		return snapshot.CallTo(h), err
	}
	if job.Groups == nil {
		job.Ledger, err = ledgerOn(ctx, job, reach)
		if err != nil {
			return err
		}
	}
	return snapshot.FetchLater(ctx, config, job.Ledger, reach, log)
}

// ledgerOn asks a job's coordinator for its ledger.
func ledgerOn(ctx context.Context, job fetchable, reach func(hostfile.Host) (snapshot.Call, error)) (none snapshot.Ledger, _ error) {
	call, err := reach(job.login.Host)
	if err != nil {
		return none, err
	}
	reply, err := call(ctx, snapshot.Request{Ledgers: &job.Under})
	if err != nil {
		return none, err
	}
	if i := slices.IndexFunc(reply.Ledgers, func(l snapshot.Ledger) bool { return l.ID == job.ID }); i >= 0 {
		return reply.Ledgers[i], nil
	}
	return none, fmt.Errorf("the coordinator %s knows of no files of job %s", job.login.Host.Name, job.ID)
}
