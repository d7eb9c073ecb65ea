package launcher

import (
	"context"
	"os"
	"os/signal"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/launchside/notify"
)

// notifier follows the job for Options.Notify, and returns what must be told of its end.
func (e *execution) notifier() func(*outcome.Attempt) error {
	o := e.options
	if o.Notify == "" {
		return func(*outcome.Attempt) error { return nil }
	}
	n := notify.Follow(e.job.Bus, notify.Config{Command: o.Notify, Environ: o.Environ, ID: e.job.ID, Name: o.Name, Report: e.verdict}, e.job.Log)
	return func(last *outcome.Attempt) error {
		// Ctrl-C cuts the call short. TERM does not, as that is how a scheduler ends a job.
		ctx, stop := context.Background(), func() {}
		if e.console.Signals != nil && !signal.Ignored(os.Interrupt) {
			ctx, stop = signal.NotifyContext(ctx, os.Interrupt)
		}
		defer stop()
		return n.End(ctx, last)
	}
}

func (o Options) notifyOfRefusal(status int, why error) error {
	if o.Notify == "" {
		return nil
	}
	report := func(attempts []*outcome.Attempt, _ bool) *outcome.Report {
		return outcome.NewReport(o.Version, nil, attempts)
	}
	return notify.Config{Command: o.Notify, Environ: o.Environ, ID: o.refusalID(), Name: o.Name, Report: report}.Refused(context.Background(), refusal(status, why))
}
