package hostfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/go-multierror"
)

// Input past these limits is refused before any work is spent on it.
const (
	// MaxHosts bounds the hosts in a list or file, and the names in a range.
	MaxHosts = 100_000
	// MaxRanks bounds a job's ranks, and so a host's slots.
	MaxRanks = 1_000_000

	maxNameBytes = 253 // DNS's own limit
	maxFileBytes = 64 << 20
	maxLineBytes = 1 << 20
	maxGPUs      = 256
	maxProblems  = 100
)

// problems gathers all that is wrong with one input.
type problems struct {
	errs []error
}

func (p *problems) add(err error) {
	p.errs = append(p.errs, err)
	if p.full() {
		p.errs = append(p.errs, fmt.Errorf("stopped reading after %d problems", maxProblems))
	}
}

func (p *problems) full() bool { return len(p.errs) >= maxProblems }

// err returns nil, or an error that reads as one problem a line.
func (p *problems) err() error {
	if len(p.errs) == 0 {
		return nil
	}
	return &multierror.Error{Errors: p.errs, ErrorFormat: func(errs []error) string { return errors.Join(errs...).Error() }}
}

// quote shows a piece of input in a message, cut to a readable length.
func quote(text string) string {
	const keep = 60
	if len(text) > keep {
		return strconv.Quote(text[:keep]) + "..."
	}
	return strconv.Quote(text)
}

// number reads a plain decimal. Unlike Atoi, it takes no sign.
func number(what, text string, lowest, highest int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || !allDigits(text) || n < lowest || n > highest {
		return 0, fmt.Errorf("%s must be a whole number from %d to %d, not %s", what, lowest, highest, quote(text))
	}
	return n, nil
}

const digits = "0123456789"

func allDigits(text string) bool { return text != "" && strings.Trim(text, digits) == "" }
