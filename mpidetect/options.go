package mpidetect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/shlex"
)

// option is one of the user's options for mpirun, with the words after it.
type option struct {
	// name has no dashes, since mpirun takes one or two. For "--mca pml ob1" and
	// its kin it is the parameter's: "pml".
	name  string
	value string
	words []string
}

func splitOptions(args []string) []option {
	var options []option
	for len(args) > 0 {
		name, value, _ := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		n := 1
		if strings.HasSuffix(name, "mca") && len(args) >= 3 {
			name, value, n = args[1], args[2], 3
		}
		for ; n < len(args) && !strings.HasPrefix(args[n], "-") && args[n] != ":"; n++ {
			value = args[n]
		}
		options = append(options, option{name, value, args[:n]})
		args = args[n:]
	}
	return options
}

func optionNames(args []string) map[string]bool {
	names := map[string]bool{}
	for _, o := range splitOptions(args) {
		names[o.name] = true
	}
	return names
}

// TakeRemoteShell takes out of a user's options for mpirun those that choose its
// remote shell or add arguments to it. gorun is that shell, so they belong to
// gorun's own logins. The command is nil if there were none.
func TakeRemoteShell(args []string) (rest, command []string, err error) {
	var program, extra []string
	for _, o := range splitOptions(args) {
		switch o.name {
		case "plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent", "launcher-exec", "bootstrap-exec":
			// Open MPI takes alternatives, as in "ssh : rsh".
			preferred, _, _ := strings.Cut(o.value, " : ")
			program, err = shlex.Split(preferred)
		case "plm_rsh_args", "plm_ssh_args":
			extra, err = shlex.Split(o.value)
		default:
			rest = append(rest, o.words...)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s %q: %w", o.name, o.value, err)
		}
	}
	if len(program) == 0 && len(extra) > 0 {
		program = []string{"ssh"}
	}
	return rest, slices.Concat(program, extra), nil
}
