// Package nested finds a second launcher in the ranks' command, such as torchrun or
// mpirun, that would start a job of its own under each rank. It reads the command and
// its shell script, and runs nothing.
package nested

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/shlex"

	"github.com/gorun/gorun/launcher/internal/lookup"
)

// A Call is a launcher's command line that shows no sign of being meant for several ranks.
type Call struct {
	// Launcher is its name as typed, and Deliberate the option that would allow it.
	Launcher, Deliberate string
	// Script is the file that holds it, if one does.
	Script string
	// Certain is false in a script that may not reach it, or whose variables hide its options.
	Certain bool
	// PerHost is how many processes it would start: a number, "gpu", or empty if unknown.
	PerHost string
	// Program is the command of each of those.
	Program []string
}

const (
	// maxScript is how much of a shell script is read.
	maxScript = 64 << 10
	// maxScripts is how many are read, as they may run each other.
	maxScripts = 8
)

const (
	shells = "sh bash dash ksh zsh"
	// wrappers run a command that is among their arguments.
	wrappers = "env exec command nice ionice nohup setsid stdbuf time timeout taskset numactl chrt nsys " +
		"conda mamba micromamba uv poetry pixi pdm apptainer singularity"
	// branches are the words by which a script may pass over a command.
	branches = "if case while until for function && || {"
)

// Find returns the first such call that argv leads to, or nil. Dir and environ are the ranks'.
func Find(argv []string, dir string, environ []string) *Call {
	return (&search{dir: dir}).command(argv, environ)
}

type search struct {
	dir     string
	scripts int
}

func (s *search) command(argv, environ []string) *Call {
	for len(argv) > 0 && isAssignment(argv[0]) {
		environ, argv = append(slices.Clip(environ), argv[0]), argv[1:]
	}
	if len(argv) == 0 {
		return nil
	}
	name := filepath.Base(argv[0])
	if l, _, _ := recognise(argv); l != nil || lookup.IsPython(name) {
		return mistake(argv, environ)
	}
	switch {
	case among(wrappers, name):
		for i, word := range argv[1:] {
			if isAssignment(word) {
				environ = append(slices.Clip(environ), word)
			} else if startsProcesses(argv[1+i:]) {
				return s.command(argv[1+i:], environ)
			}
		}
		return nil
	case among(shells, name):
		return s.shell(argv[1:], environ)
	case strings.Contains(argv[0], "/") || strings.HasSuffix(name, ".sh"):
		return s.file(argv[0], lookup.Program(environ, s.dir, argv[0]), false, environ)
	}
	return nil
}

func isAssignment(word string) bool {
	name, _, ok := strings.Cut(word, "=")
	return ok && name != "" && !strings.ContainsAny(name, "/-")
}

// startsProcesses tells a wrapper's command from its options, whose values may be any word.
func startsProcesses(argv []string) bool {
	name := filepath.Base(argv[0])
	l, _, _ := recognise(argv)
	// An environment is often named after its launcher, as in "conda run -n deepspeed python".
	environment := len(argv) > 1 && name == "deepspeed" && (lookup.IsPython(argv[1]) || startsProcesses(argv[1:]))
	return l != nil && !environment || lookup.IsPython(name) || among(shells, name) || strings.HasSuffix(name, ".sh")
}

func (s *search) shell(args, environ []string) *Call {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case !strings.HasPrefix(arg, "-"):
			return s.file(arg, lookup.Within(s.dir, arg), true, environ)
		case strings.HasPrefix(arg, "--"):
		case strings.Contains(arg, "c") && i+1 < len(args):
			return s.script(args[i+1], environ)
		case strings.HasSuffix(arg, "o"):
			i++
		}
	}
	return nil
}

// file searches a shell script. Unless a shell was named to run it, its first line must name one.
func (s *search) file(name, path string, byShell bool, environ []string) *Call {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || s.scripts == maxScripts {
		return nil
	}
	s.scripts++
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	data, _ := io.ReadAll(io.LimitReader(f, maxScript))
	text := strings.TrimPrefix(string(data), "\ufeff")
	first, _, _ := strings.Cut(text, "\n")
	namesShell := slices.ContainsFunc(strings.Fields(first), func(word string) bool { return among(shells, filepath.Base(word)) })
	if !byShell && (!strings.HasPrefix(first, "#!") || !namesShell) {
		return nil
	}
	call := s.script(text, environ)
	if call != nil && call.Script == "" {
		call.Script = name
	}
	return call
}

// script is no shell: it takes each simple command in turn, and expands nothing.
func (s *search) script(text string, environ []string) *Call {
	text = strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text)
	branched := false
	for line := range strings.Lines(text) {
		words, _ := shlex.Split(line) // a quote that goes on to the next line hides the rest
		for len(words) > 0 {
			var argv []string
			var after string
			argv, after, words = nextCommand(words)
			for len(argv) > 0 && (among(branches+" then else do export", argv[0]) || strings.HasSuffix(argv[0], ")") && !isAssignment(argv[0])) {
				branched, argv = branched || argv[0] != "export", argv[1:]
			}
			if call := s.command(argv, environ); call != nil {
				call.Certain = call.Certain && !branched && !hidesOptions(argv, call.Program)
				return call
			}
			if len(argv) > 0 && isAssignment(argv[len(argv)-1]) {
				environ = slices.Concat(environ, argv)
			}
			// What follows "cd x &&" is meant to run. What follows a test may not be.
			test := len(argv) > 0 && among("[ [[ test", argv[0])
			branched = branched || test || after == "||" || slices.ContainsFunc(argv, func(word string) bool { return strings.HasPrefix(word, "<<") })
		}
	}
	return nil
}

// nextCommand cuts words at the first separator, and leaves out redirections of output.
func nextCommand(words []string) (argv []string, separator string, rest []string) {
	redirected := false
	for i, word := range words {
		if among("&& || | & ;", word) {
			return argv, word, words[i+1:]
		}
		word, ends := strings.CutSuffix(word, ";")
		if redirected = redirected || strings.HasPrefix(strings.TrimLeft(word, "12&"), ">"); !redirected {
			argv = append(argv, word)
		}
		if ends {
			return argv, ";", words[i+1:]
		}
	}
	return argv, "", nil
}

// hidesOptions reports whether a variable may hold the options that make a call deliberate,
// as in "torchrun $ARGS train.py". Such a word is taken for the start of the program.
func hidesOptions(argv, program []string) bool {
	i := slices.IndexFunc(program, func(word string) bool { return !lookup.IsPython(word) && word != "-m" })
	if i >= 0 && strings.HasPrefix(program[i], "$") && !strings.HasSuffix(program[i], ".py") {
		return true
	}
	// A host's own file may name its peers.
	return slices.ContainsFunc(argv, func(word string) bool { return strings.Contains(word, "$") && strings.HasSuffix(word, ".yaml") })
}
