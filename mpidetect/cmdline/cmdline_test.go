package cmdline

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestCalls(t *testing.T) {
	list := strings.Fields
	for line, want := range map[string]Call{
		"python t.py -m x":                {Script: "t.py", Args: list("-m x")},
		"python -uW ignore -Xdev -- t.py": {Options: list("-u -W ignore -X dev"), Letters: "u", Script: "t.py"},
		"python -Impkg -c 1":              {Options: list("-I"), Letters: "I", Module: "pkg", Args: list("-c 1")},
		"python -c pass a":                {Code: "pass", Args: list("a")},
		"python - t.py":                   {Args: list("t.py")},
		"python -uVu t.py":                {Options: list("-uVu"), Letters: "uVu", Unusual: "-uVu", Script: "t.py"},
		"python --version":                {Options: list("--version"), Unusual: "--version"},
		"python -m":                       {Unusual: "-m"},
		"sh -eo pipefail s.sh -c":         {Options: list("-eo pipefail"), Letters: "eo", Script: "s.sh", Args: list("-c")},
		"sh -c -e true sh a":              {Options: list("-c -e"), Letters: "ce", Code: "true", Args: list("sh a")},
		"sh --rcfile rc s.sh":             {Options: list("--rcfile rc"), Unusual: "--rcfile", Script: "s.sh"},
		"sh -s a":                         {Options: list("-s"), Letters: "s", Unusual: "-s", Args: list("a")},
	} {
		words, read := list(line), Shell
		if IsPython(words[0]) {
			read = Python
		}
		if diff := cmp.Diff(want, read(words[1:]), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: %s", line, diff)
		}
	}
}

func TestShebang(t *testing.T) {
	path := filepath.Join(t.TempDir(), "script")
	for text, want := range map[string]string{
		"#! /usr/bin/env\tsh -e\ntrue":  "/usr/bin/env|sh|-e",
		"#!/bin/sh":                     "/bin/sh",
		"#!/bin/sh\r\n":                 "/bin/sh\r",
		"\ufeff#!/bin/sh\n":             "",
		"#!" + strings.Repeat("a", 300): "",
	} {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(Shebang(path), "|"); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// commands joins words with commas, and marks a command that is not complete.
func commands(text string) string {
	var found []string
	for c := range NewScript(Call{Code: text, Args: []string{"/bin/s.sh", "x y", "z"}}, "", []string{"HOME=/h"}).Commands() {
		found = append(found, strings.Join(c.Args, ",")+map[bool]string{false: "?"}[c.Complete])
	}
	return strings.Join(found, " ")
}

func TestCommands(t *testing.T) {
	for text, want := range map[string]string{
		"a 1 \\\r\n 2 >log 2>&1 | b 'c; d' # e":         "a,1,2 b,c; d",
		": '\nhidden\n'\ncat <<E\nhidden\nE\n":          ":,\nhidden\n cat",
		"a ${B:?} $((1/0))":                             "a?",
		"exec >log; exec a; b":                          "a",
		"if a; then exit; fi; f() { b; }; exit; c":      "a exit b exit",
		`export A="1 2"; A+=3; B=4 a $A "$A" ${B:-5} ~`: "a,1,23,1 23,5,/h",
		`: ${N:=2}; a $N "$@" $(dirname "$0")/b`:        ":,2 a,2,x y,z,/bin/b dirname,/bin/s.sh",
		"a $UNSET b; N=$(c); d $N; e <(f)":              "a,b? c d? e,/dev/fd/63 f",
		"a\nforeach x (1 2)\n b\nend":                   "a b end",
	} {
		if got := commands(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzCommands(f *testing.F) {
	f.Add("A=${B:-x}$A; . v/bin/activate && cd ${0%/*} | exec env -u \\\n python -c 'import a; b' \"${@:2}\" $((1/A)) ${A[1]} {1..3} @(a|b) ${A@Q}")
	f.Fuzz(func(t *testing.T, text string) {
		for c := range NewScript(Call{Code: text}, "", nil).Commands() {
			if len(c.Args) == 0 {
				t.Error("a command has no words")
			}
		}
	})
}
