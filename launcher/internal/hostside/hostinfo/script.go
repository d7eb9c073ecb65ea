package hostinfo

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

func checkScript(dir string, argv, env []string) []Problem {
	script := scriptPath(dir, argv, env)
	if script == "" {
		return nil
	}
	err := unix.Access(script, unix.R_OK)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return []Problem{{What: fmt.Sprintf("script %s does not exist", shown(script)), Remedy: copyRemedy, Missing: MissingFile{Path: script, Script: true}}}
	case errors.Is(err, fs.ErrPermission) && lookup.IsFile(script):
		return []Problem{{What: fmt.Sprintf("script %s is not readable", shown(script)), Remedy: "Give your user permission to read it."}}
	}
	return nil
}

// scriptPath returns the file that a Python or shell command line runs. It is
// "" for any other program, and after any option that is not known to be harmless.
func scriptPath(dir string, argv, env []string) string {
	var call cmdline.Call
	if cmdline.IsPython(argv[0]) {
		call = cmdline.Python(argv[1:])
	} else if cmdline.IsShell(argv[0]) {
		call = cmdline.Shell(argv[1:])
	}
	script := call.Script
	// These files differ from process to process.
	if script == "" || call.Unusual != "" || strings.HasPrefix(script, "/dev/fd/") || strings.HasPrefix(script, "/dev/std") || strings.HasPrefix(script, "/proc/") {
		return ""
	}
	// Shells also look for a script on PATH.
	if cmdline.IsShell(argv[0]) && !strings.Contains(script, "/") && !lookup.IsFile(lookup.Within(dir, script)) {
		if found := lookup.Files(env, dir, script); len(found) > 0 {
			return found[0]
		}
	}
	return lookup.Within(dir, script)
}
