package job

import (
	"context"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/cluster"
	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/run"
)

// Examine puts questions to the hosts in place of running the job, and leaves no
// agent. It also returns the signal that cut it short, or 0. The end of ctx counts
// as TERM.
func (j *Job) Examine(ctx context.Context, q cluster.Questions) (found cluster.Examination, stop syscall.Signal) {
	defer j.Bus.Close()
	defer j.end()
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		found = j.cluster.Examine(asking, q)
		j.cluster.Close()
	}()
	ticks := time.NewTicker(run.TickInterval)
	defer ticks.Stop()
	for {
		select {
		case <-j.inputs: // a host's loss shows in its finding
		case <-ticks.C:
			j.showWait("")
		case received := <-j.signals:
			if sig, _ := received.(syscall.Signal); !proctree.ForRanks(sig) {
				stop = sig
				cancel()
			}
		case <-done:
			if stop == 0 && ctx.Err() != nil {
				stop = syscall.SIGTERM
			}
			j.publishWait(event.Waiting{})
			const forMessages = 2 * time.Second
			flushing, cancel := context.WithTimeout(j.lasting, forMessages)
			defer cancel()
			j.Bus.Flush(flushing)
			return found, stop
		}
	}
}
