package mpidetect

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

// maxModules bounds how many of a program's own modules are read.
const maxModules = 32

// sources is what a program's own Python files show.
type sources struct {
	// imported says how sure it is that each top-level package is imported.
	imported map[string]Evidence
	// namesLibmpi says that they mention an MPI library's file, as for ctypes. spawns says that they
	// mention mpi4py's ways to start more processes.
	namesLibmpi, spawns bool
	// multiWorker says how sure it is that they ask TensorFlow to work with other processes.
	multiWorker Evidence
}

// followImports reads the script, and the modules in path[0], which are the
// program's own.
func followImports(call cmdline.Call, path []string) sources {
	type source struct {
		file     string
		evidence Evidence
	}
	found := sources{imported: map[string]Evidence{}}
	var queue []source
	add := func(dirs []string, module string, evidence Evidence) {
		top, _, _ := strings.Cut(module, ".")
		// These parts of Horovod are plain Python, and load no extension.
		if !strings.HasPrefix(module, "horovod.runner") && !strings.HasPrefix(module, "horovod.common") {
			found.imported[top] = max(found.imported[top], evidence)
		}
		if len(queue) >= maxModules {
			return
		}
		name := strings.ReplaceAll(module, ".", "/")
		file := first(isFile, within(dirs, name+".py", name+"/__init__.py")...)
		if file != "" && !slices.Contains(queue, source{file, evidence}) {
			queue = append(queue, source{file, evidence})
		}
	}
	scan := func(text, dir string, limit Evidence, main bool) {
		found.namesLibmpi = found.namesLibmpi || strings.Contains(text, "libmpi")
		found.spawns = found.spawns || strings.Contains(text, ".Spawn") || strings.Contains(text, "MPIPoolExecutor")
		if namesStrategy(text) {
			found.multiWorker = max(found.multiWorker, Guessed)
		}
		for statement, sure := range statements(text, main) {
			evidence := limit
			if !sure {
				evidence = min(limit, Guessed)
			}
			found.multiWorker = max(found.multiWorker, min(evidence, statement.asksForWorkers()))
			for _, module := range statement.imports() {
				if name := strings.TrimLeft(module, "."); name != module {
					up := strings.Repeat("../", len(module)-len(name)-1)
					add([]string{filepath.Join(dir, up)}, "."+name, evidence)
				} else {
					add(path[:1], name, evidence)
				}
			}
		}
	}

	if call.Module != "" {
		add(path, call.Module, Certain)
		add(path, call.Module+".__main__", Certain)
	} else if call.Script != "" {
		queue = append(queue, source{first(isFile, call.Script, filepath.Join(call.Script, "__main__.py")), Certain})
	}
	mains := len(queue)
	scan(call.Code, path[0], Certain, true)
	for i := 0; i < len(queue); i++ {
		scan(readText(queue[i].file), filepath.Dir(queue[i].file), queue[i].evidence, i < mains)
	}
	return found
}

// imports lists the modules that a statement imports. For "from a import b" it gives both
// a and a.b, since b may be a module.
func (s statement) imports() (modules []string) {
	for _, part := range strings.FieldsFunc(s.text, func(r rune) bool { return r == ';' || r == ':' }) {
		modules = append(modules, importedModules(part)...)
	}
	return modules
}

func importedModules(statement string) []string {
	var modules []string
	var parent string
	words := strings.Fields(statement)
	if len(words) > 3 && words[0] == "from" {
		modules, parent, words = []string{words[1]}, words[1], words[2:]
		if !strings.HasSuffix(parent, ".") {
			parent += "."
		}
	}
	if len(words) < 2 || words[0] != "import" {
		return nil
	}
	for item := range strings.SplitSeq(strings.Join(words[1:], " "), ",") {
		if name, _, _ := strings.Cut(strings.Trim(item, " ()"), " "); name != "" && name != "*" {
			modules = append(modules, parent+name)
		}
	}
	return modules
}
