package main

import (
	"errors"
	"slices"
)

// typedFlags are the command line's flags as the user typed them, for a command that gorun
// offers in its place.
type typedFlags struct {
	// size holds the flags that name the hosts or count the ranks, and others holds the rest.
	size, others []string
}

func (t *typedFlags) add(f *flag, words []string) {
	switch {
	case slices.Contains([]string{"--hosts", "--hostfile", "--num-proc", "--slots-per-host", "--nproc-per-node"}, f.name()):
		t.size = append(t.size, words...)
	case f.name() != "--module": // an offered command has its own Python
		t.others = append(t.others, words...)
	}
}

// An offerer is a refusal that can name a command to run instead.
type offerer interface {
	error
	Offer(size, others []string) error
}

// withOffer adds that command to a refusal, unless it would show a variable's value.
func (r *request) withOffer(err error) error {
	refusal, ok := errors.AsType[offerer](err)
	if !ok || slices.ContainsFunc(r.exports, isAssignment) {
		return err
	}
	return refusal.Offer(r.typed.size, r.typed.others)
}
