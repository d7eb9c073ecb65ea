package mpidetect

import (
	"path/filepath"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

// shell guesses what a shell will run, from its arguments. It follows only what usually
// picks a Python or a library.
func (in *inspection) shell(s System, args []string) Program {
	call := cmdline.Shell(args)
	if call.Script == "" && call.Code == "" {
		return Program{}
	}
	var best Program
	script := cmdline.NewScript(call, first(isFile, s.abs(call.Script), s.lookPath(call.Script)), s.Environ)
	for command := range script.Commands() {
		s.Environ = command.Env
		switch argv := command.Args; {
		case argv[0] == "cd" && len(argv) == 2:
			s.Dir = s.abs(argv[1])
		case s.activated(argv) != "":
			script.Env = append(script.Env, "PATH="+s.activated(argv)+":"+s.getenv("PATH"))
		case cmdline.IsPython(argv[0]) || cmdline.IsShell(argv[0]) || strings.Contains(argv[0], "/") || isTransparent(argv[0]) || argv[0] == "env":
			best = stronger(best, in.command(s, argv))
		}
	}
	s.Environ = script.Env
	best = stronger(best, in.operand(s, call.Args))
	if best.weight() == 0 {
		best = stronger(best, s.PythonOnPath())
	}
	return best.guessed()
}

// activated returns the bin directory of the virtual or conda environment that
// a command activates, or "".
func (s System) activated(argv []string) string {
	var name string
	switch {
	case len(argv) == 3 && filepath.Base(argv[1]) == "activate":
		name = argv[2]
	case len(argv) == 2 && (argv[0] == "source" || argv[0] == ".") && filepath.Base(argv[1]) == "activate":
		return filepath.Dir(s.abs(argv[1]))
	default:
		return ""
	}
	roots := []string{filepath.Join(s.getenv("CONDA_EXE"), "../.."), s.getenv("MAMBA_ROOT_PREFIX"), filepath.Join(s.getenv("HOME"), ".conda")}
	prefixes := append(within(roots, filepath.Join("envs", name)), s.abs(name))
	return first(func(dir string) bool { return isFile(filepath.Join(dir, "python")) }, within(prefixes, "bin")...)
}
