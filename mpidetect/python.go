package mpidetect

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// isPython recognises python, python3, python3.12 and python3.13t.
func isPython(name string) bool {
	version, ok := strings.CutPrefix(name, "python")
	return ok && strings.Trim(strings.TrimRight(version, "dmt"), "0123456789.") == ""
}

// PythonOnPath inspects the first python, else python3, on PATH.
func (s System) PythonOnPath() Program {
	path := cmp.Or(s.lookPath("python"), s.lookPath("python3"))
	if path == "" {
		return Program{}
	}
	return s.inspectPython(s.behindShim(path), nil)
}

// pythonCall is a Python command line.
type pythonCall struct {
	options              string // the one-letter options
	code, module, script string
	args                 []string
}

func parsePythonCall(args []string) pythonCall {
	var c pythonCall
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if !strings.HasPrefix(arg, "-") || arg == "-" {
			c.script, c.args = arg, args
			break
		}
		if strings.HasPrefix(arg, "--") {
			continue
		}
		i := strings.IndexAny(arg, "cmWX")
		if i < 0 {
			c.options += arg
			continue
		}
		c.options += arg[:i]
		value := arg[i+1:]
		if value == "" && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		switch arg[i] {
		case 'c':
			c.code = value
			return c
		case 'm':
			c.module, c.args = value, args
			return c
		}
	}
	return c
}

// readPythonCall also returns the directory of the program's own modules.
func (s System) readPythonCall(args []string) (call pythonCall, home string) {
	call = parsePythonCall(args)
	// Tools such as pdb and cProfile run the script that follows them.
	if i := slices.IndexFunc(call.args, func(arg string) bool { return strings.HasSuffix(arg, ".py") }); i >= 0 &&
		slices.Contains([]string{"cProfile", "coverage", "pdb", "profile", "trace"}, call.module) {
		call.module, call.script = "", call.args[i]
	}
	home = s.abs(".")
	if call.script != "" {
		call.script = resolve(s.abs(call.script))
		home = filepath.Dir(call.script)
	}
	return call, home
}

func (s System) inspectPython(python string, args []string) Program {
	call, home := s.readPythonCall(args)
	install := findInstallation(python)
	path := append([]string{home}, install.searchPath(s, call.options)...)

	p := Program{Python: python, Horovod: readHorovod(path)}
	mpi4py := packageDir(path, "mpi4py")
	code := followImports(call, path)
	p.HasJAX, p.Spawns = packageDir(path, "jax") != "", mpi4py != "" && code.spawns
	p.UsesJAX, p.MultiWorker = code.usesJAX(p.HasJAX), code.multiWorker
	if p.Horovod == nil || !p.Horovod.MPI {
		p.Framework = s.plainFramework(code, path)
	}
	if p.Horovod == nil && mpi4py == "" {
		return p
	}
	imported := code.imported
	loader := newLoader(s)
	// The interpreter's own RPATH serves its extensions too.
	interpreter, _ := readObject(python, nil)
	consider := func(user string, library *Library, evidence Evidence) {
		if library != nil && evidence > p.Evidence {
			p.Library, p.User, p.Evidence = library, user, evidence
		}
	}
	if h := p.Horovod; h != nil {
		h.Evidence = max(imported["horovod"], Installed)
		extension, _ := readObject(h.extension, interpreter.rpath)
		consider("Horovod", loader.neededMPI(extension), h.Evidence)
	}
	if evidence := max(imported["mpi4py"], Installed); mpi4py != "" && evidence > p.Evidence {
		consider("mpi4py", s.mpi4pyLibrary(mpi4py, install, loader, interpreter), evidence)
	}
	return p
}

func packageDir(path []string, name string) string {
	if init := first(isFile, within(path, filepath.Join(name, "__init__.py"))...); init != "" {
		return filepath.Dir(init)
	}
	return ""
}

// mpi4pyLibrary returns the library behind the mpi4py in dir. Its wheels hold
// one extension for each ABI, such as MPI.mpich.cpython-312.so, and choose by
// the libmpi that they can load (mpi4py 4.1, _mpiabi.py).
func (s System) mpi4pyLibrary(dir string, in installation, l loader, interpreter object) *Library {
	extensions := list(dir, "MPI.*so")
	if len(extensions) == 0 {
		return nil
	}
	if len(list(dir, "MPI.*.*.so")) == 0 {
		extension, _ := readObject(extensions[0], interpreter.rpath)
		return l.neededMPI(extension)
	}
	names := []string{"libmpi.so", "libmpi.so.12", "libmpi.so.40"}
	dirs := slices.Concat(s.searchPath("MPI4PY_LIBMPI"), within([]string{in.prefix, in.base}, "lib"))
	names = slices.Concat(s.searchPath("MPI4PY_LIBMPI"), within(dirs, names...), names)
	for _, name := range names {
		if o, ok := l.find(name, interpreter); ok {
			return identify(filepath.Base(name), o)
		}
	}
	return nil
}
