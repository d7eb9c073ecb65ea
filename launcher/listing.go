package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/watch"
)

// JobCommand is one use of "gorun job", on the jobs that were run with Options.Listed.
type JobCommand struct {
	// Verb is list, status, stacks, top, logs, attach, wait, stop, signal, restart, fetch or remove.
	Verb string
	// Job is an id, a name or a scheduler's id. It may be empty where there is only one.
	Job string
	// Signal is the name or number of the one to send.
	Signal       string
	JSON, Follow bool
	// Patterns are as in Options.Fetch. Without a Job, the first may be one's id or name.
	Patterns []string
	// Name, Batch, States and Since limit list to the jobs whose name fits a shell's pattern,
	// that ran in a scheduler's job, that are in one of the states, and that have run since then.
	// All has it leave none of those out on a terminal.
	Name, Batch string
	States      []string
	Since       time.Time
	All         bool
	// Ranks, Tail and Since limit logs to a list of ranks such as "0,8-15", to so many last
	// lines, and to what was printed since then. Timestamps has it start each line with the time.
	Ranks      string
	Tail       *int
	Timestamps bool
	// DeleteRankFiles has remove delete the snapshots that hold ranks' files too, and
	// KeepSnapshots has it leave the hosts alone.
	DeleteRankFiles, KeepSnapshots bool
	// Environ is as in Options.
	Environ []string
}

// Run prints the answer, and returns the status to exit with.
func (c JobCommand) Run(ctx context.Context, console Console) (int, error) {
	if c.Verb == "fetch" {
		return c.fetch(ctx, console.Log)
	}
	status, err := control.Command{Verb: c.Verb, Job: c.Job, Signal: c.Signal, JSON: c.JSON, Follow: c.Follow, Environ: c.Environ,
		Name: c.Name, Batch: c.Batch, States: c.States, Since: c.Since, All: c.All, Ranks: c.Ranks, Tail: c.Tail, Timestamps: c.Timestamps,
		DeleteRankFiles: c.DeleteRankFiles, KeepSnapshots: c.KeepSnapshots,
		RemoveSnapshots: func(r record.Record) (bool, error) { return c.removeSnapshots(ctx, r, console.Log) },
		Stdout:          console.Stdout, Stderr: console.Stderr, Log: console.Log,
		BeforeRestart: func(r record.Record) error { return resendSource(ctx, r, c.Environ, console.Log) }}.Run(ctx)
	if _, none := errors.AsType[control.NoJobError](err); none && c.Verb == "remove" {
		return c.removeUnrecorded(ctx, err, console.Log)
	}
	return status, err
}

// RecordRefusal tells "gorun job" of a job that was refused, so that neither its name nor
// its script leads to an earlier job. Detach does this by itself.
func RecordRefusal(o Options, detached bool, status int, why error) {
	refusedStart(o, detached, status, why).Save()
}

func refusedStart(o Options, detached bool, status int, why error) control.FailedStart {
	return failedStart(o, detached, status, why.Error(), []byte(formatMessage(event.Message{Text: why.Error()})))
}

func failedStart(o Options, detached bool, status int, why string, messages []byte) control.FailedStart {
	if record.CheckName(o.Name) != nil {
		o.Name = ""
	}
	shown := record.Job{ID: o.refusalID(), Name: o.Name, Detached: detached, Command: o.Command}
	var values record.Concealer
	details := o.details(&values)
	return control.FailedStart{Job: shown, Details: details, Status: status, Why: values.Message(why), Messages: []byte(values.Message(string(messages))),
		Environ: o.Environ, History: o.History != nil}
}

func (o Options) refusalID() string {
	if o.History == nil {
		return ""
	}
	return o.History.RefusalID
}

// details returns what a job's record says of its options.
func (o Options) details(values *record.Concealer) record.Details {
	d := record.Details{Gorun: o.Version, LogDir: fullPath(o.OutputDir), Report: fullPath(o.ReportFile)}
	d.TypedIn, _ = os.Getwd() // It may have been deleted.
	for _, entry := range o.Env {
		name, _, _ := strings.Cut(entry, "=")
		d.Variables = append(d.Variables, name)
	}
	slices.Sort(d.Variables)
	d.Variables = slices.Compact(d.Variables)
	if h := o.History; h != nil && len(h.Flags)+len(h.Command) > 0 {
		d.Invocation = slices.Concat([]string{"gorun"}, values.Flags(h.Flags, o.Name, o.OutputDir, o.ReportFile, o.Dir), values.Command(h.Command))
	}
	return d
}

func fullPath(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		return full
	}
	return path
}

// list makes a job known to "gorun job", and returns a function to call at its end.
// That then calls notify. It fails only for a detached job.
func (e *execution) list(watcher *watch.Watcher, notify func(*outcome.Attempt) error) (func(*outcome.Attempt), error) {
	j := e.job
	if !e.options.Listed {
		return func(last *outcome.Attempt) {
			if err := notify(last); err != nil {
				e.console.Log.Warn().Msg(err.Error())
			}
		}, nil
	}
	config := control.Config{
		Job: j, Watcher: watcher, Wide: e.leavesThisMachine, Environ: e.options.Environ, CheckRestart: e.checkRestart,
		Shown: record.Job{Name: e.options.Name, Detached: e.detached != nil, Command: e.spec.Command, Directory: e.spec.Dir,
			Size: e.spec.NumProc, Hosts: hostfile.Fold(plan.Names(e.Hosts))},
		Login:   record.LoginOf(hostfile.Host{}, e.spec.Transport),
		Look:    output.Console{Config: e.output, Level: j.Log.GetLevel(), Format: formatMessage},
		Details: e.options.details(&record.Concealer{}), History: e.options.History != nil, Filed: notify, Log: e.console.Log,
	}
	if e.sync != nil {
		config.Snapshots = e.sync.Locations.List
	}
	if e.detached != nil {
		config.Details.TypedIn = cmp.Or(e.detached.Dir, config.Details.TypedIn)
		config.Details.Git = e.detached.Git
		config.Login.Host = e.detached.Coordinator
		config.Login.Dir = config.Details.TypedIn
		config.Source = e.detached.Source
		config.Origin = e.detached.Origin
	}
	server, err := control.Serve(config)
	if err != nil {
		return nil, launchError{fmt.Errorf("a detached job needs a place for its record and output: %w; "+
			"set XDG_STATE_HOME to a directory that you can write", err)}
	}
	if e.detached != nil {
		return e.detached.report(j, server), nil
	}
	return server.End, nil
}

// leavesThisMachine reports whether the job has to do with other machines. Its user
// is then likely to be on one of them, and perhaps unable to log in here.
func (p *blueprint) leavesThisMachine() (leaves bool) {
	if p.allocation != nil || p.spec.Elastic != nil && p.spec.Elastic.Discovery != "" {
		return true
	}
	_ = p.withDialer(func(d *transport.Dialer) { // readOptions has seen it work
		leaves = slices.ContainsFunc(p.spec.Hosts, func(host hostfile.Host) bool { return !d.IsLocal(host) })
	})
	return leaves
}
