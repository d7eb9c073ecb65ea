package environ

import "slices"

// Change is what turns one environment into another.
type Change struct {
	// Set holds NAME=value entries, and Unset holds names alone.
	Set, Unset []string
}

// Diff returns the change that turns before into after.
func Diff(before, after Env) (c Change) {
	for _, name := range after.Names() {
		if old, had := before[name]; !had || old != after[name] {
			c.Set = append(c.Set, name+"="+after[name])
		}
	}
	c.Unset = slices.DeleteFunc(before.Names(), func(name string) bool {
		_, kept := after[name]
		return kept
	})
	return c
}

// Apply makes a change.
func (e Env) Apply(c Change) {
	e.Remove(c.Unset...)
	e.Set(c.Set...)
}

// Names returns the variables that the change sets or unsets.
func (c Change) Names() []string { return append(From(c.Set).Names(), c.Unset...) }

// Take gives each named variable the value that it has in other, or unsets it.
func (e Env) Take(other Env, names ...string) {
	for _, name := range names {
		if value, set := other[name]; set {
			e[name] = value
		} else {
			delete(e, name)
		}
	}
}
