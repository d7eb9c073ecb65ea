package launcher

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// withPython returns the command with an interpreter in front, if it names a module or
// a Python file that cannot run by itself.
func (o Options) withPython() []string {
	if len(o.Command) == 0 || !o.Module && !strings.HasSuffix(o.Command[0], ".py") {
		return o.Command
	}
	env := environ.From(slices.Concat(o.Environ, o.Env)).List()
	if o.Module {
		return slices.Concat([]string{o.python(env), "-m"}, o.Command)
	}
	dir, _ := filepath.Abs(o.Dir) // readOptions reports a failure
	name := o.Command[0]
	// A path that is not on this machine may be a program of the hosts'.
	if len(cmdline.Shebang(lookup.Program(env, dir, name))) > 0 || strings.Contains(name, "/") && !lookup.IsFile(lookup.Within(dir, name)) {
		return o.Command
	}
	return slices.Concat([]string{o.python(env)}, o.Command)
}

// python returns the interpreter's name without a path, as each host looks it up for itself.
func (o Options) python(env []string) string {
	if named := lookup.Value(env, "PYTHON_EXEC"); named != "" {
		return named // as under torchrun
	}
	// The first on PATH wins. In one directory, "python" may be Python 2.
	if o.Setup == "" && o.Container == "" {
		for _, dir := range filepath.SplitList(lookup.Value(env, "PATH")) {
			for _, name := range []string{"python3", "python"} {
				if lookup.Program([]string{"PATH=" + dir}, "", name) != "" {
					return name
				}
			}
		}
	}
	return "python3"
}
