package main

import (
	"slices"
	"strings"
)

// An age says which flag keeps an abbreviation that fits several: the oldest.
type age int

const (
	fromHorovodrun age = iota
	released
	unreleased
)

// releasedFlags are those that the last release added to horovodrun's. A new flag
// does not belong here: the next release gets a list and an age of its own.
const releasedFlags = `--exclude --gpus --bind -x --unset --env-file --wdir --tf-config --show-ranks --prefix --report
	--max-restarts --timeout --stall-timeout --host-timeout --grace --ssh-client --rsh --agent-path --srun --mpirun
	--srun-args --dry-run --json --completion --man-page --help-all`

func (f *flag) age() age {
	switch {
	case !f.added:
		return fromHorovodrun
	case slices.Contains(strings.Fields(releasedFlags), f.name()):
		return released
	}
	return unreleased
}
