package mpidetect

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

// PythonOnPath inspects the first python, else python3, on PATH.
func (s System) PythonOnPath() Program {
	path := cmp.Or(s.lookPath("python"), s.lookPath("python3"))
	if path == "" {
		return Program{}
	}
	return s.inspectPython(s.behindShim(path), nil)
}

// readPythonCall takes Python's arguments apart. It also returns the directory of the
// program's own modules.
func (s System) readPythonCall(args []string) (call cmdline.Call, home string) {
	call = cmdline.Python(args)
	// Tools such as pdb and cProfile run the script that follows them.
	if i := slices.IndexFunc(call.Args, func(arg string) bool { return strings.HasSuffix(arg, ".py") }); i >= 0 &&
		slices.Contains([]string{"cProfile", "coverage", "pdb", "profile", "trace"}, call.Module) {
		call.Module, call.Script = "", call.Args[i]
	}
	home = s.abs(".")
	if call.Script != "" {
		call.Script = resolve(s.abs(call.Script))
		home = filepath.Dir(call.Script)
	}
	return call, home
}

func (s System) inspectPython(python string, args []string) Program {
	call, home := s.readPythonCall(args)
	install := findInstallation(python)
	path := append([]string{home}, install.searchPath(s, call.Letters)...)

	p := Program{Python: python, Horovod: readHorovod(path)}
	mpi4py := packageDir(path, "mpi4py")
	code := followImports(call, path)
	p.HasJAX, p.Spawns = packageDir(path, "jax") != "", mpi4py != "" && code.spawns
	p.UsesJAX = code.usesJAX(p.HasJAX)
	p.UsesLightning = code.usesLightning(path)
	p.TorchVersion = torchVersion(path)
	p.MultiWorker, p.MultiWorkerCertain = code.usesWorkers(packageDir(path, "tensorflow") != "")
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
