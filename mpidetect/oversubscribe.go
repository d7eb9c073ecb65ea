package mpidetect

import (
	"slices"
	"strings"
)

// Oversubscribes reports whether Open MPI would start more ranks than there are
// slots, given the user's options for mpirun and the variables, of which the last wins.
func Oversubscribes(options, environ []string) bool {
	rest, parameters := ParameterEnv(options)
	b := newBuilder(Job{Args: rest, Environ: slices.Concat(environ, parameters)})
	// A mapping's modifiers follow a colon, in any letter case: "slot:OVERSUBSCRIBE".
	allows := func(mapping string) bool {
		_, modifiers, _ := strings.Cut(strings.ToLower(mapping), ":")
		return slices.Contains(strings.FieldsFunc(modifiers, func(r rune) bool { return r == ':' || r == ',' }), "oversubscribe")
	}
	for _, o := range splitOptions(rest) {
		if o.name == "oversubscribe" || o.name == "map-by" && allows(o.value()) {
			return true
		}
	}
	return !b.gave("nooversubscribe") && (listed("1 true yes t enabled", strings.ToLower(b.getenv("OMPI_MCA_rmaps_base_oversubscribe"))) ||
		allows(b.getenv("OMPI_MCA_rmaps_base_mapping_policy")) ||
		allows(b.getenv("OMPI_MCA_rmaps_default_mapping_policy")) || allows(b.getenv("PRTE_MCA_rmaps_default_mapping_policy")))
}
