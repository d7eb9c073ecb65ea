// Package preload keeps a Python waiting for each of a host's ranks, with modules
// imported, to become that rank after a restart.
package preload

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

//go:embed inputs.py
var inputsSource string

//go:embed wait.py
var waitSource string

// maxModules bounds their list, in bytes, so that a socket takes the source at once.
const maxModules = 1000

// A command is a Python's command line, taken apart.
type command struct {
	// python is the interpreter and its options.
	python []string
	// kind is "script", "-m" or "-c". Args start with what that runs.
	kind string
	args []string
}

func parse(argv []string) (command, error) {
	if !cmdline.IsPython(argv[0]) {
		return command{}, fmt.Errorf("the command must start with python, and not with %s", argv[0])
	}
	call := cmdline.Python(argv[1:])
	c := command{python: slices.Concat(argv[:1], call.Options), kind: "script", args: slices.Concat([]string{call.Script + call.Module + call.Code}, call.Args)}
	switch {
	case c.args[0] == "":
		return c, errors.New("the command gives Python nothing to run")
	case call.Unusual != "":
		return c, fmt.Errorf("it cannot be used with Python's option %s", call.Unusual)
	case strings.ContainsAny(call.Letters, "ix"):
		return c, errors.New("it cannot be used with Python's option -i or -x")
	case call.Module != "":
		c.kind = "-m"
	case call.Code != "":
		c.kind = "-c"
	}
	return c, nil
}

// Validate says why these modules cannot be preloaded for a command, if they cannot.
func Validate(modules, argv []string) error {
	if len(strings.Join(modules, "', '")) > maxModules {
		return fmt.Errorf("the list is longer than %d characters; name the packages that import the rest", maxModules)
	}
	for _, name := range modules {
		odd := func(c rune) bool { return c != '_' && c != '.' && !unicode.IsLetter(c) && !unicode.IsDigit(c) }
		if strings.ContainsFunc(name, odd) || slices.Contains(strings.Split(name, "."), "") {
			return fmt.Errorf("%q is not a module's name", name)
		} else if name == "mpi4py.MPI" {
			return errors.New("importing mpi4py.MPI starts MPI, which only a rank may do")
		}
	}
	_, err := parse(argv)
	return err
}

// waiter returns the command line of a Python that waits to run c, and the source
// that it reads from its standard input. That keeps process listings short.
func (c command) waiter(modules []string) (argv []string, source string) {
	source = fmt.Sprintf("%s\n%s\nmain(['%s'], '%s')\n", inputsSource, waitSource, strings.Join(modules, "', '"), c.kind)
	return slices.Concat(c.python, []string{"-c", fmt.Sprintf("exec(__import__('os').read(0, %d), {})  # gorun --preload", len(source))}, c.args), source
}
