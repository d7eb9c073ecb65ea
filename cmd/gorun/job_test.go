package main

import (
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/launcher"
)

func TestJobCommandLines(t *testing.T) {
	for line, want := range map[string]launcher.JobCommand{
		"--json list":  {Verb: "list", JSON: true},
		"logs bert -f": {Verb: "logs", Job: "bert", Follow: true},
		"logs --tail 5 --rank=0,2 bert --timestamps": {Verb: "logs", Job: "bert", Tail: new(5), Ranks: "0,2", Timestamps: true},
		"list --state Failed,running --name 'b*'":    {Verb: "list", States: []string{"failed", "running"}, Name: "b*"},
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
		"logs --tail": "needs a value", "logs --tail -1": "--tail", "logs --since never": "want an age", "list --json=1": "takes no value",
		"list bert": "too many words", "stop a b": "too many words", "signal": "which signal", "stop ''": "name is empty",
	} {
		if _, err := parseJob(words(t, line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
}

func TestSinceTakesAnAgeOrATime(t *testing.T) {
	now := time.Date(2026, 3, 10, 9, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"90m": "2026-03-10 07:30:00", "2d": "2026-03-08 09:00:00", "08:15": "2026-03-10 08:15:00", "23:00": "2026-03-09 23:00:00",
		"2026-01-31": "2026-01-31 00:00:00", "2026-01-31 14:30": "2026-01-31 14:30:00",
	} {
		got, err := parseSince(text, now)
		check(t, err)
		wantEqual(t, got.Format(time.DateTime), want)
	}
}
