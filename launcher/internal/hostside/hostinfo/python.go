package hostinfo

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

//go:embed imports.py
var importsProbe string

// Python is the interpreter that the command runs, or else the one on PATH.
type Python struct {
	Path    string `json:"path"`
	Version string `json:"version"`
	// Packages holds the versions of those that the script begins by importing.
	Packages map[string]string `json:"packages"`
}

func (c command) examinePython(ctx context.Context, path string, program *File) (*Python, []Problem) {
	if path == "" {
		return nil, nil
	}
	python := &Python{Path: path, Packages: map[string]string{}}
	out, err := c.ask(ctx, nil, path, "-V")
	if version, ok := strings.CutPrefix(lastLine(out), "Python "); ok {
		python.Version = version
	}
	options, script := c.pythonScript(program)
	if script == "" {
		return python, nil
	}
	if err != nil {
		return python, []Problem{{What: fmt.Sprintf("%s does not start: %s", shown(path), cmp.Or(lastLine(out), err.Error())), Remedy: "Repair that Python, or use another."}}
	}
	// A Python too old for the probe prints none of its lines.
	out, _ = c.ask(ctx, strings.NewReader(importsProbe), path, slices.Concat(options, []string{"-", script})...)
	var problems []Problem
	var missing []string
	for line := range strings.Lines(out) {
		switch words := strings.Fields(line); {
		case len(words) < 3 || words[0] != "gorun:":
		case words[1] == "found":
			python.Packages[words[2]] = strings.Join(words[3:], " ")
		case words[1] == "missing" && !slices.Contains(missing, words[2]):
			missing = append(missing, words[2])
		case words[1] == "syntax":
			problems = append(problems, Problem{What: fmt.Sprintf("Python %s cannot read %s, %s", python.Version, shown(script), strings.Join(words[2:], " ")),
				Remedy: "Correct the script, or use the Python that it was written for."})
		}
	}
	if len(missing) > 0 {
		problems = append(problems, Problem{What: fmt.Sprintf("%s imports %s, which %s cannot find", shown(script), strings.Join(missing, ", "), shown(path)),
			Remedy: "Install what is missing there, or activate the environment that has it."})
	}
	return python, problems
}

// pythonScript returns the source file that the command hands straight to
// Python, if it does, and the interpreter's options.
func (c command) pythonScript(program *File) (options []string, script string) {
	if program == nil {
		return nil, ""
	}
	if words := cmdline.Shebang(program.Path); len(words) > 0 && cmdline.IsPython(words[len(words)-1]) {
		return nil, program.Path
	}
	script = scriptPath(c.dir, c.argv, c.env)
	if !cmdline.IsPython(c.argv[0]) || !strings.HasSuffix(script, ".py") || !isRegular(script) {
		return nil, ""
	}
	return cmdline.Python(c.argv[1:]).Options, script
}
