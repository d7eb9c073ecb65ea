package snapshot

import (
	"context"
	"testing"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
)

func TestAFetchThatNeverEndsDoesNotCostTheRequeue(t *testing.T) {
	j := newSite(t, ":").start("*")
	j.config.Timeout = time.Hour
	j.on("a", "echo rank >ckpt")
	h := j.hosts["a"]
	endless := func(ctx context.Context, r Request) (Reply, error) {
		if r.Read == nil {
			return h.call(ctx, r)
		}
		<-ctx.Done()
		return Reply{}, context.Cause(ctx)
	}
	warning := run.Warning{Lead: time.Minute, End: time.Now().Add(requeueReserve + time.Second), MaxRequeues: 1}
	c := &copies{Job: cluster.Job{Plan: &plan.Job{Warning: warning}, Fleet: fleet.NewWith(nil)}, config: j.config, snapshot: j.Job}
	must(t, c.finish([]Holder{{Hosts: []string{"a"}, Place: h.Place, Reach: func() (Call, error) { return endless, nil }}}))
	wantText(t, &j.log, "the allocation is about to end")
}
