package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// lookLimit is the most entries that are compared with the manifest just to tell the
// user whether the ranks wrote anything. A larger tree would delay the job's end.
const lookLimit = 1000

// Holder is the hosts that share one of the job's snapshots, at its end.
type Holder struct {
	// Hosts are those that had ranks. The first names the directory of fetched files.
	Hosts []string
	Place
	// Reach returns a Call to one of the hosts, and may wait for a login.
	Reach func() (Call, error)
	// Opened says that the agent behind that Call has the snapshot open.
	Opened bool
	// Needed says that the job did not go on without these hosts, so a fetch fails if
	// none can be reached.
	Needed bool
	// Current says that the last ranks ran there.
	Current bool
}

// ending records what became of one Holder's files.
type ending struct {
	Holder
	// call is nil if it was not reached, and looked says that wrote is known.
	call   Call
	looked bool
	wrote  string
	// files are those to fetch, and fetched are those that have arrived.
	files []Output
	// dirs and altered were listed with them.
	dirs, altered []Output
	// remains is nil unless all that the ranks left is known.
	remains    *Remains
	unreadable []string
	fetched    []Entry
	err        error
}

// Ended is what End has found.
type Ended struct {
	AllReached, NothingWritten, Fetched bool
	// Remains are by the snapshots' tokens.
	Remains map[string]*Remains
}

// End says where the ranks' files are, fetches those that are wanted, and has the hosts
// remove old snapshots. It fails if a file that should have arrived has not.
func (j *Job) End(ctx context.Context, holders []Holder) (Ended, error) {
	var all []*ending
	for _, holder := range holders {
		all = append(all, &ending{Holder: holder})
	}
	eachEnding(all, func(e *ending) error { return j.lookAt(ctx, e, len(holders) == 1) })
	remains := map[string]*Remains{}
	for _, e := range all {
		remains[e.Token] = e.remains
	}
	used := slices.DeleteFunc(slices.Clone(all), func(e *ending) bool { return len(e.Hosts) == 0 })
	var abandoned error
	if j.config.Fetch != nil {
		abandoned = j.fetchAll(ctx, used, j.config.Fetch, j.fetched())
	}
	if abandoned != nil {
		j.log.Warn().Msgf("%v; the hosts keep the ranks' files, and gorun job fetch %s brings them", abandoned, j.id)
		return Ended{Remains: remains}, abandoned
	}
	result := Ended{AllReached: true, NothingWritten: true, Remains: remains}
	for _, e := range used {
		result.AllReached = result.AllReached && e.err == nil
		result.NothingWritten = result.NothingWritten && e.looked && e.wrote == ""
		result.Fetched = result.Fetched || len(e.fetched) > 0
	}
	j.reportPlaces(used)
	if j.config.Fetch == nil {
		return result, nil
	}
	return result, j.reportFetch(used)
}

// eachEnding calls do in parallel for the endings that have not failed, and notes its errors.
func eachEnding(endings []*ending, do func(*ending) error) []*ending {
	var group sync.WaitGroup
	for _, e := range endings {
		if e.err == nil {
			group.Go(func() { e.err = do(e) })
		}
	}
	group.Wait()
	return endings
}

// open reaches a holder, whose agent may be a new one.
func (j *Job) open(ctx context.Context, e *ending, patience time.Duration) error {
	call, err := unlessDone(ctx, e.Reach)
	if err != nil {
		return err
	}
	e.call = j.within(patience, call)
	if !e.Opened {
		_, err = e.call(ctx, j.config.Open(j.id))
	}
	return err
}

func (j *Job) lookAt(ctx context.Context, e *ending, alone bool) error {
	patience := time.Duration(1)
	if j.config.Fetch != nil {
		patience = 10
	}
	if err := j.open(ctx, e, patience); err != nil {
		return err
	}
	// The calls go side by side, so that they cost one round trip.
	var others sync.WaitGroup
	defer others.Wait()
	others.Go(func() { _, _ = j.within(1, e.call)(ctx, Request{Prune: true}) }) // A later job goes on with it.
	if len(e.Hosts) == 0 {
		return nil
	}
	// With one snapshot and no fetch, a later job has either all of the files or none.
	if e.Current && (!alone || j.config.Fetch != nil) {
		others.Go(func() { e.remains = remainsOf(ctx, e.call) })
	}
	if j.config.Fetch == nil && j.large.Load() {
		return nil
	}
	reply, err := e.call(ctx, Request{Finish: true})
	e.looked, e.wrote = err == nil, reply.Wrote
	return err
}

// unlessDone returns the results of work. If ctx ends first it stops waiting, as work may be stuck on a
// file server.
func unlessDone[T any](ctx context.Context, work func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Fetching describes the progress of End, for the "waiting for" message.
func (j *Job) Fetching() string {
	if received := j.received.Load(); received > 0 {
		return fmt.Sprintf("--fetch to copy the files (%s so far)", visible.Size(received))
	}
	return "the hosts to look for what the ranks wrote, and to remove old snapshots"
}

func (j *Job) reportPlaces(endings []*ending) {
	// This has hosts by the text of a message. One example serves all hosts with the same
	// directory, so that they fold.
	places, examples := map[string][]string{}, map[string]string{}
	for _, e := range endings {
		text := "whatever the ranks wrote is kept in " + e.Dir
		if beside, found := strings.CutPrefix(e.wrote, "../"); found {
			text = "what the ranks wrote is kept in " + filepath.Join(filepath.Dir(e.Dir), beside)
		} else if e.wrote != "" {
			examples[e.Dir] = cmp.Or(examples[e.Dir], e.wrote)
			text = fmt.Sprintf("what the ranks wrote, such as %s, is kept in %s", examples[e.Dir], e.Dir)
		}
		if e.wrote != "" || !e.looked {
			places[text] = append(places[text], e.Hosts...)
		}
	}
	for _, text := range slices.Sorted(maps.Keys(places)) {
		j.log.Info().Msgf("%s: %s", hostfile.Fold(places[text]), text)
	}
}

func (j *Job) reportFetch(endings []*ending) error {
	troubles := map[string][]string{}
	var fetched []Entry
	var sources, failed []string
	for _, e := range endings {
		if len(e.fetched) > 0 {
			fetched, sources = append(fetched, e.fetched...), append(sources, e.Hosts[0])
		}
		if e.err != nil {
			text := "cannot fetch the files: " + e.err.Error()
			troubles[text] = append(troubles[text], e.Hosts...)
			if e.call != nil || e.Needed {
				failed = append(failed, e.Hosts[0])
			}
		}
	}
	for _, text := range slices.Sorted(maps.Keys(troubles)) {
		j.log.Warn().Msgf("%s: %s", hostfile.Fold(troubles[text]), text)
	}
	switch {
	case len(fetched) > 0:
		briefly(j.linkLatest)
		where := j.fetched()
		if machine, err := os.Hostname(); err == nil && j.config.CopyOf != "" {
			where += fmt.Sprintf(" on %s\n  gorun job fetch %s %s brings them to where you type it", machine, j.id, transport.Quote(j.config.Fetch))
		}
		j.log.Info().Msgf("fetched %s from %s into %s", amount(fetched), hostfile.Fold(sources), where)
	case len(endings) > 0 && len(troubles) == 0:
		j.log.Warn().Msgf("--fetch: the ranks wrote nothing that matches %s", strings.Join(j.config.Fetch, " or "))
	}
	if failed != nil {
		return errors.New("--fetch could not bring back the files of " + hostfile.Fold(failed))
	}
	return nil
}
