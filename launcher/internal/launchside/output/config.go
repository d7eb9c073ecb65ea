package output

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// horovodrunPrefix is the default, so that existing log parsers keep working.
const horovodrunPrefix = "[{rank}]<{stream}>:"

// Config says how a job's output looks, and where it is kept.
type Config struct {
	// Prefix is a format with {rank}, {local_rank}, {host} and {stream}.
	// Nil means horovodrun's.
	Prefix     *string
	Timestamps bool
	// Now, if set, gives the time for a line in place of the clock.
	Now func() time.Time
	// ShowRanks limits the console to a list such as "0,8-15", or to "none".
	ShowRanks string
	// Dir, if set, receives every rank's output in files.
	Dir string
	// Environ is read for NO_COLOR and TERM.
	Environ []string
}

// Validate reports a bad prefix or list of ranks. It touches no file.
func (c Config) Validate() error {
	_, ranksErr := parseRanks(c.ShowRanks)
	prefixErr := checkPrefix(c.format())
	switch {
	case prefixErr == nil:
		return ranksErr
	case ranksErr == nil:
		return prefixErr
	}
	return multierror.Append(prefixErr, ranksErr)
}

// Shown returns a function that says whether ShowRanks, which must be valid, has a rank.
func (c Config) Shown() func(rank int) bool {
	shown, _ := parseRanks(c.ShowRanks)
	return shown.has
}

func (c Config) format() string {
	if c.Prefix == nil {
		return horovodrunPrefix
	}
	return *c.Prefix
}

// AllowsEscapes says whether the user accepts colour and cursor movement.
func (c Config) AllowsEscapes() bool {
	return lookup.Value(c.Environ, "NO_COLOR") == "" && lookup.Value(c.Environ, "TERM") != "dumb"
}

// label returns what stands before each line of a rank's stdout (0) or stderr (1).
func (c Config) label(slot hostfile.Slot, stream int) label {
	return label{text: expandPrefix(c.format(), slot, streamNames[stream]), timestamp: c.Timestamps, clock: c.Now}
}

// labelOf is label for a rank or a service. A service's name stands for the rank, and is shown
// even where ranks are not, or its lines would pass for theirs.
func (c Config) labelOf(source *event.Source, stream int) label {
	if source.Service != "" {
		format := c.format()
		if !strings.Contains(format, "{rank}") {
			format = horovodrunPrefix
		}
		c.Prefix = new(strings.ReplaceAll(format, "{rank}", source.Service))
	}
	return c.label(source.Slot, stream)
}

func expandPrefix(format string, slot hostfile.Slot, stream string) string {
	format = strings.ReplaceAll(format, "{rank}", strconv.Itoa(slot.Rank))
	format = strings.ReplaceAll(format, "{local_rank}", strconv.Itoa(slot.LocalRank))
	format = strings.ReplaceAll(format, "{stream}", stream)
	return strings.ReplaceAll(format, "{host}", slot.Host)
}

func checkPrefix(format string) error {
	if strings.ContainsAny(format, "\r\n") {
		return fmt.Errorf("--prefix %q: a prefix cannot hold a line break", format)
	}
	rest := expandPrefix(format, hostfile.Slot{Host: "host"}, "stdout")
	start := strings.IndexByte(rest, '{')
	if start < 0 {
		return nil
	}
	field := rest[start:]
	if end := strings.IndexByte(field, '}'); end >= 0 {
		field = field[:end+1]
	}
	return fmt.Errorf("--prefix %q: unknown field %s; use {rank}, {local_rank}, {host} or {stream}", format, field)
}

// A rankSet is kept as ranges, so that "0-999999999" costs nothing.
type rankSet []rankRange

type rankRange struct{ first, last int }

func (s rankSet) has(rank int) bool {
	return slices.ContainsFunc(s, func(r rankRange) bool { return r.first <= rank && rank <= r.last })
}

func parseRanks(list string) (rankSet, error) {
	switch strings.ToLower(strings.TrimSpace(list)) {
	case "", "all":
		return rankSet{{0, 1<<31 - 1}}, nil
	case "none":
		return nil, nil
	}
	var set rankSet
	for item := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(list), ","), ",") {
		r, err := parseRange(item)
		if err != nil {
			return nil, fmt.Errorf("--show-ranks %q: %q %w; write a list such as 0,8-15", list, item, err)
		}
		set = append(set, r)
	}
	return set, nil
}

func parseRange(item string) (rankRange, error) {
	from, to, isRange := strings.Cut(item, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 31)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 31)
	switch {
	case firstErr != nil || lastErr != nil:
		return rankRange{}, errors.New("is not a rank or a range of ranks")
	case first > last:
		return rankRange{}, errors.New("runs backwards")
	}
	return rankRange{int(first), int(last)}, nil
}
