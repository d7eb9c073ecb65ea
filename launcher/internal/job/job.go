package job

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/transport"
)

// Job is what lasts from one attempt to the next.
type Job struct {
	Spec
	Console
	dialer dialer
	ctx    context.Context
	began  time.Time
	// self is the gorun that a scheduler starts on the hosts.
	self  string
	input <-chan []byte

	// askedToStop is when the user first did, and hurried when they did again.
	askedToStop, hurried time.Time
	// writers counts those waiting for the console, which last took something at
	// written, in Unix nanoseconds.
	writers, written atomic.Int64
}

// New contacts no host.
func New(ctx context.Context, spec Spec, console Console) (*Job, error) {
	d, err := transport.New(spec.Transport)
	if err != nil {
		return nil, err
	}
	d.Log = console.Log
	return &Job{Spec: spec, Console: console, dialer: d, ctx: ctx, began: time.Now(), self: cmp.Or(spec.Transport.AgentPath, spec.Transport.Self)}, nil
}

// Run returns when nothing of the job is left, with at least one attempt. It has
// printed the summaries of all but the last.
func (j *Job) Run() []*outcome.Attempt {
	defer j.dialer.Close()
	var attempts []*outcome.Attempt
	var avoided []string
	for {
		a := j.newAttempt(len(attempts))
		if j.Elastic != nil {
			a.runElastic()
		} else {
			a.runFixed(j.without(avoided))
		}
		a.wrapUp()
		if a.delegateFailed && j.Fallback != nil && a.Ending.Kind == outcome.NotStarted && j.askedToStop.IsZero() {
			j.Log.Warn().Msgf("using the built-in launcher, as the program seems to need no MPI and %s", a.Ending.Message)
			j.Job = *j.Fallback
			continue
		}
		attempts = append(attempts, &a.Attempt)

		// Hosts that were lost earlier get another chance if there is no other way.
		replaced := false
		for _, hosts := range [][]string{slices.Concat(avoided, a.lostHosts), a.lostHosts, avoided} {
			if _, err := hostfile.Assign(j.without(hosts), j.NumProc); err == nil {
				replaced = len(a.lostHosts) > 0 && slices.Contains(hosts, a.lostHosts[0])
				avoided = hosts
				break
			}
		}
		if len(attempts) > j.MaxRestarts || !j.askedToStop.IsZero() || !worthRetrying(a.Ending, replaced) {
			return attempts
		}
		j.Log.Warn().Msg(a.Summary())
		if replaced && j.Elastic == nil {
			j.Log.Info().Msgf("restart %d of %d, without %s", len(attempts), j.MaxRestarts, hostfile.Fold(avoided))
		} else {
			j.Log.Info().Msgf("restart %d of %d", len(attempts), j.MaxRestarts)
		}
	}
}

func worthRetrying(e *outcome.Ending, hostsReplaced bool) bool {
	if e == nil {
		return false
	}
	switch e.Kind {
	case outcome.Interrupted, outcome.TimedOut, outcome.OutputFailed:
		return false
	case outcome.NotStarted:
		return hostsReplaced
	}
	return true
}

func (j *Job) without(names []string) []hostfile.Host {
	return slices.DeleteFunc(slices.Clone(j.Hosts), func(h hostfile.Host) bool { return slices.Contains(names, h.Name) })
}

// Close waits for the console to take the last lines, unless the user has asked
// to stop and it is stuck.
func (j *Job) Close() {
	a := j.newAttempt(0)
	defer a.close()
	flushed := false
	a.background(func() func() {
		j.writing(j.Printer.Close)
		return func() { flushed = true }
	})
	a.await(forever, nil, func() bool { return flushed || j.givenUp() })
}

// writing runs something that waits for the console.
func (j *Job) writing(write func()) {
	if j.writers.Add(1) == 1 {
		j.written.Store(time.Now().UnixNano())
	}
	write()
	j.written.Store(time.Now().UnixNano())
	j.writers.Add(-1)
}

// givenUp reports that the user should no longer be kept waiting for an orderly end.
func (j *Job) givenUp() bool {
	const patience = 2 * time.Second
	if !j.hurried.IsZero() && time.Since(j.hurried) > patience {
		return true
	}
	return !j.askedToStop.IsZero() && j.writers.Load() > 0 && time.Since(time.Unix(0, j.written.Load())) > patience
}
