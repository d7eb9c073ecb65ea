package job

import (
	"context"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
)

// Examine has ask use the hosts in place of running the job, shows what it waits for, and
// leaves no agent. It returns the signal that cut it short, or 0. The end of ctx counts as TERM.
func (j *Job) Examine(ctx context.Context, ask func(context.Context, *cluster.Cluster)) syscall.Signal {
	defer j.Bus.Close()
	defer j.end()
	j.fleet.LogTo(j.Log)
	asking, stop := interrupt.Context(ctx, j.signals)
	done := make(chan struct{})
	go func() {
		defer close(done)
		ask(asking, j.cluster)
		j.cluster.Close()
	}()
	ticks := time.NewTicker(run.TickInterval)
	defer ticks.Stop()
	for !fleet.IsClosed(done) {
		select {
		case <-j.inputs: // A host's loss shows in its answers.
		case <-ticks.C:
			j.showWait("")
		case <-done:
		}
	}
	sig := stop()
	j.publishWait(event.Waiting{})
	const forMessages = 2 * time.Second
	flushing, cancel := context.WithTimeout(j.lasting, forMessages)
	defer cancel()
	j.Bus.Flush(flushing)
	return sig
}
