package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/hostfile"
)

// fetchesAtOnce bounds the launcher's memory.
const fetchesAtOnce = 16

// Holder is the hosts that share one of the job's snapshots, at its end.
type Holder struct {
	// Hosts are those that had ranks. The first names the directory of fetched files.
	Hosts []string
	Dir   string
	// Call reaches one that has the snapshot. If it is nil, Err says why.
	Call Call
	Err  error
}

// ending is what became of one Holder's files.
type ending struct {
	Holder
	wrote   string
	fetched []Entry
	// failed says that Err is from a host that could be reached.
	failed bool
}

// End says where the ranks' files are, fetches those that are wanted, and has the hosts
// remove old snapshots. It fails if a file that should have arrived has not.
func (j *Job) End(ctx context.Context, holders []Holder) error {
	endings := make([]ending, len(holders))
	var asking, fetching errgroup.Group
	fetching.SetLimit(fetchesAtOnce)
	for i, holder := range holders {
		e := &endings[i]
		if e.Holder = holder; e.Call == nil {
			continue
		}
		asking.Go(func() error {
			call := j.within(10, e.Call)
			if j.config.Fetch == nil {
				call = j.within(1, e.Call)
			}
			var reply Reply
			if _, e.Err = call(ctx, j.config.Open(j.id)); e.Err == nil {
				reply, e.Err = call(ctx, Request{Finish: &Finish{Fetch: j.config.Fetch}})
			}
			if e.wrote, e.failed = reply.Wrote, e.Err != nil; e.Err == nil && len(reply.Files) > 0 && len(e.Hosts) > 0 {
				fetching.Go(func() error {
					e.fetched, e.Err = j.fetch(ctx, e.Hosts[0], call, reply.Files)
					e.failed = e.Err != nil
					return nil
				})
			}
			return nil
		})
	}
	_, _ = asking.Wait(), fetching.Wait() // the endings have the errors
	return j.report(slices.DeleteFunc(endings, func(e ending) bool { return len(e.Hosts) == 0 }))
}

// Fetching describes End, for those who wait for it.
func (j *Job) Fetching() string {
	if received := j.received.Load(); received > 0 {
		return fmt.Sprintf("--fetch to copy the files (%s so far)", size(received))
	}
	return "the hosts to look for what the ranks wrote"
}

func (j *Job) report(endings []ending) error {
	// These have hosts by directory, and troubles by its text.
	kept, bare, troubles := map[string][]string{}, map[string][]string{}, map[string][]string{}
	examples := map[string]string{}
	var fetched []Entry
	var sources, failed []string
	for _, e := range endings {
		if e.wrote != "" {
			kept[e.Dir], examples[e.Dir] = append(kept[e.Dir], e.Hosts...), e.wrote
		} else if e.Err == nil {
			bare[e.Dir] = append(bare[e.Dir], e.Hosts...)
		}
		if len(e.fetched) > 0 {
			fetched, sources = append(fetched, e.fetched...), append(sources, e.Hosts[0])
		}
		if e.Err == nil {
			continue
		}
		text := fmt.Sprintf("whatever the ranks wrote stays in %s, where gorun could not look: %v", e.Dir, e.Err)
		if j.config.Fetch != nil {
			if text = fmt.Sprintf("cannot fetch from %s: %v", e.Dir, e.Err); e.failed {
				failed = append(failed, e.Hosts[0])
			}
		}
		troubles[text] = append(troubles[text], e.Hosts...)
	}
	for _, dir := range slices.Sorted(maps.Keys(kept)) {
		j.log.Info().Msgf("%s: what the ranks wrote, such as %s, is kept in %s", hostfile.Fold(kept[dir]), examples[dir], dir)
	}
	for _, dir := range slices.Sorted(maps.Keys(bare)) {
		j.log.Info().Msgf("%s: the ranks made no new file in %s, which a later job reuses unless they changed one", hostfile.Fold(bare[dir]), dir)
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
