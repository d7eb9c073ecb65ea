package main

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher"
)

func TestJobCommandLines(t *testing.T) {
	for line, want := range map[string]launcher.JobCommand{
		"--json list":        {Verb: "list", JSON: true},
		"logs bert -f":       {Verb: "logs", Job: "bert", Follow: true},
		"signal USR1":        {Verb: "signal", Signal: "USR1"},
		"signal bert 10":     {Verb: "signal", Job: "bert", Signal: "10"},
		"stop help":          {Verb: "stop", Job: "help"},
		"stop bert --help":   {},
		"status -- 'my job'": {Verb: "status", Job: "my job"},
	} {
		got, err := parseJob(words(t, line))
		check(t, err)
		wantEqual(t, got, want)
	}
	for line, want := range map[string]string{
		"": "needs a verb", "stack": "did you mean stacks?", "xyz": "put -- before a program", "stop --json": "takes no --json",
		"list bert": "too many words", "stop a b": "too many words", "signal": "which signal", "stop ''": "name is empty",
	} {
		if _, err := parseJob(words(t, line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
}
