package setup

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// scriptVariable carries the script, whose values must not show in a process listing.
const scriptVariable = "GORUN_SETUP"

// stopAtFailure ends the shell when one of the command's own parts fails, or "module
// load missing; conda activate train" would succeed. The scripts and functions that
// it calls are left alone, as few would survive "set -e".
func stopAtFailure(shell string) string {
	switch filepath.Base(shell) {
	case "bash":
		return `trap 'gorun_status=$?; [ ${#BASH_SOURCE[@]} -gt 0 ] || exit $gorun_status' ERR`
	case "zsh":
		return `trap 'gorun_status=$?; [ ${#funcstack} -gt 2 ] || exit $gorun_status' ZERR`
	}
	return "set -e"
}

// condaHook makes "conda activate" work where conda is on PATH, but "conda init" was
// never run, as in most images.
const condaHook = `case $(command -v conda) in ''|/*) eval 'conda() {
	gorun_hook=$(command conda shell.posix hook) || return
	unset -f conda; eval "$gorun_hook"; conda "$@"
}' ;; esac`

// program returns the user's shell if that is bash or zsh. Users of others, such as
// tcsh and fish, get bash.
func (s Shell) program() string {
	if own := s.Env["SHELL"]; slices.Contains([]string{"bash", "zsh"}, filepath.Base(own)) && filepath.IsAbs(own) && lookup.Executable(own) {
		return own
	}
	return cmp.Or(lookup.Program([]string{"PATH=" + s.Env["PATH"] + ":/usr/bin:/bin"}, "", "bash"), "/bin/sh")
}

// script is what the shell runs after its start-up files.
func (s Shell) script(shell string) string {
	lines := []string{
		fmt.Sprintf("exec >&%d 2>&1 %[1]d>&-; echo; unset %s", outputFD, scriptVariable),
		"unalias cp mv rm 2>/dev/null || :", // with -i they would ask, and get no answer
		"cd " + quote(s.Dir) + " || exit",
		keepPath(s.Env["PATH"]),
	}
	firm := environ.From(s.Firm)
	for _, name := range firm.Names() {
		// No start-up file can have changed a variable of another name.
		if syntax.ValidName(name) && name != "PATH" {
			lines = append(lines, fmt.Sprintf(`[ "${%s-}" = %s ] || export %[1]s=%[2]s`, name, quote(firm[name])))
		}
	}
	report := transport.Quote(s.Reporter)
	return strings.Join(append(lines,
		condaHook,
		"trap "+quote("[ $? != 0 ] || "+report)+" EXIT", // for a command that says "exit 0"
		stopAtFailure(shell),
		"eval "+quote(stopInLists(s.Command)),
		"gorun_status=$?; [ $gorun_status = 0 ] || exit $gorun_status",
		report+"; trap - EXIT",
	), "\n")
}

// keepPath returns the line that puts back a PATH which the start-up files have changed,
// as Debian's /etc/profile does. The directories that came before the system's stay in
// front, since they are an environment that the user has activated or an image's own.
func keepPath(path string) string {
	dirs := filepath.SplitList(path)
	system := slices.IndexFunc(dirs, func(dir string) bool {
		return slices.Contains([]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}, dir)
	})
	if system < 0 {
		system = len(dirs)
	}
	words := []string{`"$PATH"`}
	if system > 0 {
		words = slices.Insert(words, 0, quote(strings.Join(dirs[:system], ":")))
	}
	if system < len(dirs) {
		words = append(words, quote(strings.Join(dirs[system:], ":")))
	}
	return fmt.Sprintf(`[ "$PATH" = %s ] || export PATH=%s`, quote(path), strings.Join(words, ":"))
}

func withoutRepeats(path string) string {
	var dirs []string
	for _, dir := range filepath.SplitList(path) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

func quote(word string) string { return transport.Quote([]string{word}) }
