package hostfile

import (
	"cmp"
	"slices"
	"strings"
)

// Finder returns a function that gives the index of a host among names, or -1.
// Letter case, and a domain on only one side, make no difference.
func Finder(names []string) func(name string) int {
	exact, short := map[string]int{}, map[string]int{}
	for i, name := range slices.Backward(names) {
		name = strings.ToLower(name)
		exact[name], short[shortName(name)] = i+1, i+1
	}
	return func(name string) int {
		name = strings.ToLower(name)
		return cmp.Or(exact[name], short[name], exact[shortName(name)]) - 1
	}
}

func shortName(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return short
}
