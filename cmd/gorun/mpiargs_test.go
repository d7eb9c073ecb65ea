package main

import (
	"slices"
	"testing"
)

func TestMPIArgsExpandVariablesAndRunNothing(t *testing.T) {
	environ := []string{"A=1", "TWO=x y", `ODD=#it's "$A" \`}
	for text, want := range map[string][]string{
		`-x P=$A:${A}b$UNSET`:   {"-x", "P=1:1b"},
		`$TWO "$TWO" '$TWO'`:    {"x", "y", "x y", "$TWO"},
		`"$ODD" \$A "it's $A"`:  {`#it's "$A" \`, "$A", "it's 1"},
		"$(id) `id` $ ${ $1 a$": {"$(id)", "`id`", "$", "${", "$1", "a$"},
	} {
		if got, err := splitMPIArgs(text, environ); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %v; want %q", text, got, err, want)
		}
	}
}
