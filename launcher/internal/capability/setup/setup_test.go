package setup

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "report" {
		if Report() != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	os.Exit(m.Run())
}

// run returns the environment that a command leaves, for a user with that shell and start-up file.
func run(t *testing.T, shell, startUp, command string) (environ.Env, error) {
	t.Helper()
	home := t.TempDir()
	for name, text := range map[string]string{".profile": startUp, ".zprofile": startUp, "script": "false; export MADE=script"} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	env := environ.Env{"HOME": home, "SHELL": shell, "PATH": "/venv/bin:/usr/bin:/bin", "FIRM": "job", "dotted.name": "kept", "GORACE": "atexit_sleep_ms=0"}
	tree := proctree.New()
	defer tree.Close()
	result, err := Shell{Command: command, Dir: home, Env: env, Firm: []string{"FIRM=job"}, Reporter: []string{self, "report"}}.Run(t.Context(), tree, tail.NewPipe())
	env.Apply(result.Change)
	return env, err
}

func TestWhatACommandLeaves(t *testing.T) {
	for _, name := range []string{"bash", "zsh"} {
		t.Run(name, func(t *testing.T) {
			shell, err := exec.LookPath(name)
			if err != nil && os.Getenv("CI") != "true" {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
			for _, c := range []struct{ startUp, command, made, failure string }{
				{command: `export MADE=$'two\nlines \xff'`, made: "two\nlines \xff"},
				{command: "export MADE=early; exit 0", made: "early"},
				{command: "export MADE=noted # with a comment", made: "noted"},
				{command: ". ./script", made: "script"},
				{command: "false || export MADE=handled", made: "handled"},
				{command: "set -euo pipefail; cd /; export MADE=strict", made: "strict"},
				{command: "read -r line || export MADE='no input'", made: "no input"},
				{command: "trap 'echo bye' EXIT; export MADE=trapped", made: "trapped"},
				{startUp: "load() { false; export MADE=$1; }; echo Welcome", command: "load function", made: "function"},
				{startUp: "export FIRM=login; cd /", command: "[ -e script ]; export MADE=$FIRM", made: "job"},
				{startUp: "PATH=/usr/bin:/bin", command: "export MADE=${PATH%%:*}", made: "/venv/bin"},
				{startUp: "case $- in *i*) exec /bin/sh ;; esac", command: "export MADE=plain", made: "plain"},
				{command: "echo why >&2; false; export MADE=1", failure: "exited with status 1. It printed:\n  | why"},
				{command: "false && true", failure: "exited with status 1"},
				{command: ". ./missing && echo ok; export MADE=1", failure: "missing"},
				{command: "true&&(exit 7)&&true\nexport MADE=1", failure: "status 7"},
				{command: "false || (exit 6) && true; true", failure: "status 6"},
				{command: "[ -e script ] && (exit 5) && true; true", failure: "status 5"},
				{command: "if true; then for x in 1; do false && true; done; fi; true", failure: "status 1"},
				{command: "{ false && true; true; } && true; true", failure: "status 1"},
				{command: "false | false && true; true", failure: "status 1"},
				{command: "false && true || export MADE=handled; true", made: "handled"},
				{command: "if false && true; then :; else export MADE=asked; fi", made: "asked"},
				{command: "[ -e missing ] && . ./missing && false; [[ -e missing ]] && false; ! true && false; export MADE=tested", made: "tested"},
				{command: "command -v missing >/dev/null && missing; export MADE=tested", made: "tested"},
				{command: "f() { false && true; export MADE=function; }; f && true", made: "function"},
				{command: "A='é && b' && read -r B <<END && export MADE=\"$A$B\" # c && d\n&& e\nEND", made: "é && b&& e"},
				{command: ". ./missing; true", failure: "missing"},
				{command: "echo 'open", failure: "exited with status"},
				{command: "exec true", failure: "leave exec out"},
				{startUp: "echo barred; exit 3", command: "true", failure: "status 3 in its start-up files"},
			} {
				switch env, err := run(t, shell, c.startUp, c.command); {
				case c.failure != "" && (err == nil || !strings.Contains(err.Error(), c.failure)):
					t.Errorf("%+v: the error is %v", c, err)
				case c.failure == "" && (err != nil || env["MADE"] != c.made || env["dotted.name"] != "kept"):
					t.Errorf("%+v: got %q, %v", c, env, err)
				}
			}
		})
	}
}

func TestUsersOfOtherShellsGetBash(t *testing.T) {
	if env, err := run(t, "/bin/tcsh", "", "export MADE=$BASH_VERSION"); err != nil || env["MADE"] == "" {
		t.Errorf("got %q, %v", env, err)
	}
}
