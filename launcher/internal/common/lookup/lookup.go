// Package lookup finds variables and programs as a process with a given
// environment would. An environment is NAME=value entries, of which the last wins.
package lookup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// defaultPath is searched when the environment has no PATH.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// Variable returns a variable's value, and whether it is set.
func Variable(env []string, name string) (value string, set bool) {
	for _, entry := range slices.Backward(env) {
		if key, value, ok := strings.Cut(entry, "="); ok && key == name {
			return value, true
		}
	}
	return "", false
}

// Value returns a variable's value, or "" if it is unset.
func Value(env []string, name string) string {
	value, _ := Variable(env, name)
	return value
}

// Files returns the files that a command's first word could mean in dir: that
// file if the word has a slash, and otherwise those on PATH, up to the first
// that is executable. With an empty dir, PATH's relative entries are passed
// over, so that gorun never takes one of its tools from where it was started.
func Files(env []string, dir, name string) []string {
	if strings.Contains(name, "/") {
		return slices.DeleteFunc([]string{Within(dir, name)}, func(file string) bool { return !IsFile(file) })
	}
	path, set := Variable(env, "PATH")
	if !set {
		path = defaultPath
	}
	var found []string
	for entry := range strings.SplitSeq(path, ":") {
		if file := Within(dir, Within(entry, name)); (dir != "" || filepath.IsAbs(file)) && IsFile(file) {
			found = append(found, file)
			if Executable(file) {
				break
			}
		}
	}
	return found
}

// Program returns the executable one among Files, or "".
func Program(env []string, dir, name string) string {
	if found := Files(env, dir, name); len(found) > 0 && Executable(found[len(found)-1]) {
		return found[len(found)-1]
	}
	return ""
}

// Within resolves path against dir without cleaning it, since "link/.." is not ".".
func Within(dir, path string) string {
	if filepath.IsAbs(path) || dir == "" {
		return path
	}
	return strings.TrimSuffix(dir, "/") + "/" + strings.TrimPrefix(path, "./")
}

// IsFile reports whether path leads to anything but a directory.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// Executable reports whether this user may execute path.
func Executable(path string) bool { return unix.Access(path, unix.X_OK) == nil }

// IsDir reports whether path leads to a directory.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Exists reports whether anything, even a broken link, is at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
