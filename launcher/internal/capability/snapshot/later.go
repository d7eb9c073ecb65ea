package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
)

// FetchLater is "gorun job fetch". It needs nothing of the job's launcher, and only reads the
// snapshots. Reach logs in to a host.
func FetchLater(ctx context.Context, config *Config, l Ledger, reach func(hostfile.Host) (Call, error), log zerolog.Logger) error {
	j := NewJob(config, l.ID, log)
	defer j.Stop()
	var endings []*ending
	groups := map[*ending]Group{}
	for i, group := range slices.Concat(l.Groups, l.Former) {
		e := &ending{Holder: Holder{Place: Place{Token: group.Token}, Current: i < len(l.Groups), Needed: i < len(l.Groups)}}
		e.Hosts = plan.Names(group.Hosts)
		slices.Sort(e.Hosts)
		endings, groups[e] = append(endings, e), group
	}
	eachEnding(endings, func(e *ending) (err error) {
		group := groups[e]
		e.call = findSnapshot(ctx, &l, group, []Call{onThisMachine(config.Environ)})
		for _, host := range group.Hosts[:min(len(group.Hosts), hostsTried)] {
			if e.call != nil {
				break
			}
			var call Call
			call, err = reach(host)
			if err == nil {
				e.call = findSnapshot(ctx, &l, group, []Call{j.within(10, call)})
				err = errors.New("the job's snapshot is no longer there")
			}
		}
		if e.call != nil {
			return nil
		}
		return err
	})
	if err := j.fetchAll(ctx, endings, config.Fetch, j.fetched()); err != nil {
		return err
	}
	if !slices.ContainsFunc(endings, func(e *ending) bool { return e.err != nil || e.fetched != nil }) {
		return fmt.Errorf("the ranks of job %s have written nothing that matches %s", l.ID, strings.Join(config.Fetch, " or "))
	}
	return j.reportFetch(endings)
}
