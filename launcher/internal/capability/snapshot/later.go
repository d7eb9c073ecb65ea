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
	seats := map[*ending]Seat{}
	for i, seat := range slices.Concat(l.Seats, l.Former) {
		e := &ending{Holder: Holder{Place: Place{Token: seat.Token}, Current: i < len(l.Seats), Needed: i < len(l.Seats)}}
		e.Hosts = plan.Names(seat.Hosts)
		slices.Sort(e.Hosts)
		endings, seats[e] = append(endings, e), seat
	}
	eachEnding(endings, func(e *ending) (err error) {
		seat := seats[e]
		e.call = findSnapshot(ctx, &l, seat, []Call{onThisMachine(config.Environ)})
		for _, host := range seat.Hosts[:min(len(seat.Hosts), hostsTried)] {
			if e.call != nil {
				break
			}
			var call Call
			call, err = reach(host)
			if err == nil {
				e.call, err = findSnapshot(ctx, &l, seat, []Call{j.within(10, call)}), errors.New("the job's snapshot is no longer there")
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
