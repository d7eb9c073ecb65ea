// Package notify owns --notify. It reads a job's events, and runs the user's shell command
// for a hang, a restart and the end. The job never waits for the command, and only gorun's
// own exit does, briefly.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
)

const (
	// limit bounds a call while the job runs, and endLimit the one for its end.
	limit    = time.Minute
	endLimit = 10 * time.Second
	// backlogLimit is how long the last call waits for the earlier ones.
	backlogLimit = 3 * time.Second
)

// Config describes a job to its owner's command.
type Config struct {
	// Command is shell text. Nothing is ever added to it.
	Command  string
	Environ  []string
	ID, Name string
	// Report makes the job's report, as in event.AttemptEnded.
	Report func(attempts []*outcome.Attempt, fallback bool) *outcome.Report
}

// message is what the command reads. Its own fields hide the report's of the same names.
type message struct {
	Event   string        `json:"event"`
	ID      string        `json:"id"`
	Name    string        `json:"name"`
	Batch   lineage.Batch `json:"scheduler,omitzero"`
	Summary string        `json:"summary"`
	// ExitCode is nil for a hang.
	ExitCode *int `json:"exit_code"`
	*outcome.Report
}

// A Notifier makes one call at a time, in the order of the events.
type Notifier struct {
	Config
	log zerolog.Logger
	// running ends when the calls before the last are given up.
	running context.Context
	giveUp  context.CancelFunc
	// read is closed after the last event. Until then the reader owns the rest.
	read     <-chan struct{}
	ended    []*outcome.Attempt
	current  outcome.Attempt
	fallback bool
	// failure is that of a call that failed too late for log.
	failure error
}

// Follow must be called before the job runs, and End after. Log takes the failures of calls.
func Follow(bus *event.Bus, config Config, log zerolog.Logger) *Notifier {
	n := &Notifier{Config: config, log: log, current: outcome.Attempt{Started: time.Now()}}
	n.running, n.giveUp = context.WithCancel(context.Background())
	n.read = bus.Subscribe(event.Reader{Read: n.note, Wants: func(e event.Event) bool {
		switch e.(type) {
		case event.RankStarting, event.StoodStill, event.AttemptEnded:
			return true
		}
		return false
	}})
	return n
}

func (n *Notifier) note(e event.Event) {
	var m message
	switch e := e.(type) {
	case event.RankStarting:
		slot := e.Source.Slot
		n.current.Ranks = slices.DeleteFunc(n.current.Ranks, func(r *outcome.Rank) bool { return r.Rank == slot.Rank })
		n.current.Ranks = append(n.current.Ranks, &outcome.Rank{Rank: slot.Rank, LocalRank: slot.LocalRank, Host: slot.Host})
		return
	case event.StoodStill:
		m = n.hang(e.Notice)
	case event.AttemptEnded:
		n.fallback = e.Fallback
		if e.Last {
			return // A failed requeue may yet change the verdict that End gets.
		}
		n.ended = append(n.ended, e.Attempt)
		n.current = outcome.Attempt{Number: e.Attempt.Number + 1, Started: e.Attempt.Ended}
		m = n.verdict("restart", n.ended, n.fallback)
	default:
		return
	}
	if err := n.call(n.running, m, limit); n.running.Err() != nil && n.failure == nil {
		n.failure = err
	} else if err != nil {
		n.log.Warn().Msg(err.Error())
	}
}

// hang describes an attempt that has no verdict yet, and so is not among the report's.
func (n *Notifier) hang(notice string) message {
	now := n.current
	now.Ended, now.Ending = time.Now(), &outcome.Ending{Kind: "running"}
	now.Ending.Message, _, _ = strings.Cut(notice, "\n")
	report := n.Report(append(slices.Clip(n.ended), &now), n.fallback)
	report.Attempts = report.Attempts[:len(n.ended)]
	return message{Event: "hang", Summary: notice, Report: report}
}

func (c Config) verdict(name string, attempts []*outcome.Attempt, fallback bool) message {
	last := attempts[len(attempts)-1]
	return message{Event: name, Summary: last.Summary(), ExitCode: new(last.Status()), Report: c.Report(attempts, fallback)}
}

// End makes the last call, for a job whose bus has been closed.
func (n *Notifier) End(ctx context.Context, last *outcome.Attempt) error {
	defer n.giveUp()
	select {
	case <-n.read:
	case <-ctx.Done():
	case <-time.After(backlogLimit):
	}
	n.giveUp()
	<-n.read
	return errors.Join(n.failure, n.call(ctx, n.verdict("end", append(n.ended, last), n.fallback), endLimit))
}

// Refused makes the only call of a job that never ran.
func (c Config) Refused(ctx context.Context, refusal *outcome.Attempt) error {
	return c.call(ctx, c.verdict("end", []*outcome.Attempt{refusal}, false), endLimit)
}

// lastLines keeps the end of what a command prints.
type lastLines struct{ *tail.Rank }

func (l lastLines) Write(data []byte) (int, error) {
	l.Add(true, data)
	return len(data), nil
}

// call leaves alone what a command that has ended started in the background, as mail does.
func (c Config) call(ctx context.Context, m message, limit time.Duration) error {
	m.ID, m.Name, m.Batch = c.ID, c.Name, lineage.BatchOf(c.Environ)
	input, err := json.Marshal(m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it was killed after %v", limit))
	defer cancel()
	script := c.Command
	if m.Outcome == outcome.ForRequeue {
		// Slurm is about to send TERM to every process of the job.
		script = "trap '' TERM; " + script
	}
	said := lastLines{tail.New()}
	cmd := proctree.NewShell(ctx, script)
	cmd.Env = append(slices.Clip(c.Environ), "GORUN_JOB_ID="+c.ID)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(input, '\n')), said, said
	cmd.LeaveBackground = true // A mailer may go on to deliver by itself.
	err = cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(context.Cause(ctx), context.Canceled):
		err = errors.New("it was cut short, as the job is over")
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	if line, _ := said.Last(); line != "" {
		err = fmt.Errorf("%w: %s", err, line)
	}
	return fmt.Errorf("the command of --notify failed for the job's %s: %w", m.Event, err)
}
