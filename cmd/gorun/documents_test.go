package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/gorun/gorun/test/cluster"
)

func document(name string) string { return newRequest(nil).table.document(name) }

// shell runs a program in an empty home, and returns all that it printed.
func shell(t *testing.T, dir, stdin, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), cluster.Program(t, program), args...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8", "MANWIDTH=200"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}

func TestHelpFitsATerminalAndHoldsTuningBack(t *testing.T) {
	short, all := document("help"), document("help-all")
	for line := range strings.Lines(short + all) {
		if len(line) > 80 {
			t.Errorf("too wide: %q", line)
		}
	}
	for _, s := range newRequest(nil).table {
		for _, f := range s.flags {
			if !strings.Contains(all, "\n  "+f.synopsis()) || !s.advanced && !slices.Contains(strings.Fields(short), f.name()) {
				t.Errorf("%s is missing", f.name())
			}
		}
	}
	wantEqual(t, strings.Contains(short, "--autotune"), false)
	explained, _, _ := strings.Cut(short, "More flags")
	for name := range strings.FieldsSeq(commonFlags) {
		if !slices.Contains(strings.Fields(explained), name) {
			t.Errorf("--help does not explain %s", name)
		}
	}
	if lines := strings.Count(short, "\n"); lines > 70 {
		t.Errorf("--help has %d lines, too many to scan", lines)
	}
}

func TestManPageRendersEveryFlag(t *testing.T) {
	page := shell(t, "", document("man"), "man", "--warnings", "--local-file", "-")
	if strings.Contains(page, "warning:") {
		t.Error(page)
	}
	for _, f := range newRequest(nil).table.flags() {
		if !strings.Contains(page, f.synopsis()) {
			t.Errorf("%s is missing", f.name())
		}
	}
}

// Each shell is given a line and a tab in a terminal, and must finish the word.
func TestShellsComplete(t *testing.T) {
	cases := [][2]string{
		{"--dry", "--dry-run"},
		{"doct", "doctor"},
		{"job stac", "job stacks"},
		{"job logs --f", "job logs --follow"},
		{"job status bert --j", "job status bert --json"},
		{"doctor -H a:2,b:2 --jso", "doctor -H a:2,b:2 --json"},
		{"-np 2 -hostf", "-np 2 -hostfile"},
		{"--bind nu", "--bind numa"},
		{"--bind=nu", "--bind=numa"},
		{"--hostfile tra", "--hostfile train.py"},
		{"-x A=1 --log-level DE", "-x A=1 --log-level DEBUG"},
		{"-np 2 python tra", "-np 2 python train.py"},
	}
	for name, c := range map[string]struct {
		args  []string
		setup string
	}{
		"bash": {[]string{"--norc"}, `gorun() { echo "<$*>"; }; source ./_gorun`},
		"zsh":  {[]string{"-f"}, `gorun() { echo "<$*>"; }; fpath=($PWD $fpath); autoload compinit; compinit -u -D`},
		"fish": {[]string{"--no-config"}, `function gorun; echo "<$argv>"; end; source ./_gorun`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Dir(writeFile(t, "_gorun", document(name)))
			check(t, os.WriteFile(filepath.Join(dir, "train.py"), nil, 0o600))
			cmd := exec.Command(cluster.Program(t, name), c.args...)
			cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + dir, "TERM=vt100", "LC_ALL=C.UTF-8"}
			terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 200})
			check(t, err)
			giveUp := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
			defer giveUp.Stop()
			input := c.setup + "\n"
			for _, c := range cases {
				input += "gorun " + c[0] + "\t\n"
			}
			_, err = io.WriteString(terminal, input+"exit\n")
			check(t, err)
			screen, _ := io.ReadAll(terminal) // ends in an error when the shell does
			check(t, cmd.Wait())
			check(t, terminal.Close())
			for _, c := range cases {
				// zsh ends a flag that takes a value with an equals sign.
				if !bytes.Contains(bytes.ReplaceAll(screen, []byte("=>"), []byte(">")), []byte("<"+c[1]+">")) {
					t.Errorf("%q did not become %q:\n%q", c[0], c[1], screen)
				}
			}
		})
	}
}

// reference is the part of docs/reference.md that comes from the flag table.
func reference() string {
	var b strings.Builder
	row := func(cells ...string) {
		for _, cell := range cells {
			b.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
		}
		b.WriteString("|\n")
	}
	code := func(s string) string { return strings.ReplaceAll("`"+s+"`", "``", "") }
	fmt.Fprintf(&b, "\n    %s\n    %s\n    %s\n\n%s\nA dagger (†) marks a flag that horovodrun does not have.\n", jobUsage, doctorUse, verbUsage, syntax)
	for _, s := range newRequest(nil).table {
		fmt.Fprintf(&b, "\n### %s\n\n", s.title)
		tuning := s.flags[0].setting.variable != ""
		if tuning {
			b.WriteString("| flag | meaning | variable | config key |\n|---|---|---|---|\n")
		} else {
			b.WriteString("| flag | meaning |\n|---|---|\n")
		}
		for _, f := range s.flags {
			switch variable := f.setting.variable; {
			case f.added:
				row(code(f.synopsis())+" †", f.description())
			case !tuning:
				row(code(f.synopsis()), f.description())
			case f.setting.kind == setsZero && variable == f.setting.needs:
				row(code(f.synopsis()), f.description(), "", "")
			default:
				variable += map[kind]string{setsOne: "=1", setsZero: "=0"}[f.setting.kind]
				row(code(f.synopsis()), f.description(), code(variable), code(f.setting.key))
			}
		}
	}
	fmt.Fprintf(&b, "\n### gorun job\n\n%s See [Jobs](jobs.md).\n\n| verb | meaning |\n|---|---|\n", jobSyntax)
	for _, v := range verbs() {
		row(code(v.synopsis()), v.help)
	}
	return b.String() + "\n"
}

func TestReferenceIsCurrent(t *testing.T) {
	const path, begin, end = "../../docs/reference.md", "<!-- generated from the flag table -->\n", "<!-- end of generated part -->\n"
	page, err := os.ReadFile(path)
	check(t, err)
	before, rest, _ := strings.Cut(string(page), begin)
	generated, after, _ := strings.Cut(rest, end)
	if os.Getenv("GORUN_TEST_UPDATE") != "" {
		check(t, os.WriteFile(path, []byte(before+begin+reference()+end+after), 0o644))
	} else if generated != reference() {
		t.Errorf("%s is stale; run GORUN_TEST_UPDATE=1 go test ./cmd/gorun -run Reference", path)
	}
}
