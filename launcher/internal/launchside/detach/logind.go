package detach

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
)

// systemd-logind can be set to end all of a login's processes at logout, whatever their
// session or parent. It spares those in a scope of the user's own systemd, provided that
// the user lingers. See KillUserProcesses in logind.conf(5).

// systemdWait bounds a question to systemd, whose tools wait 25 s for a bus that hangs.
const systemdWait = 10 * time.Second

// surviveLogout returns the words to put before a command so that it outlives this login,
// which are usually none. It fails if the command is certain to be killed.
func surviveLogout() ([]string, error) {
	// A job in an allocation ends with that anyway, and must stay in its control group.
	if !inLoginSession() || lineage.Here(os.Environ()).SchedulerJob != "" {
		return nil, nil
	}
	uid := strconv.Itoa(os.Getuid())
	settings, err := systemdTool("loginctl", "show-session", "--all") // With no session, these are logind's own.
	if err != nil || !killsAtLogout(properties(settings), userName()) {
		return nil, nil
	}
	const why = "this machine ends your processes when you log out (KillUserProcesses in logind.conf), so a detached job would die then"
	// Lingering lasts beyond the job, so it is for the user to turn on.
	own, _ := systemdTool("loginctl", "show-user", uid) // It fails for a user who neither lingers nor is logged in.
	if properties(own)["Linger"] != "yes" {
		return nil, errors.New(why + `; run "loginctl enable-linger" once, or use --coordinator with a host that does not do this`)
	}
	if os.Getenv("XDG_RUNTIME_DIR") == "" {
		_ = os.Setenv("XDG_RUNTIME_DIR", "/run/user/"+uid) // systemd-run finds the user's systemd there.
	}
	scope := []string{"systemd-run", "--user", "--scope", "--quiet", "--"}
	if _, err := systemdTool(append(slices.Clone(scope), "true")...); err != nil {
		return nil, fmt.Errorf("%s, and it cannot be moved out of this login: %w; use --coordinator with a host that does not do this", why, err)
	}
	return scope, nil
}

func inLoginSession() bool {
	return os.Getenv("XDG_SESSION_ID") != "" || regexp.MustCompile(`/session-\w+\.scope\b`).MatchString(procfs.Root.ReadAll("self/cgroup"))
}

// userName falls back on the login's word, as a static binary cannot see users in LDAP.
func userName() string {
	if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		return account.Username
	}
	return os.Getenv("USER")
}

// killsAtLogout applies logind's settings in the order that logind does.
func killsAtLogout(settings map[string]string, name string) bool {
	spared, only := strings.Fields(settings["KillExcludeUsers"]), strings.Fields(settings["KillOnlyUsers"])
	switch {
	case len(spared) == 0 && name == "root", slices.Contains(spared, name):
		return false
	case len(only) > 0:
		return slices.Contains(only, name)
	}
	return settings["KillUserProcesses"] == "yes"
}

// properties reads the NAME=value lines of loginctl.
func properties(text string) map[string]string { return environ.From(strings.Split(text, "\n")) }

func systemdTool(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), systemdWait)
	defer cancel()
	output, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", args[0], err, strings.TrimSpace(string(output)))
	}
	return string(output), nil
}
