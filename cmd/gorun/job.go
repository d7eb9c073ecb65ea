package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher"
)

const (
	verbUsage = "gorun job VERB [JOB]"
	jobSyntax = "`gorun job` works on any of your jobs, also those in the foreground. JOB is an id, the start of one, or a `--name`. " +
		"It may be left out when there is only one job, or only one that runs."
)

// A verb is one row of the table from which the parser, the help, the man page, the
// completions and docs/reference.md of "gorun job" all come.
type verb struct {
	name string
	// option is the one flag that it takes, if any, in all its spellings.
	option string
	// operands are as the usage shows them.
	operands, help string
}

func verbs() []verb {
	return []verb{
		{"list", "--json", "", "List your jobs."},
		{"status", "--json", "[JOB]", "Show each rank's host, pid, state, CPU, memory and last output."},
		{"stacks", "--json", "[JOB]", "Show where the ranks are, the odd ones first."},
		{"top", "", "[JOB]", "Watch the ranks, and name the one that the others wait for."},
		{"logs", "-f --follow", "[JOB]", "Print the job's output. With `-f`, go on until it ends."},
		{"attach", "", "[JOB]", "Follow the output, and exit with the job's status. Ctrl-C leaves it running."},
		{"wait", "", "[JOB]", "Wait for the job to end, and exit with its status."},
		{"stop", "", "[JOB]", "Stop the job as TERM does, and wait until it has."},
		{"signal", "", "[JOB] SIGNAL", "Send the job a signal: USR1, USR2, INT, TERM, HUP or QUIT."},
		{"restart", "", "[JOB]", "Start all ranks again, as for new code."},
		{"fetch", "", "[JOB] PATTERN...", "Copy the files that match, of a job with `--sync`, to `gorun-fetched/` here."},
	}
}

func (v verb) synopsis() string {
	words := []string{v.name}
	if option, _, _ := strings.Cut(v.option, " "); option != "" {
		words = append(words, "["+option+"]")
	}
	return strings.TrimSpace(strings.Join(append(words, v.operands), " "))
}

func verbNames() (names []string) {
	for _, v := range verbs() {
		names = append(names, v.name)
	}
	return names
}

// jobName refuses an empty one, as from "$id" after a start that failed.
func jobName(to *string) func(string) error {
	return parsed(to, func(name string) (string, error) {
		if name == "" {
			return "", errors.New("the job's name is empty")
		}
		return name, nil
	})
}

func jobHelp() string {
	text := "Usage:\n  " + verbUsage + "\n\n" + wrap("", jobSyntax) + "\nVerbs:\n"
	for _, v := range verbs() {
		text += wrap(fmt.Sprintf("  %-*s", helpIndent-2, v.synopsis()), v.help)
	}
	return text
}

// parseJob reads the arguments after "gorun job". Flags may stand anywhere. It returns
// no verb where help is wanted.
func parseJob(args []string) (c launcher.JobCommand, err error) {
	var options, words []string
	for i, arg := range args {
		if arg == "--" {
			words = append(words, args[i+1:]...)
			break
		} else if strings.HasPrefix(arg, "-") {
			options = append(options, arg)
		} else {
			words = append(words, arg)
		}
	}
	if slices.Contains(options, "-h") || slices.Contains(options, "--help") || len(words) > 0 && words[0] == "help" {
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
	v, words := verbs()[i], words[1:]
	usage := "usage: gorun job " + v.synopsis()
	for _, option := range options {
		if !slices.Contains(strings.Fields(v.option), option) {
			return c, fmt.Errorf("gorun job %s takes no %s; %s", v.name, option, usage)
		}
		c.JSON, c.Follow = option == "--json", option != "--json"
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
		// As from "$id" after a start that failed. Any other job would be the wrong one.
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
