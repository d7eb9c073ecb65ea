package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher"
)

const (
	verbUsage = "gorun job VERB [JOB]"
	jobSyntax = "`gorun job` works on any of your jobs, also those in the foreground and those that have ended. " +
		"JOB is an id, the start of one, a `--name`, or the scheduler's id. It may be left out when there is only one job, or only one that runs."
)

// A verb is one row of the table from which the parser, the help, the man page, the
// completions and docs/reference.md of "gorun job" all come.
type verb struct {
	name string
	// options use only the names, arg and set of a flag.
	options []*flag
	// operands are as the usage shows them.
	operands, help string
}

func verbs() []verb { return verbsOf(new(launcher.JobCommand)) }

// verbsOf binds each option to its place in c.
func verbsOf(c *launcher.JobCommand) []verb {
	on := func(names string, to *bool) *flag { return &flag{names: names, set: constant(to, true)} }
	json := on("--json", &c.JSON)
	since := &flag{names: "--since", arg: "TIME", set: parsed(&c.Since, func(s string) (time.Time, error) { return parseSince(s, time.Now()) })}
	return []verb{
		{"list", []*flag{json, on("--all -a", &c.All),
			{names: "--state", arg: "STATE", set: list(&c.States, parseStates)},
			{names: "--name", arg: "PATTERN", set: parsed(&c.Name, notEmpty)},
			{names: "--batch", arg: "ID", set: parsed(&c.Batch, notEmpty)}, since,
		}, "", "List your jobs, the running and the recent first. STATE is `running`, `failed`, `succeeded` or one that is shown. TIME is an age such as `2d`, or a date."},
		{"status", []*flag{json}, "[JOB]", "Show how the job was started, and what its ranks are doing or why it ended."},
		{"stacks", []*flag{json}, "[JOB]", "Show where the ranks are, the odd ones first."},
		{"top", nil, "[JOB]", "Watch the ranks, and name the one that the others wait for."},
		{"logs", []*flag{on("-f --follow", &c.Follow),
			{names: "--rank", arg: "LIST", set: parsed(&c.Ranks, notEmpty)},
			{names: "--tail", arg: "N", set: optional(&c.Tail, func(n *int) func(string) error { return count(n, 0) })},
			since, on("--timestamps", &c.Timestamps),
		}, "[JOB]", "Print the job's output, or that of some ranks, or its last N lines. With `-f`, go on until it ends."},
		{"attach", nil, "[JOB]", "Follow the output, and exit with the job's status. Ctrl-C leaves it running."},
		{"wait", nil, "[JOB]", "Wait for the job to end, and exit with its status."},
		{"stop", nil, "[JOB]", "Stop the job as TERM does, and wait until it has."},
		{"signal", nil, "[JOB] SIGNAL", "Send the job a signal: USR1, USR2, INT, TERM, HUP or QUIT."},
		{"restart", nil, "[JOB]", "Start all ranks again, as for new code."},
		{"fetch", nil, "[JOB] PATTERN...", "Copy the files that match, of a job with `--sync`, to `gorun-fetched/` here."},
		{"remove", []*flag{on("--delete-rank-files", &c.DeleteRankFiles), on("--keep-snapshots", &c.KeepSnapshots)},
			"JOB", "Delete a job that is over, with its snapshots. One that holds ranks' files goes only with `--delete-rank-files`."},
	}
}

func (v verb) synopsis() string {
	words := []string{v.name}
	for _, f := range v.options {
		words = append(words, "["+strings.TrimSpace(f.spellings()[0]+" "+f.arg)+"]")
	}
	return strings.TrimSpace(strings.Join(append(words, v.operands), " "))
}

// spellings returns those of all its options, with spaces between.
func (v verb) spellings() string {
	var names []string
	for _, f := range v.options {
		names = append(names, f.names)
	}
	return strings.Join(names, " ")
}

func parseStates(s string) ([]string, error) {
	states, _ := splitCommas(strings.ToLower(s))
	if len(states) == 0 {
		return nil, errors.New("the value is empty")
	}
	return states, nil
}

// parseSince takes a date, a time of day or an age. A time of day is the last such.
func parseSince(s string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, s, now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, s); err == nil {
			t := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			if t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
			return t, nil
		}
	}
	age, err := parseDuration(s)
	if err != nil {
		return time.Time{}, fmt.Errorf("want an age such as 90m or 2d, or a time such as 14:30 or '2026-01-31 14:30', not %q", s)
	}
	return now.Add(-age), nil
}

func verbNames() (names []string) {
	for _, v := range verbs() {
		names = append(names, v.name)
	}
	return names
}

func jobHelp() string {
	text := "Usage:\n  " + verbUsage + "\n\n" + wrap("", jobSyntax) + "\nVerbs:\n"
	for _, v := range verbs() {
		text += twoColumns(v.synopsis(), v.help)
	}
	return text
}

// A typedOption is one as it was given, with its value if it has one.
type typedOption struct {
	name, value string
	hasValue    bool
}

// splitJobArgs tells the options, which may stand anywhere, from the other words.
func splitJobArgs(args []string) (options []typedOption, words []string) {
	var all table
	for _, v := range verbs() {
		all = append(all, section{flags: v.options})
	}
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if arg == "--" {
			return options, append(words, args...)
		} else if !strings.HasPrefix(arg, "-") {
			words = append(words, arg)
			continue
		}
		var o typedOption
		o.name, o.value, o.hasValue = strings.Cut(arg, "=")
		if f := all.named(o.name); f != nil && f.arg != "" && !o.hasValue && len(args) > 0 && !looksLikeFlag(args[0]) {
			o.value, o.hasValue, args = args[0], true, args[1:]
		}
		options = append(options, o)
	}
	return options, words
}

func (v verb) apply(o typedOption) error {
	f := table{{flags: v.options}}.named(o.name)
	switch {
	case f == nil:
		return fmt.Errorf("gorun job %s takes no %s", v.name, o.name)
	case o.hasValue != (f.arg != ""):
		return f.valueCountError()
	}
	if err := f.set(o.value); err != nil {
		return fmt.Errorf("%s: %w", o.name, err)
	}
	return nil
}

// parseJob reads the arguments after "gorun job". It returns no verb where help is wanted.
func parseJob(args []string) (c launcher.JobCommand, err error) {
	options, words := splitJobArgs(args)
	if slices.ContainsFunc(options, func(o typedOption) bool { return o.name == "-h" || o.name == "--help" }) || len(words) > 0 && words[0] == "help" {
		return c, nil
	}
	if len(words) == 0 {
		return c, fmt.Errorf("gorun job needs a verb: %s; to run a program named job, put -- before it", alternatives(verbNames()))
	}
	i := slices.Index(verbNames(), words[0])
	if guess := nearest(words[0], verbNames()); i < 0 && guess != "" {
		return c, fmt.Errorf("gorun job has no verb %q; did you mean %s?", words[0], guess)
	} else if i < 0 {
		return c, fmt.Errorf("gorun job has no verb %q; use %s, or put -- before a program named job", words[0], alternatives(verbNames()))
	}
	v, words := verbsOf(&c)[i], words[1:]
	usage := "usage: gorun job " + v.synopsis()
	for _, option := range options {
		if err := v.apply(option); err != nil {
			return c, fmt.Errorf("%w; %s", err, usage)
		}
	}
	if v.name == "fetch" {
		if len(words) == 0 || words[0] == "" {
			return c, fmt.Errorf("say which files to fetch; %s", usage)
		}
		c.Patterns, words = words, nil
	}
	if len(words) > len(strings.Fields(v.operands)) {
		return c, fmt.Errorf("too many words after gorun job %s; %s", v.name, usage)
	}
	if v.name == "signal" {
		if len(words) == 0 {
			return c, fmt.Errorf("say which signal to send; %s", usage)
		}
		c.Signal, words = words[len(words)-1], words[:len(words)-1]
	}
	if len(words) > 0 {
		// An empty word comes from "$id" after a start that failed. Any other job would be the wrong one.
		c.Job = words[0]
		if c.Job == "" {
			return c, fmt.Errorf("the job's name is empty; %s", usage)
		}
	}
	c.Verb = v.name
	return c, nil
}

// runJobCommand does what the arguments after "gorun job" ask, and returns the exit status.
func runJobCommand(ctx context.Context, args, environ []string, console launcher.Console) int {
	c, err := parseJob(args)
	status := exitBadInput
	c.Environ = environ
	if err == nil && c.Verb == "" {
		_, err = io.WriteString(console.Stdout, jobHelp())
		status, err = failureIf(err)
	} else if err == nil {
		status, err = c.Run(ctx, console)
	}
	if err != nil {
		console.Log.Error().Msg(err.Error())
	}
	return status
}
