package mpidetect

import (
	"slices"
	"strings"
)

// option is one of the user's options for mpirun, with its values.
type option struct {
	// name has no dashes, since mpirun takes one or two. For "--mca pml ob1" and
	// its kin it is the parameter's: "pml". It is empty for a program and its
	// arguments, which end the options.
	name   string
	values []string
	words  []string
}

func (o option) value() string {
	if len(o.values) == 0 {
		return ""
	}
	return o.values[0]
}

func (o option) isParameter() bool { return strings.HasSuffix(o.words[0], "mca") && len(o.words) == 3 }

// These are the usual options of Open MPI, Hydra and Intel MPI that take no value, and those that
// take one. After any other option, a program cannot be told from a value.
const (
	switches = `allow-run-as-root aps bind-to-core bind-to-socket bycore bynode byslot disable-auto-cleanup
		disable-hostname-propagation display-allocation display-map envall envnone gdb genvall genvnone l
		leave-session-attached merge-stderr-to-stdout mps nolocal nooversubscribe noprefix oversubscribe pernode
		preload-binary prepend-rank prepend-timestamp print-all-exitcodes print-rank-map q quiet report-bindings
		set-cwd-to-session-dir tag-output timestamp-output use-hwthread-cpus v verbose xml`
	withOneValue = `H N am bind-to bootstrap bootstrap-exec bootstrap-exec-args c cpu-list cpu-set default-hostfile
		envlist f genvlist host hostfile hosts iface launcher launcher-exec machine machinefile map-by membind n np
		npernode npersocket output-filename perhost ppn prefix rank-by rankfile rf set-env stdin timeout tune
		unset-env wd wdir x`
)

func listed(names, name string) bool { return slices.Contains(strings.Fields(names), name) }

func splitOptions(args []string) []option {
	var options []option
	for len(args) > 0 {
		o := firstOption(args)
		options = append(options, o)
		args = args[len(o.words):]
	}
	return options
}

func firstOption(args []string) option {
	if !strings.HasPrefix(args[0], "-") && args[0] != ":" {
		return option{words: args}
	}
	name, value, joined := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
	n := 1
	switch {
	case joined:
		return option{name, []string{value}, args[:1]}
	case strings.HasSuffix(name, "mca") && len(args) >= 3:
		return option{args[1], args[2:3], args[:3]}
	case listed(switches, name):
	case listed(withOneValue, name):
		n = 2
	case (name == "genv" || name == "env") && len(args) > 1:
		// Hydra takes both "NAME VALUE" and "NAME=VALUE".
		n = 3
		if strings.Contains(args[1], "=") {
			n = 2
		}
	default:
		for n < len(args) && !strings.HasPrefix(args[n], "-") && args[n] != ":" {
			n++
		}
	}
	n = min(n, len(args))
	return option{name, args[1:n], args[:n]}
}

// variables returns those that an option gives to the ranks, as NAME=value or
// NAME, and whether it is such an option. delimiter is that of Open MPI's list.
func (o option) variables(delimiter string) ([]string, bool) {
	separator := ","
	switch o.name {
	case "x", "genv", "env", "set-env":
		return []string{strings.Join(o.values, "=")}, true
	case envList:
		separator = delimiter
	case "genvlist", "envlist":
	default:
		return nil, false
	}
	return slices.DeleteFunc(strings.Split(o.value(), separator), func(entry string) bool { return entry == "" }), true
}

// envList is the parameter by which Open MPI takes all of the ranks' variables at once.
const envList = "mca_base_env_list"

// ParameterEnv takes Open MPI's "--mca NAME VALUE" out of a user's options, and
// returns the variables that say the same to ranks that no mpirun starts.
func ParameterEnv(args []string) (rest, env []string) {
	for _, o := range splitOptions(args) {
		if o.isParameter() {
			env = append(env, o.parameterVariable())
		} else {
			rest = append(rest, o.words...)
		}
	}
	return rest, env
}

func (o option) parameterVariable() string {
	prefix := "OMPI_MCA_"
	switch strings.TrimLeft(o.words[0], "-") {
	case "prtemca":
		prefix = "PRTE_MCA_"
	case "pmixmca", "gpmixmca":
		prefix = "PMIX_MCA_"
	}
	return prefix + o.name + "=" + o.value()
}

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
