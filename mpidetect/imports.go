package mpidetect

import (
	"path/filepath"
	"slices"
	"strings"
)

// maxModules bounds how many of a program's own modules are read.
const maxModules = 32

// sources is what a program's own Python files show.
type sources struct {
	// imported says how sure it is that each top-level package is imported.
	imported map[string]Evidence
	// namesLibmpi says that they mention an MPI library's file, as for ctypes, and
	// spawns that they mention mpi4py's ways to start more processes.
	namesLibmpi, spawns bool
	// multiWorker says that they ask TensorFlow to work with other processes.
	multiWorker bool
}

// followImports reads the script, and the modules in path[0], which are the
// program's own.
func followImports(call pythonCall, path []string) sources {
	type source struct {
		file     string
		evidence Evidence
	}
	imported, namesLibmpi, spawns, multiWorker := map[string]Evidence{}, false, false, false
	var queue []source
	add := func(dirs []string, module string, evidence Evidence) {
		top, _, _ := strings.Cut(module, ".")
		// These parts of Horovod are plain Python, and load no extension.
		if !strings.HasPrefix(module, "horovod.runner") && !strings.HasPrefix(module, "horovod.common") {
			imported[top] = max(imported[top], evidence)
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
		namesLibmpi = namesLibmpi || strings.Contains(text, "libmpi")
		spawns = spawns || strings.Contains(text, ".Spawn") || strings.Contains(text, "MPIPoolExecutor")
		multiWorker = multiWorker || asksForWorkers(text)
		for _, found := range scanImports(text) {
			evidence := limit
			// A helper's function may never be called; a script's own usually is.
			if found.conditional || found.nested && !main {
				evidence = min(limit, Guessed)
			}
			if name := strings.TrimLeft(found.module, "."); name != found.module {
				up := strings.Repeat("../", len(found.module)-len(name)-1)
				add([]string{filepath.Join(dir, up)}, "."+name, evidence)
			} else {
				add(path[:1], name, evidence)
			}
		}
	}

	if call.module != "" {
		add(path, call.module, Certain)
		add(path, call.module+".__main__", Certain)
	} else if call.script != "" {
		queue = append(queue, source{first(isFile, call.script, filepath.Join(call.script, "__main__.py")), Certain})
	}
	mains := len(queue)
	scan(call.code, path[0], Certain, true)
	for i := 0; i < len(queue); i++ {
		scan(readText(queue[i].file, maxText), filepath.Dir(queue[i].file), queue[i].evidence, i < mains)
	}
	return sources{imported, namesLibmpi, spawns, multiWorker}
}

// importStatement is one module that Python source imports.
type importStatement struct {
	module string
	// nested means inside a function or class, and conditional under an if or try.
	nested, conditional bool
}

// scanImports lists the imports in Python source. For "from a import b" it
// gives both a and a.b, since b may be a module.
func scanImports(source string) []importStatement {
	type block struct {
		indent int
		importStatement
	}
	var found []importStatement
	blocks := []block{{indent: -1}}
	for line := range strings.Lines(codeOnly(source)) {
		words := strings.Fields(strings.Replace(line, ":", " :", 1))
		if len(words) == 0 {
			continue
		}
		indent := len(line) - len(strings.TrimLeft(line, " \t"))
		for blocks[len(blocks)-1].indent >= indent {
			blocks = blocks[:len(blocks)-1]
		}
		context := blocks[len(blocks)-1].importStatement
		switch words[0] {
		case "def", "async", "class":
			context.nested = true
		case "if", "elif", "else", "try", "except", "case":
			context.conditional = context.conditional || !strings.Contains(line, "__name__")
		}
		blocks = append(blocks, block{indent, context})
		for _, statement := range strings.FieldsFunc(line, func(r rune) bool { return r == ';' || r == ':' }) {
			for _, module := range importedModules(statement) {
				context.module = module
				found = append(found, context)
			}
		}
	}
	return found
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

// codeOnly drops Python's comments and strings, and joins continued lines.
func codeOnly(source string) string {
	source = strings.ReplaceAll(source, "\r\n", "\n")
	var code strings.Builder
	closer, depth := "", 0
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == '\\' && closer != "\n":
			i++
		case closer != "":
			if strings.HasPrefix(source[i:], closer) {
				if i += len(closer) - 1; closer == "\n" {
					i-- // The line's end is not part of its comment.
				}
				closer = ""
			}
		case c == '#':
			closer = "\n"
		case c == '"' || c == '\'':
			if closer = strings.Repeat(string(c), 3); !strings.HasPrefix(source[i:], closer) {
				closer = string(c)
			}
			i += len(closer) - 1
		case c == '\n' && depth > 0:
			code.WriteByte(' ')
		default:
			switch c {
			case '(', '[', '{':
				depth++
			case ')', ']', '}':
				depth = max(depth-1, 0)
			}
			code.WriteByte(c)
		}
	}
	return code.String()
}
