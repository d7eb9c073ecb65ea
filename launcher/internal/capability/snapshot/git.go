package snapshot

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// A repository is what git knows beyond the .gitignore files. Where git is missing or
// fails, it has the default settings and tracks nothing.
type repository struct {
	ctx     context.Context
	environ []string
	// top is empty outside any repository.
	top string
	// tracked has the files and the directories that lead to them, once they are needed.
	tracked map[string]bool
}

func (r *repository) ask(args ...string) string {
	git := lookup.Program(r.environ, "/", "git")
	if git == "" {
		return ""
	}
	// In one of git's hooks these would name the hook's repository.
	env := environ.From(r.environ)
	env.Remove("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
	cmd := exec.CommandContext(r.ctx, git, args...)
	cmd.Dir, cmd.Env = filepath.Join("/", r.top), env.List()
	out, _ := cmd.Output()
	return string(out)
}

// tracks reports whether git has a path or something below it. It ignores no such file.
func (r *repository) tracks(path string) bool {
	if r.tracked == nil && r.top != "" {
		r.tracked = map[string]bool{r.top: true}
		// A repository's file system monitor is a program, which git would start.
		for file := range strings.SplitSeq(r.ask("-c", "core.fsmonitor=", "ls-files", "-z"), "\x00") {
			for path := filepath.Join(r.top, file); !r.tracked[path]; path = filepath.Dir(path) {
				r.tracked[path] = true
			}
		}
	}
	return r.tracked[path]
}

// excludeFiles returns the user's own list of patterns, and then the repository's.
func (r *repository) excludeFiles() []string {
	users := strings.TrimSuffix(r.ask("config", "--path", "core.excludesFile"), "\n")
	if config := lookup.Value(r.environ, "XDG_CONFIG_HOME"); users == "" && config != "" {
		users = filepath.Join(config, "git", "ignore")
	} else if users == "" {
		users = filepath.Join("/", lookup.Value(r.environ, "HOME"), ".config", "git", "ignore")
	}
	if r.top == "" {
		return []string{users}
	}
	// In a submodule or a linked work tree, files lead on to the real directory.
	dir := filepath.Join(r.top, ".git")
	if text, err := os.ReadFile(dir); err == nil {
		dir = lookup.Within(r.top, strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:")))
	}
	if text, err := os.ReadFile(filepath.Join(dir, "commondir")); err == nil {
		dir = lookup.Within(dir, strings.TrimSpace(string(text)))
	}
	return []string{lookup.Within(r.top, users), filepath.Join(dir, "info", "exclude")}
}
