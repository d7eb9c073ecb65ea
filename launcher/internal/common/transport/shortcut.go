package transport

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file saves most logins two round trips. The command of an SSH session itself starts the
// agent, if that is exactly where and as the last launch would have left it. On any other host it
// starts a shell, which then runs inventoryScript.

// agentFound begins the line by which that command answers. The agent's path follows, if any.
const agentFound = "GORUN-FOUND"

// sshLine is what a login shell is given over SSH. sh, bash, tcsh and fish read it alike,
// as the quoted script has no quote, backslash, exclamation mark or newline.
func (l *login) sshLine() string {
	script := "echo " + agentFound + "; exec /bin/sh"
	if l.config.AgentPath == "" && !l.config.DisableCache {
		if b, err := l.installer.binary(); err == nil {
			script = b.shortcut(l.config.role()) + script
		}
	}
	return announceShell + "; exec /bin/sh -c '" + script + "'"
}

// shortcut returns commands that become the agent, or do nothing. They accept only what
// inventory.ready would.
func (b *binary) shortcut(role string) string {
	var system unix.Utsname
	if unix.Uname(&system) != nil {
		return ""
	}
	script := fmt.Sprintf(`run() { if [ "$(uname -sm)" = "%s %s" ]; then echo %s >&2; echo "%s $1"; exec "$1" %s; fi; }; `,
		unix.ByteSliceToString(system.Sysname[:]), unix.ByteSliceToString(system.Machine[:]), stderrBegins, agentFound, role)
	// Each of stat's records ends in a slash. A pattern has as many, so a star stays within one.
	const stat = `"$(stat --printf %s:%Y:%u:%f/ -- `
	if paths, pattern := b.ownPattern(); pattern != "" {
		script += fmt.Sprintf(`if [ -x %[1]s ]; then case %s%s 2>/dev/null)" in %s) run %[1]s;; esac; fi; `, b.path, stat, paths, pattern)
	}
	return script + fmt.Sprintf(`set -- "${XDG_CACHE_HOME:-$HOME/.cache}/gorun"; set -- "$1" "$1"/%s; `+
		`if [ -O "$1" ] && [ -O "$2" ] && [ -x "$2" ]; then case "$1:"%s"$@" 2>/dev/null)" in /*:%x/%d:%d:*:%x/) run "$2";; esac; fi; `,
		b.name, stat, syscall.S_IFDIR|0o700, b.copied.size, verifiedTime, syscall.S_IFREG|0o500)
}

// ownPattern returns the binary's path and those above it, and a pattern for their records on a
// host where they are as they are here. It returns neither if the path needs quoting or is unsafe.
func (b *binary) ownPattern() (paths, pattern string) {
	names := slices.Sorted(maps.Keys(b.owners))
	if len(names) == 0 || strings.ContainsFunc(b.path, special) {
		return "", ""
	}
	for _, name := range names {
		info, err := os.Lstat(name)
		if err != nil {
			return "", ""
		}
		stat := info.Sys().(*syscall.Stat_t)
		if (remoteFile{mode: uint32(stat.Mode)}).openToAll() {
			return "", ""
		}
		content := "*"
		if name == b.path {
			content = fmt.Sprint(b.info.Size(), ":", b.info.ModTime().Unix())
		}
		pattern += fmt.Sprintf("%s:%d:%x/", content, stat.Uid, stat.Mode)
	}
	return strings.Join(names, " "), pattern
}

// foundAgent reads the answer of sshLine. It returns the path of the agent that is starting, or
// "" if a shell is.
func (sh *shell) foundAgent() string {
	sh.said, sh.lost = sh.readUntil("\n")
	for sh.lost == nil && !strings.HasPrefix(sh.said, agentFound) {
		sh.said, sh.lost = sh.readUntil("\n")
	}
	if sh.lost != nil {
		return ""
	}
	path := strings.TrimSpace(strings.TrimPrefix(sh.said, agentFound))
	sh.said = ""
	return path
}
