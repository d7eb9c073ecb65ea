package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

const (
	exitFailure  = 1
	exitBadInput = 2
)

// Command is one use of "gorun job".
type Command struct {
	Verb string
	// Job is an id, the start of one, a name, a scheduler's id, or empty.
	Job          string
	Signal       string
	JSON, Follow bool
	// These are as in launcher.JobCommand.
	Ranks, Name, Batch                              string
	States                                          []string
	Since                                           time.Time
	Tail                                            *int
	Timestamps, All, DeleteRankFiles, KeepSnapshots bool

	Environ        []string
	Stdout, Stderr io.Writer
	Log            zerolog.Logger
	// BeforeRestart must succeed for a restart to be asked for.
	BeforeRestart func(record.Record) error

	// RemoveSnapshots deletes a job's snapshots, and reports whether ranks' files are left.
	RemoveSnapshots func(record.Record) (filesKept bool, _ error)

	client
	// output takes the chunks of an answer.
	output func(record.Chunk) error
}

// Run returns the status to exit with, and an error to show.
func (c Command) Run(ctx context.Context) (int, error) {
	if c.Verb == "signal" {
		sig, err := parseSignal(c.Signal)
		if err != nil {
			return exitBadInput, err
		}
		c.Signal = unix.SignalName(sig)
	}
	if err := cmp.Or(c.checkFilters(), c.checkRemove()); err != nil {
		return exitBadInput, err
	}
	if (output.Config{ShowRanks: c.Ranks}).Validate() != nil {
		return exitBadInput, fmt.Errorf("--rank: want a rank or a list such as 0,8-15, not %q", c.Ranks)
	}
	store, err := record.Locate(c.Environ)
	var records []record.Record
	if err == nil {
		c.client = client{store, append([]string{}, c.Environ...)}
		records, err = store.Prune(store.Now(), func(err error) { c.Log.Warn().Msg(err.Error()) })
	}
	if err != nil {
		return exitFailure, fmt.Errorf("cannot read the records of your jobs: %w", err)
	}
	if c.Verb == "list" {
		if err := c.list(ctx, records); err != nil {
			return exitFailure, err
		}
		return 0, nil
	}
	refresh := func(records []record.Record) []record.Record {
		fresh := slices.Clone(records)
		c.refreshInPlace(ctx, fresh)
		return fresh
	}
	r, err := choice{c.Verb, c.Job, c.Follow, lineage.Here(c.Environ), store, refresh, c.Log}.among(records)
	if err == nil {
		err = c.checkLogOptions(r)
	}
	if err != nil {
		return exitBadInput, err
	}
	if r.Over() {
		r = c.reload(r) // The listing may have had only part of it.
	}
	if r.Superseded && givesStatus(c.Verb) && (c.Job == "" || c.Job == r.Name) {
		return exitFailure, fmt.Errorf("the last job named %s did not start, or left no record; the one before it is %s", r.Name, r.ID)
	}
	status, err := c.apply(ctx, r)
	if errors.Is(err, errInterrupted) {
		return exitInterrupted, nil
	} else if err != nil {
		return exitFailure, fmt.Errorf("%s: %w", r.Title(), err)
	}
	return status, nil
}

// givesStatus reports whether a verb exits with the job's status.
func givesStatus(verb string) bool { return verb == "wait" || verb == "attach" }

func (c Command) apply(ctx context.Context, r record.Record) (status int, err error) {
	switch c.Verb {
	case "status":
		last, err := c.askOnce(ctx, r, request{Question: askRanks})
		if err != nil {
			return 0, err
		}
		return 0, c.printStatus(last)
	case "stacks":
		last, err := c.order(ctx, r, request{Question: askStacks})
		if err != nil {
			return 0, err
		}
		return 0, c.printStacks(last)
	case "top":
		_, err = c.order(ctx, r, request{Question: askTop})
	case "signal":
		_, err = c.order(ctx, r, request{Question: askSignal, Signal: c.Signal})
	case "restart":
		if err := c.BeforeRestart(r); err != nil {
			return 0, err
		}
		_, err = c.order(ctx, r, request{Question: askRestart})
	case "stop":
		err = c.stop(ctx, r)
	case "remove":
		err = c.remove(ctx, r)
	case "logs":
		err = c.logs(ctx, r)
	case "attach":
		return c.attach(ctx, r)
	case "wait":
		return c.wait(ctx, r)
	default:
		err = fmt.Errorf("there is no verb %q", c.Verb)
	}
	return 0, err
}

func (c Command) wait(ctx context.Context, r record.Record) (int, error) {
	last, err := c.follow(ctx, r, request{Question: askEnd})
	if err != nil {
		return 0, err
	}
	status, err := statusOf(last.Job)
	switch {
	case err != nil || last.Job.Message == "":
	case status != 0:
		c.Log.Error().Msg(r.Title() + ": " + last.Job.Message)
	default:
		c.Log.Warn().Msg(r.Title() + ": " + last.Job.Message)
	}
	return status, err
}

// askOnce prints what comes before the last reply.
func (c Command) askOnce(ctx context.Context, r record.Record, q request) (reply, error) {
	return c.askFrom(ctx, r, &q)
}

// askFrom also moves q past the output that has been printed.
func (c Command) askFrom(ctx context.Context, r record.Record, q *request) (reply, error) {
	last, err := c.ask(ctx, r, *q, func(next reply) (err error) {
		if chunk := next.Output; chunk != nil {
			q.From, q.Last = chunk.Next, 0
			err = c.output(*chunk)
		} else if next.Screen != "" {
			err = c.printScreen(next.Screen, output.Config{Environ: c.Environ}.AllowsEscapes())
		} else if next.Warning != "" {
			c.Log.Warn().Msg(next.Warning)
		}
		return err
	})
	if err == nil && last.Refusal != "" {
		err = errors.New(last.Refusal)
	}
	return last, err
}

// order fails unless a running launcher has carried out the request.
func (c Command) order(ctx context.Context, r record.Record, q request) (reply, error) {
	last, err := c.askOnce(ctx, r, q)
	if err == nil && !last.Done {
		err = notRunning(last.Job)
	}
	return last, err
}

// follow asks again until it has the whole answer of a job that is over. It outlasts
// an outage, and takes the rest from the files once the launcher has gone.
func (c Command) follow(ctx context.Context, r record.Record, q request) (reply, error) {
	for warned := false; ; {
		last, err := c.askFrom(ctx, r, &q)
		if ctx.Err() != nil {
			return last, context.Cause(ctx)
		}
		if err != nil && !errors.Is(err, errCutOff) || err == nil && last.Job.Over() {
			return last, err
		}
		pause := 100 * time.Millisecond
		if err == nil {
			pause = 2 * time.Second
			if !warned {
				c.Log.Warn().Msgf("%s: %s; still trying", r.Title(), last.Job.Message)
			}
			warned = true
		}
		if !interrupt.Sleep(ctx, pause) {
			return last, context.Cause(ctx)
		}
	}
}

// stop returns once the job is over, which it may be already.
func (c Command) stop(ctx context.Context, r record.Record) error {
	last, err := c.askOnce(ctx, r, request{Question: askSignal, Signal: "SIGTERM"})
	switch {
	case errors.Is(err, errCutOff): // It may have ended that quickly.
		last, err = c.askOnce(ctx, r, request{Question: askJob})
		if err == nil && !last.Job.Over() {
			err = errCutOff
		}
	case err != nil:
	case last.Done:
		slow := time.AfterFunc(2*time.Second, func() { c.Log.Info().Msgf("waiting for the ranks of %s to end", r.Title()) })
		defer slow.Stop()
		last, err = c.follow(ctx, r, request{Question: askEnd})
		if err == nil && last.Job.State == record.Stale {
			c.Log.Warn().Msgf("%s: %v", r.Title(), notRunning(last.Job))
		}
	case last.Job.Over():
		c.Log.Info().Msgf("%s: %v", r.Title(), notRunning(last.Job))
	default:
		err = notRunning(last.Job)
	}
	return err
}

func statusOf(job *record.Job) (int, error) {
	if job.ExitCode == nil {
		return 0, notRunning(job)
	}
	return *job.ExitCode, nil
}

func notRunning(job *record.Job) error {
	switch {
	case job.ExitCode != nil:
		return fmt.Errorf("it has ended, with status %d", *job.ExitCode)
	case job.State == record.Ended:
		return errors.New("it has ended, and " + job.Message)
	}
	return fmt.Errorf("it is %s: %s", job.State, job.Message)
}

// parseSignal takes USR1, sigusr1 or this system's number for it.
func parseSignal(text string) (syscall.Signal, error) {
	sig := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	if number, err := strconv.Atoi(text); err == nil {
		sig = syscall.Signal(number)
	}
	if !slices.Contains([]syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, sig) {
		return 0, fmt.Errorf("a job takes no signal %q: USR1 and USR2 go to every rank, INT, TERM, HUP and QUIT stop it, and a second INT kills it", text)
	}
	return sig, nil
}
