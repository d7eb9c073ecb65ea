package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gorun/gorun/launcher/internal/common/ignore"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

const (
	ownIgnoreFile = ".gorunignore"
	maxIgnoreFile = 1 << 20
	// pythonCache holds what Python compiles. It is neither sent nor counted as output.
	pythonCache = "__pycache__"
)

// A filter decides which of one directory's entries are sent. A .gorunignore has the
// last word. Where it is silent, what git ignores is left out.
type filter struct {
	own, git   ignore.Rules
	repository *repository
	// ignored says that git ignores the directory, which is entered only for the files
	// that git tracks or a .gorunignore names.
	ignored bool
	// reclaimed says that a .gorunignore has taken back a directory that git ignores.
	// Git's rules do not count inside it.
	reclaimed bool
	// why is the line by which the last entry that was judged is ignored, if it is.
	why string
}

// names splits an absolute path.
func names(path string) []string {
	if path == "/" {
		return nil
	}
	return strings.Split(path[1:], "/")
}

// exists reports whether anything, even a broken link, is at the path that the parts make.
func exists(parts ...string) bool {
	_, err := os.Lstat(filepath.Join(parts...))
	return err == nil
}

// filterAbove returns what the directories above dir say, up to its repository's top.
// A dir that they leave out altogether, as a repository of dotfiles may, is taken to
// be in no repository.
func filterAbove(ctx context.Context, environ []string, dir string) (filter, error) {
	var above []string
	for top := dir; !exists(top, ".git"); above = append(above, top) {
		if top == "/" {
			above = nil
			break
		}
		top = filepath.Dir(top)
	}
	outside := filter{repository: &repository{ctx: ctx, environ: environ}}
	f, wanted := outside, len(above) > 0
	for i := len(above) - 1; i >= 0 && wanted; i-- {
		inner, err := f.enter(above[i], func(name string) bool { return exists(above[i], name) })
		if err != nil {
			return f, err
		}
		next := dir
		if i > 0 {
			next = above[i-1]
		}
		f, wanted = inner.judge(next, true)
	}
	// A rule such as "*" would leave nothing of a directory that git knows nothing of.
	if wanted && (f.repository.tracks(dir) || !f.ignored) {
		return f, nil
	} else if exists(dir, ".git") {
		return outside, nil // entering it reads the repository's settings
	}
	var err error
	outside.git, err = read(nil, outside.repository.excludeFiles(), len(names(dir)))
	return outside, err
}

// enter adds the rules of a directory, given a way to tell which names it has.
func (f filter) enter(dir string, has func(name string) bool) (_ filter, err error) {
	depth := len(names(dir))
	var files []string
	// The outer repository's rules end at an inner one, such as a submodule.
	if has(".git") {
		f.ignored = f.ignored && !f.repository.tracks(dir)
		f.git, f.repository = nil, &repository{ctx: f.repository.ctx, environ: f.repository.environ, top: dir}
		files = f.repository.excludeFiles()
	}
	if has(".gitignore") {
		files = append(files, filepath.Join(dir, ".gitignore"))
	}
	f.git, err = read(f.git, files, depth)
	if err == nil && has(ownIgnoreFile) {
		f.own, err = read(f.own, []string{filepath.Join(dir, ownIgnoreFile)}, depth)
	}
	return f, err
}

// read adds the patterns of those files that exist.
func read(rules ignore.Rules, files []string, depth int) (ignore.Rules, error) {
	for _, path := range files {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		} else if info.Size() > maxIgnoreFile {
			return nil, fmt.Errorf("%s has more than %s of patterns", path, visible.Size(maxIgnoreFile))
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		lines := ignore.Lines(string(text))
		if filepath.Base(path) == ownIgnoreFile {
			if bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) {
				return nil, fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", path)
			}
			lines = ownLines(string(text))
		}
		rules = rules.WithFile(path, lines, depth)
	}
	return rules, nil
}

// ownLines forgives in a .gorunignore what git would take for part of a name, although
// nobody means it so: an indentation, a last tab, a lone carriage return, and "./".
func ownLines(text string) []string {
	lines := ignore.Lines(strings.ReplaceAll(text, "\r", "\n"))
	for i, line := range lines {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		if !strings.Contains(line, `\`) {
			line = strings.TrimSpace(line)
		}
		if strings.HasPrefix(strings.TrimPrefix(line, "!"), "./") {
			line = strings.Replace(line, "./", "/", 1)
		}
		lines[i] = line
	}
	return lines
}

// judge reports whether an entry of the directory is wanted. For a directory it also
// returns the filter to enter it with. That is ignored if it is only git that rejects the entry.
func (f filter) judge(path string, isDir bool) (inner filter, wanted bool) {
	parts := names(path)
	switch name, own := parts[len(parts)-1], f.own.Match(parts, isDir); {
	case name == pythonCache, name == FetchedName:
		return filter{}, false
	case own == ignore.Matched:
		return filter{why: f.own.Source(parts, isDir)}, false
	case own == ignore.Negated:
		f.reclaimed = f.reclaimed || f.ignored || name == ".git" || f.git.Match(parts, isDir) == ignore.Matched
		f.ignored = false
		return f, true
	case name == ".git":
		return filter{}, false
	case f.reclaimed:
		return f, true
	}
	if !f.ignored && f.git.Match(parts, isDir) == ignore.Matched {
		f.ignored, f.why = true, f.git.Source(parts, isDir)
	}
	return f, !f.ignored || f.repository.tracks(path) || isDir && f.own.NegatesBelow(parts)
}
