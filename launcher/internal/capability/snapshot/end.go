package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/gorun/gorun/hostfile"
)

const (
	// fetchesAtOnce bounds the launcher's memory.
	fetchesAtOnce = 16
	// lookLimit is the most entries that are compared with the manifest just to tell the
	// user whether the ranks wrote anything. A larger tree would delay the job's end.
	lookLimit = 1000
)

// Holder is the hosts that share one of the job's snapshots, at its end.
type Holder struct {
	// Hosts are those that had ranks. The first names the directory of fetched files.
	Hosts []string
	Dir   string
	// Reach returns a way to one of the hosts, and may wait for a login.
	Reach func() (Call, error)
	// Needed says that the job did not go on without these hosts, so a fetch fails if
	// none can be reached.
	Needed bool
}

// ending is what became of one Holder's files.
type ending struct {
	Holder
	// looked says that wrote is known.
	reached, looked bool
	wrote           string
	fetched         []Entry
	err             error
}

// End says where the ranks' files are, fetches those that are wanted, and has the hosts
// remove old snapshots. It fails if a file that should have arrived has not.
func (j *Job) End(ctx context.Context, holders []Holder) error {
	endings := make([]ending, len(holders))
	turns := make(chan struct{}, fetchesAtOnce)
	var group sync.WaitGroup
	for i, holder := range holders {
		e := &endings[i]
		e.Holder = holder
		group.Go(func() { e.err = j.endOne(ctx, e, turns) })
	}
	group.Wait()
	return j.report(slices.DeleteFunc(endings, func(e ending) bool { return len(e.Hosts) == 0 }))
}

func (j *Job) endOne(ctx context.Context, e *ending, turns chan struct{}) error {
	call, err := e.Reach()
	if err != nil {
		return err
	}
	e.reached = true
	brief, patient := j.within(1, call), j.within(10, call)
	if j.config.Fetch == nil {
		patient = brief
	}
	if _, err := patient(ctx, j.config.Open(j.id)); err != nil {
		return err
	}
	if len(e.Hosts) > 0 && (j.config.Fetch != nil || !j.large.Load()) {
		reply, err := patient(ctx, Request{Finish: &Finish{Fetch: j.config.Fetch}})
		if err != nil {
			return err
		}
		e.looked, e.wrote = true, reply.Wrote
		if len(reply.Files) > 0 {
			turns <- struct{}{}
			e.fetched, err = j.fetch(ctx, e.Hosts[0], patient, reply.Files)
			<-turns
			if err != nil {
				return err
			}
		}
	}
	_, _ = brief(ctx, Request{Prune: true}) // a later job goes on with it
	return nil
}

// Fetching describes End, for those who wait for it.
func (j *Job) Fetching() string {
	if received := j.received.Load(); received > 0 {
		return fmt.Sprintf("--fetch to copy the files (%s so far)", size(received))
	}
	return "the hosts to look for what the ranks wrote, and to remove old snapshots"
}

func (j *Job) report(endings []ending) error {
	// These have hosts by the text of a message.
	places, troubles := map[string][]string{}, map[string][]string{}
	// One example serves all hosts with the same directory, so that they fold.
	examples := map[string]string{}
	var fetched []Entry
	var sources, failed []string
	for _, e := range endings {
		text := "whatever the ranks wrote is kept in " + e.Dir
		if e.wrote != "" {
			examples[e.Dir] = cmp.Or(examples[e.Dir], e.wrote)
			text = fmt.Sprintf("what the ranks wrote, such as %s, is kept in %s", examples[e.Dir], e.Dir)
		}
		if e.wrote != "" || !e.looked {
			places[text] = append(places[text], e.Hosts...)
		}
		if len(e.fetched) > 0 {
			fetched, sources = append(fetched, e.fetched...), append(sources, e.Hosts[0])
		}
		if e.err != nil && j.config.Fetch != nil {
			text = "cannot fetch the files: " + e.err.Error()
			troubles[text] = append(troubles[text], e.Hosts...)
			if e.reached || e.Needed {
				failed = append(failed, e.Hosts[0])
			}
		}
	}
	for _, text := range slices.Sorted(maps.Keys(places)) {
		j.log.Info().Msgf("%s: %s", hostfile.Fold(places[text]), text)
	}
	for _, text := range slices.Sorted(maps.Keys(troubles)) {
		j.log.Warn().Msgf("%s: %s", hostfile.Fold(troubles[text]), text)
	}
	switch {
	case len(fetched) > 0:
		j.signpost()
		where := j.fetched()
		if machine, err := os.Hostname(); err == nil && j.config.CopyOf != "" {
			where += " on " + machine
		}
		j.log.Info().Msgf("fetched %s from %s into %s", amount(fetched), hostfile.Fold(sources), where)
	case j.config.Fetch != nil && len(endings) > 0 && len(troubles) == 0:
		j.log.Warn().Msgf("--fetch: the ranks wrote nothing that matches %s", strings.Join(j.config.Fetch, " or "))
	}
	if failed != nil {
		return errors.New("--fetch could not bring back the files of " + hostfile.Fold(failed))
	}
	return nil
}
