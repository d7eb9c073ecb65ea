// Package cmdline reads what an interpreter is asked to run: the command lines of Python
// and of shells, #! lines, and shell scripts. It runs nothing.
//
// It is outside an internal directory only because both mpidetect and launcher use it.
// It is not part of gorun's API, and may change in any release.
package cmdline

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// IsPython reports whether a program's name is an interpreter's, such as
// python, python3.12, python3.6m or python3.13t.
func IsPython(program string) bool {
	version, ok := strings.CutPrefix(filepath.Base(program), "python")
	return ok && strings.Trim(strings.TrimRight(version, "dmt"), "0123456789.") == ""
}

// A Call is an interpreter's command line, taken apart.
type Call struct {
	// Options are the interpreter's own, with their values.
	Options []string
	// Letters are the one-letter options among them that take no value.
	Letters string
	// Unusual is the first option after which the interpreter may not run its program,
	// such as --version, or any option that this package does not know.
	Unusual string
	// At most one of Script, Module and Code is set. If none is, the interpreter reads its standard
	// input.
	Script, Module, Code string
	// Args are the program's arguments.
	Args []string
}

// Python takes apart the arguments of a Python interpreter.
func Python(args []string) Call {
	var c Call
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		word := args[0]
		args = args[1:]
		if word == "--" {
			break
		}
		if word == "-" {
			c.Args = args
			return c
		}
		if strings.HasPrefix(word, "--") {
			c.Options = append(c.Options, word)
			if word == "--check-hash-based-pycs" && len(args) > 0 {
				c.Options = append(c.Options, args[0])
				args = args[1:]
			} else {
				c.Unusual = cmp.Or(c.Unusual, word)
			}
			continue
		}

		// A word is a run of letters, of which the last may take a value.
		letters, valued := word[1:], ""
		if i := strings.IndexAny(letters, "cmWX"); i >= 0 {
			letters, valued = letters[:i], letters[i:]
		}
		if strings.Trim(letters, "bBdEiIOPqRsSuvx") != "" || len(valued) == 1 && len(args) == 0 {
			c.Unusual = cmp.Or(c.Unusual, word)
		}
		if letters != "" {
			c.Letters += letters
			c.Options = append(c.Options, "-"+letters)
		}
		if valued == "" {
			continue
		}
		value := valued[1:]
		if value == "" && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		switch valued[0] {
		case 'c':
			c.Code, c.Args = value, args
			return c
		case 'm':
			c.Module, c.Args = value, args
			return c
		}
		c.Options = slices.Concat(c.Options, []string{"-" + valued[:1], value})
	}
	if len(args) > 0 {
		c.Script, c.Args = args[0], args[1:]
	}
	return c
}
