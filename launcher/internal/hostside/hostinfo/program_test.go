package hostinfo

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// tree makes a directory of files. Those whose names end in * are executable.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path, mode := filepath.Join(dir, name), os.FileMode(0o644)
		if bare, ok := strings.CutSuffix(path, "*"); ok {
			path, mode = bare, 0o755
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), mode); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// Each command line is also really run, since the check must agree with the system.
func TestCheckProgramRefusesOnlyWhatCannotRun(t *testing.T) {
	dir := tree(t, map[string]string{
		"ok*": "#!/bin/sh\n", "spaced*": "#! /bin/sh -e\n", "bare*": "true\n", "plain": "true\n", "ok.py": "", "pkg/__main__.py": "",
		"env*": "#!/usr/bin/env sh\n", "envsplit*": "#!/usr/bin/env -S sh -e\n", "envbad*": "#!/usr/bin/env nosuch\n",
		"envcrlf*": "#!/usr/bin/env sh\r\n", "crlf*": "#!/bin/sh\r\n", "orphan*": "#!/no/such/python\n",
		"first/tool": "", "second/tool*": "#!/bin/sh\n", "first/onpath.sh": "true\n", "first/sh/x": "",
	})
	if err := os.Symlink("gone", filepath.Join(dir, "dangling")); err != nil {
		t.Fatal(err)
	}
	env := []string{"PATH=/nowhere", "PATH=first:" + dir + "/second:/usr/bin:/bin"}
	for command, want := range map[string]string{
		"./ok": "", "./spaced": "", "./bare": "", "./env": "", "./envsplit": "", "tool": "", "second/../ok": "",
		"sh plain": "", "sh -eu plain missing": "", "sh -c true": "", "sh -ec true": "", "bash -o errexit plain": "", "bash -eo pipefail plain": "",
		"bash +o errexit plain": "", "bash --norc plain": "", "bash onpath.sh": "", "sh -s missing": "", "sh /dev/stdin": "", "true missing.py": "",
		"python3 ok.py missing.py": "", "python3 -m this": "", "python3 -uc pass": "", "python3 -Bcpass": "", "python3 -W ignore -Xutf8 ok.py": "",
		"python3 pkg": "", "python3 - missing.py": "", "python3 -V missing.py": "", "python3 --version": "",

		"nosuch":                        `program "nosuch" is not on PATH`,
		"ok":                            "write ./ok",
		"ok.py":                         "write: python ok.py",
		"./missing":                     "program " + dir + "/missing does not exist",
		"./dangling":                    "is a link to gone",
		"./pkg":                         "is a directory",
		"./plain":                       "is not executable",
		"onpath.sh":                     "first/onpath.sh is not executable",
		"./plain/x":                     "not a directory",
		"./crlf":                        "carriage return",
		"./envcrlf":                     "carriage return",
		"./orphan":                      "needs the interpreter /no/such/python",
		"./envbad":                      "needs the interpreter nosuch",
		"sh -e missing.sh":              "script " + dir + "/missing.sh does not exist",
		"python3 -u -W ignore train.py": "script " + dir + "/train.py does not exist",
	} {
		t.Run(command, func(t *testing.T) {
			argv := strings.Fields(command)
			if name := argv[0]; (name == "python3" || name == "bash") && lookup.Program(env, dir, name) == "" {
				t.Skip(name, "is not installed")
			}
			path, problems := CheckProgram(dir, argv, env)
			if want == "" && (len(problems) > 0 || !lookup.Executable(path)) ||
				want != "" && (len(problems) != 1 || !strings.Contains(problems[0].What+problems[0].Remedy, want)) {
				t.Errorf("got %q, %v; want %q", path, problems, want)
			}
			cmd := exec.Command("/usr/bin/env", argv...)
			cmd.Dir, cmd.Env = dir, env
			if out, err := cmd.CombinedOutput(); (err == nil) != (want == "") {
				t.Errorf("the system disagrees: %v %s", err, out)
			}
		})
	}
}

func TestCheckProgramChecksTheDirectoryFirst(t *testing.T) {
	dir := tree(t, map[string]string{"file*": ""})
	for path, want := range map[string]string{dir + "/gone": "does not exist", dir + "/file": "not a directory"} {
		_, problems := CheckProgram(path, []string{"./x"}, nil)
		if len(problems) != 1 || !strings.Contains(problems[0].What, path) || !strings.Contains(problems[0].What, want) {
			t.Errorf("%s: got %v", path, problems)
		}
	}
	if _, problems := CheckProgram(dir, nil, nil); problems != nil {
		t.Errorf("with no program: got %v", problems)
	}
}
