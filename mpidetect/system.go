package mpidetect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect/cmdline"
)

// System is the setting in which programs and libraries are looked up.
type System struct {
	// Dir is the ranks' directory; empty means the current one.
	Dir string
	// Environ is the ranks' environment. Later entries win.
	Environ []string
	// DisableCache makes Detect and Match ask each mpirun afresh.
	DisableCache bool
}

func (s System) getenv(name string) string {
	for _, entry := range slices.Backward(s.Environ) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}

func (s System) with(name, value string) System {
	s.Environ = append(slices.Clip(s.Environ), name+"="+value)
	return s
}

func (s System) without(names ...string) System {
	s.Environ = slices.DeleteFunc(slices.Clone(s.Environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
	return s
}

func (s System) abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	path, _ = filepath.Abs(filepath.Join(s.Dir, path)) // Without a current directory, nothing is found.
	return path
}

// searchPath returns the directories that a variable such as PATH lists.
func (s System) searchPath(name string) []string {
	dirs := filepath.SplitList(s.getenv(name))
	for i, dir := range dirs {
		dirs[i] = s.abs(dir)
	}
	return dirs
}

// lookPath finds a program as a rank would, or returns "".
func (s System) lookPath(name string) string {
	if strings.Contains(name, "/") {
		return first(isExecutable, s.abs(name))
	}
	return first(isExecutable, within(s.searchPath("PATH"), name)...)
}

// within returns the path of each name in each directory.
func within(dirs []string, names ...string) []string {
	var paths []string
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func first(test func(string) bool, paths ...string) string {
	if i := slices.IndexFunc(paths, test); i >= 0 {
		return paths[i]
	}
	return ""
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// resolve follows symbolic links where it can.
func resolve(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// list returns the paths in dir whose names match pattern. Unlike Glob, it
// takes dir literally.
func list(dir, pattern string) []string {
	entries, _ := os.ReadDir(dir) // What cannot be read holds nothing for us.
	var paths []string
	for _, entry := range entries {
		if ok, _ := filepath.Match(pattern, entry.Name()); ok {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// readText returns the start of a script or a configuration file, or "" if there is none.
func readText(path string) string {
	return strings.TrimPrefix(cmdline.ReadStart(path, 1<<20), "\ufeff")
}

func isELF(path string) bool { return cmdline.ReadStart(path, 4) == "\x7fELF" }
