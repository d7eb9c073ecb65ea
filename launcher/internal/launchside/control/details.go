package control

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// These bound a record's size.
const (
	keptAttempts = 100
	longestLine  = 500
	longestText  = 32 << 10
)

func shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// withAttempt does not change the list that it is given, which a reader may hold.
func withAttempt(attempts []record.Attempt, a *outcome.Attempt) []record.Attempt {
	var hosts []string
	for _, r := range a.Ranks {
		hosts = append(hosts, r.Host)
	}
	kept := record.Attempt{Number: a.Number, Started: a.Started, Ended: a.Ended, Hosts: hostfile.Fold(hosts),
		Outcome: string(outcome.Succeeded), ExitCode: a.Status()}
	if e := a.Ending; e != nil {
		headline, _, _ := strings.Cut(e.Headline(), "\n")
		kept.Outcome, kept.Message, kept.Error = string(e.Kind), shorten(headline, longestLine), shorten(e.LastWords(), longestLine)
	}
	attempts = append(slices.Clone(attempts), kept)
	if len(attempts) > keptAttempts {
		attempts = slices.Delete(attempts, 1, 2) // The first failure often explains the later ones.
	}
	return attempts
}

// consoleFile returns the path of this process's stdout, if that is a plain file.
func consoleFile() string {
	path, _ := os.Readlink("/proc/self/fd/1")
	if info, err := os.Stdout.Stat(); err != nil || !info.Mode().IsRegular() || strings.HasSuffix(path, " (deleted)") {
		return ""
	}
	return path
}

// ReadGit describes the work tree that holds a directory, as far as git answers before ctx ends.
func ReadGit(ctx context.Context, dir string, env []string) (g record.Git) {
	if !inWorkTree(dir) {
		return g
	}
	git := lookup.Program(env, "/", "git")
	// In one of git's hooks these would name the hook's repository.
	own := environ.From(env)
	own.Remove("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
	own["GIT_OPTIONAL_LOCKS"] = "0" // A lock on the index would make the user's own git fail.
	ask := func(args ...string) (string, error) {
		// A repository's file system monitor is a program, which git would start.
		cmd := exec.CommandContext(ctx, git, append([]string{"-c", "core.fsmonitor="}, args...)...)
		cmd.Dir, cmd.Env, cmd.WaitDelay = dir, own.List(), 100*time.Millisecond
		out, err := cmd.Output()
		return strings.TrimSpace(string(out)), err
	}
	commit, err := ask("rev-parse", "--verify", "HEAD")
	if err != nil {
		return g
	}
	g.Commit = commit
	// Untracked files do not count, as a job's own logs and checkpoints are among them.
	if changes, err := ask("status", "--porcelain", "--untracked-files=no"); err == nil {
		g.Changed = new(changes != "")
	}
	return g
}

// inWorkTree saves starting git where it has nothing to say.
func inWorkTree(dir string) bool {
	dir, err := filepath.EvalSymlinks(dir)
	for ; err == nil; dir = filepath.Dir(dir) {
		if lookup.Exists(filepath.Join(dir, ".git")) {
			return true
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	return false
}
