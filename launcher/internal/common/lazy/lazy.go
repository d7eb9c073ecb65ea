// Package lazy puts off work until its result is needed, and then does it once. Every process
// of a job pays for what a package does when it loads, though most never need it.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp returns a function that compiles a pattern at its first call.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// Map computes each key's value once, however many goroutines ask for it. The zero value
// is ready for use.
type Map[K comparable, V any] struct{ values sync.Map }

// Get returns the key's value. The first caller computes it, and the others wait for that.
func (m *Map[K, V]) Get(key K, compute func() V) V {
	value, _ := m.values.LoadOrStore(key, sync.OnceValue(compute))
	return value.(func() V)()
}
