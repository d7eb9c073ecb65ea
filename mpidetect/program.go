package mpidetect

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

// Evidence says how sure it is that a program uses something.
type Evidence int

// The degrees of evidence, weakest first. Only Certain justifies a refusal.
const (
	None Evidence = iota
	// Installed means that the program's Python has it, and no import was seen.
	Installed
	// Guessed means seen through a wrapper script, or in an import that may not run.
	Guessed
	// Certain means that the program links it, or that its script is sure to import it.
	Certain
)

// Program is what a command's files say about it.
type Program struct {
	// Python is the interpreter that the command runs, if any.
	Python string
	// Horovod is that Python's, or nil.
	Horovod *Horovod
	// Library is the MPI library that the command uses, or nil.
	Library *Library
	// User is what links Library: "Horovod", "mpi4py" or a program's file name.
	User string
	// Evidence is for Library.
	Evidence Evidence
	// Framework is "PyTorch", "JAX" or "TensorFlow" for a command that plainly has
	// no use for MPI: it runs a script that imports one, in a Python with no MPI
	// binding. It is empty for all others.
	Framework string
	// HasJAX says that JAX is installed in that Python.
	HasJAX bool
	// UsesJAX says that the script imports JAX, or may through an installed library.
	UsesJAX bool
	// MultiWorker says that the script may use TensorFlow's multi-worker strategy, and
	// MultiWorkerCertain that it makes one whenever it runs.
	MultiWorker, MultiWorkerCertain bool
	// TorchVersion is that of the PyTorch in that Python, as "2.5.1+cu124", or is empty.
	TorchVersion string
	// UsesLightning says that the script imports Lightning, or a package that requires it.
	UsesLightning bool
	// Spawns says that the program calls MPI_Comm_spawn.
	Spawns bool
}

// weight orders the findings for several commands of one wrapper.
func (p Program) weight() int {
	weight := 2 * int(p.Evidence)
	if p.Horovod != nil {
		weight = max(weight, 2*int(p.Horovod.Evidence))
	}
	if p.Python != "" {
		weight++
	}
	return weight
}

func stronger(a, b Program) Program {
	if b.weight() > a.weight() {
		a, b = b, a
	}
	a.UsesJAX, a.MultiWorker = a.UsesJAX || b.UsesJAX, a.MultiWorker || b.MultiWorker
	a.UsesLightning = a.UsesLightning || b.UsesLightning
	return a
}

// guessed lowers certainty to a guess.
func (p Program) guessed() Program {
	// A wrapper may run other programs too, or a container's Python.
	p.Evidence = min(p.Evidence, Guessed)
	p.Framework = ""
	p.MultiWorkerCertain = false
	if p.Horovod != nil {
		p.Horovod.Evidence = min(p.Horovod.Evidence, Guessed)
	}
	return p
}

// maxCommands bounds the commands examined through wrappers, which may loop.
const maxCommands = 64

// inspection is the state of one Inspect.
type inspection struct {
	commands int
}

// Inspect reads a command's files to learn which MPI library and which Horovod
// it uses. It runs and imports nothing. What it cannot read, it leaves out.
func (s System) Inspect(argv []string) Program {
	return new(inspection).command(s, argv)
}

func (in *inspection) command(s System, argv []string) Program {
	s, argv = s.assign(argv)
	if len(argv) == 0 {
		return Program{}
	}
	path := s.lookPath(argv[0])
	if path == "" && cmdline.IsPython(argv[0]) {
		return s.scriptAlone(argv[1:])
	} else if path == "" {
		return Program{}
	}
	in.commands++
	if in.commands > maxCommands {
		return Program{}
	}
	name, args := filepath.Base(path), argv[1:]
	if cmdline.IsPython(name) {
		path = s.behindShim(path)
	}
	program, binary := readObject(path, nil)
	switch {
	case !binary:
		return in.script(s, path, args)
	case cmdline.IsPython(name):
		return s.inspectPython(path, args)
	case cmdline.IsShell(name):
		return in.shell(s, args)
	case name == "env":
		return in.command(s.afterEnvOptions(args))
	case isTransparent(name):
		return in.operand(s, args)
	}
	library := newLoader(s).linkedMPI(program)
	if library == nil {
		library = staticMPI(program)
	}
	if library != nil {
		// Fortran's name for it is in lower case.
		spawns := bytes.Contains(bytes.ToLower(section(path, ".dynstr")), []byte("mpi_comm_spawn"))
		return Program{Library: library, User: name, Evidence: Certain, Spawns: spawns}
	}
	return in.operand(s, args).guessed()
}

// script follows a #! line. A file without one is run by a shell.
func (in *inspection) script(s System, path string, args []string) Program {
	if interpreter := cmdline.Shebang(path); len(interpreter) > 0 {
		p := in.command(s, slices.Concat(interpreter, []string{path}, args))
		// A tool written in Python, as "conda run" is, may start the real program.
		if p.Evidence < Guessed && p.Python != "" {
			p = stronger(p, in.operand(s, args).guessed())
		}
		return p
	}
	return in.shell(s, append([]string{path}, args...))
}

// operand looks for the program among a wrapper's arguments.
func (in *inspection) operand(s System, args []string) Program {
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") && s.lookPath(arg) != "" {
			if p := in.command(s, args[i:]); p.weight() > 0 {
				return p
			}
		}
	}
	return Program{}
}

// isTransparent reports whether a tool runs its operand as it is, on this
// machine's files. A container runtime, say, does not.
func isTransparent(name string) bool {
	return listed(`chrt compute-sanitizer gdb hwloc-bind ionice ltrace ncu nice nohup nsys
		numactl nvprof perf setsid stdbuf strace taskset time timeout valgrind`, name)
}

// assign applies a command's leading NAME=value words.
func (s System) assign(argv []string) (System, []string) {
	for ; len(argv) > 0; argv = argv[1:] {
		name, value, ok := strings.Cut(argv[0], "=")
		if !ok || strings.ContainsAny(name, "/-") {
			break
		}
		s = s.with(name, value)
	}
	return s, argv
}

// afterEnvOptions applies the options of env(1).
func (s System) afterEnvOptions(args []string) (System, []string) {
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-"); args = args[1:] {
		option, value, joined := strings.Cut(args[0], "=")
		if !joined && len(args) > 1 && slices.Contains([]string{"-u", "--unset", "-C", "--chdir"}, option) {
			args = args[1:]
			value = args[0]
		}
		switch option {
		case "-u", "--unset":
			s = s.without(value)
		case "-C", "--chdir":
			s.Dir = s.abs(value)
		case "-", "-i", "--ignore-environment":
			s.Environ = []string{"PATH=/bin:/usr/bin"}
		}
	}
	return s, args
}
