package slurm

import (
	"regexp"
	"sync"
)

// pattern compiles at the first use, as every process of a job pays for what a
// package does when it loads.
func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}
