package mpidetect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/shlex"
)

// maxWrapper is how much of a shell script is read.
const maxWrapper = 64 << 10

func isShell(name string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"}, name)
}

// shell guesses what a shell will run, from its arguments.
func (in *inspection) shell(s System, args []string) Program {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			script := first(isFile, s.abs(arg), s.lookPath(arg))
			return in.wrapper(s.with("0", script), readText(script, maxWrapper), args[i+1:])
		case strings.HasPrefix(arg, "--"):
		case strings.Contains(arg, "c") && i+1 < len(args):
			return in.wrapper(s, args[i+1], args[i+2:])
		case strings.HasSuffix(arg, "o"):
			i++
		}
	}
	return Program{}
}

// wrapper guesses from a shell script's text. It is no shell: it takes every
// command in turn, and follows only what usually picks a Python or a library.
func (in *inspection) wrapper(s System, text string, args []string) Program {
	var best Program
	text = strings.NewReplacer("\\\n", " ", "&&", "\n", "||", "\n", ";", "\n", "|", "\n",
		`$(dirname "$0")`, filepath.Dir(s.getenv("0")), `$(dirname $0)`, filepath.Dir(s.getenv("0"))).Replace(text)
	for line := range strings.Lines(text) {
		words, err := shlex.Split(line)
		if err != nil {
			// A quoted separator cut the line, as in python -c 'import a; b'.
			words = strings.Fields(line)
		}
		for len(words) > 0 && slices.Contains([]string{"exec", "export", "then", "else", "do", "time", "command"}, words[0]) {
			words = words[1:]
		}
		for i, word := range words {
			// No path is longer, and a script could double a value on every line.
			word = os.Expand(word, s.expand)
			words[i] = word[:min(len(word), maxWrapper)]
		}
		changed, argv := s.assign(words)
		switch {
		case len(argv) == 0:
			s = changed
		case argv[0] == "cd" && len(argv) == 2:
			s.Dir = s.abs(argv[1])
		case s.activated(argv) != "":
			s = s.with("PATH", s.activated(argv)+":"+s.getenv("PATH"))
		case isPython(filepath.Base(argv[0])) || strings.Contains(argv[0], "/") || isTransparent(argv[0]) || argv[0] == "env":
			best = stronger(best, in.command(changed, slices.Concat(argv, args)))
		}
	}
	best = stronger(best, in.operand(s, args))
	if best.weight() == 0 {
		best = stronger(best, s.PythonOnPath())
	}
	return best.guessed()
}

// expand gives the value of $NAME or ${NAME:-default}.
func (s System) expand(name string) string {
	name, fallback, _ := strings.Cut(name, ":-")
	if value := s.getenv(name); value != "" {
		return value
	}
	return fallback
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
