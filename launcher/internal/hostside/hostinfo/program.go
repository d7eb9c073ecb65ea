// Package hostinfo owns what an agent finds out about its own host: whether
// the program can start there, its GPUs and CPUs, and the facts that gorun
// doctor compares between hosts. A launch and the doctor share these checks.
package hostinfo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// Problem is a reason why a job cannot start on a host. It does not name the host, so that hosts
// with one problem share one message.
type Problem struct {
	What, Remedy string
	// Missing is set if the problem is that the program or its script does not exist.
	Missing MissingFile `cbor:",omitzero"`
}

// A MissingFile is the command's program, or the script that an interpreter is to run.
type MissingFile struct {
	// Path is where the host looked for it.
	Path string
	// Script is false for the program. Link says that Path is a link that leads nowhere.
	Script, Link bool
}

// These are the remedies for a file that is missing.
const (
	copyRemedy = "Copy it there, keep it on a file system that all hosts share, or have --sync send the working directory."
	// These are for a job that has --sync already.
	leftOutRemedy = "If you have it, --sync left it out: see what git and .gorunignore ignore. A line !PATH in .gorunignore sends it."
	outsideRemedy = "Copy it there: --sync sends only the working directory, and only relative paths lead into its snapshot."
)

const installRemedy = "Install it there, or give its full path."

// UnderSync corrects the remedies of problems that were found in a snapshot's directory.
func UnderSync(problems []Problem, dir string) {
	for i, p := range problems {
		if p.Missing.Path == "" {
			continue
		}
		problems[i].Remedy = outsideRemedy
		if path := p.Missing.Path; strings.HasPrefix(path, dir+"/") && !strings.Contains(path, "/../") && !p.Missing.Link {
			problems[i].Remedy = leftOutRemedy
		}
	}
}

// CheckProgram finds the file that argv runs in dir, and reports what is certain
// to keep it from starting. Whatever is in doubt is left for the run to show.
// With no argv it checks only the directory.
func CheckProgram(dir string, argv, env []string) (path string, problems []Problem) {
	problems = checkDir(dir)
	if problems != nil || len(argv) == 0 {
		return "", problems
	}
	path, problems = findProgram(dir, argv[0], env)
	if problems != nil {
		return "", problems
	}
	return path, append(checkInterpreter(dir, path, env), checkScript(dir, argv, env)...)
}

func checkDir(dir string) []Problem {
	err := unix.Access(lookup.Within(dir, "."), unix.X_OK)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return []Problem{{What: fmt.Sprintf("directory %s does not exist", dir), Remedy: "Send it with --sync, create or mount it there, or name another with --wdir."}}
	}
	return []Problem{{What: fmt.Sprintf("cannot enter directory %s: %v", dir, err), Remedy: "Make it accessible, or name another with --wdir."}}
}

func findProgram(dir, name string, env []string) (string, []Problem) {
	path := lookup.Within(dir, name)
	if !strings.Contains(name, "/") {
		found := lookup.Files(env, dir, name)
		if len(found) == 0 {
			return "", notOnPath(dir, name, env)
		}
		path = found[max(0, slices.IndexFunc(found, lookup.Executable))]
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if target, err := os.Readlink(path); err == nil {
			return "", []Problem{{What: fmt.Sprintf("program %s is a link to %s, which does not exist", shown(path), target), Remedy: copyRemedy,
				Missing: MissingFile{Path: path, Link: true}}}
		}
		return "", []Problem{{What: fmt.Sprintf("program %s does not exist", shown(path)), Remedy: copyRemedy, Missing: MissingFile{Path: path}}}
	case err != nil:
		return "", []Problem{{What: fmt.Sprintf("cannot run %s: %v", shown(path), errors.Unwrap(err)), Remedy: "Check the directories that lead to it."}}
	case info.IsDir():
		return "", []Problem{{What: fmt.Sprintf("program %s is a directory", shown(path)), Remedy: "Name the file to run."}}
	case lookup.Executable(path):
		return path, nil
	case info.Mode()&0o111 == 0o111:
		return "", []Problem{{What: fmt.Sprintf("program %s may not be executed", shown(path)), Remedy: "Move it off its file system, if that is mounted noexec."}}
	}
	return "", []Problem{{What: fmt.Sprintf("program %s is not executable", shown(path)), Remedy: "Use chmod +x, or put its interpreter before it."}}
}

func notOnPath(dir, name string, env []string) []Problem {
	problem := Problem{What: fmt.Sprintf("program %q is not on PATH", name), Remedy: installRemedy}
	switch {
	case lookup.IsFile(lookup.Within(dir, name)) && strings.HasSuffix(name, ".py"):
		problem.Remedy = "To run the file in the working directory, write: python " + name
	case lookup.IsFile(lookup.Within(dir, name)):
		problem.Remedy = "To run the file in the working directory, write ./" + name
	case strings.ContainsAny(name, " \t"):
		problem.Remedy = "Give the program and its arguments as separate words, or use sh -c."
	case name == "python" && lookup.Program(env, dir, "python3") != "":
		problem.Remedy = "Use python3, which is there, or activate your environment first."
	}
	return []Problem{problem}
}

// checkInterpreter follows a #! line, whose faults the kernel reports as if the
// script itself were missing.
func checkInterpreter(dir, path string, env []string) []Problem {
	words := cmdline.Shebang(path)
	if len(words) == 0 {
		return nil
	}
	missing := words[0]
	if _, err := os.Stat(lookup.Within(dir, missing)); !errors.Is(err, fs.ErrNotExist) {
		if len(words) != 2 || filepath.Base(words[0]) != "env" || strings.ContainsAny(words[1], "=/") ||
			words[1][0] == '-' || len(lookup.Files(env, dir, words[1])) > 0 {
			return nil
		}
		missing = words[1]
	}
	if strings.HasSuffix(missing, "\r") {
		return []Problem{{What: fmt.Sprintf("the #! line of %s ends in a carriage return", shown(path)), Remedy: "Save it with Unix line endings, for example with dos2unix."}}
	}
	return []Problem{{What: fmt.Sprintf("%s needs the interpreter %s, which is missing", shown(path), missing), Remedy: "Install it there, or correct the #! line."}}
}

func shown(path string) string {
	if strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' }) {
		return fmt.Sprintf("%q", path)
	}
	return path
}
