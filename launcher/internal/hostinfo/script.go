package hostinfo

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/lookup"
)

func checkScript(dir string, argv, env []string) *Problem {
	script := scriptPath(dir, argv, env)
	if script == "" {
		return nil
	}
	err := unix.Access(script, unix.R_OK)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &Problem{fmt.Sprintf("script %s does not exist", shown(script)), copyRemedy}
	case errors.Is(err, fs.ErrPermission) && lookup.IsFile(script):
		return &Problem{fmt.Sprintf("script %s is not readable", shown(script)), "Give your user permission to read it."}
	}
	return nil
}

// scriptPath returns the file that a Python or shell command line runs. It is
// "" for any other program, and after any option that is not known to be harmless.
func scriptPath(dir string, argv, env []string) string {
	var script string
	switch name := filepath.Base(argv[0]); {
	case lookup.IsPython(name):
		script = firstOperand(argv[1:], "bBdEiIOPqRsSuvx", "WX")
	case name == "sh", name == "bash", name == "dash", name == "ksh", name == "zsh":
		script = firstOperand(argv[1:], "aeuvx", "o")
		// Shells also look for a script on PATH.
		if script != "" && !strings.Contains(script, "/") && !lookup.IsFile(lookup.Within(dir, script)) {
			if found := lookup.Files(env, dir, script); len(found) > 0 {
				return found[0]
			}
		}
	}
	// These differ from process to process.
	if script == "" || strings.HasPrefix(script, "/dev/fd/") || strings.HasPrefix(script, "/dev/std") || strings.HasPrefix(script, "/proc/") {
		return ""
	}
	return lookup.Within(dir, script)
}

// firstOperand skips clusters of the one-letter options that stand alone (plain)
// or take a value (valued).
func firstOperand(args []string, plain, valued string) string {
	for i := 0; i < len(args); i++ {
		letters, isOption := strings.CutPrefix(args[i], "-")
		if !isOption && !strings.HasPrefix(args[i], "+") {
			return args[i]
		}
		rest := strings.TrimLeft(letters, plain)
		if letters == "" || rest != "" && !strings.Contains(valued, rest[:1]) {
			return ""
		}
		if len(rest) == 1 {
			i++
		} else if rest != "" && valued == "o" {
			return "" // to a shell, "-oc" is two options
		}
	}
	return ""
}
